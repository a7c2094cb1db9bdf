package policy

import "math"

// The default policy's terms. Each is an average of an expert's uses per token,
// with a half-life in tokens and a weight. They were chosen on routing traces of
// three models, on which values near these do as well.
const (
	burstHalfLife, burstWeight       = 2, 0.2    // the phrase being written
	topicHalfLife, topicWeight       = 16, 1.0   // the passage
	workloadHalfLife, workloadWeight = 256, 0.15 // the workload
	promptHalfLife, promptWeight     = 16, 0.3   // what the latest prompts predicted

	// A prompt of this many tokens counts as much as what earlier prompts predicted.
	promptTrustTokens = 8
	// An expert in a layer that this step has passed is needed a token later at
	// the soonest, so it yields to an equal in a layer still to come.
	passedLayerDiscount = 0.75
	// Smaller terms become zero, before they turn into slow denormal numbers.
	negligible = 1e-30
)

// forecast is the default policy: an expert's score is its expected rate of use.
// The counts outlive eviction. A prompt's term is bounded however long the prompt
// is, so prefill cannot push out what running jobs use.
type forecast struct {
	Base
	experts     int
	terms       [][4]float64 // by key: burst, topic, workload, prompt; weighted
	decay, gain [4]float64   // per round, and per use
	drafts      KeyRange
	loop        Loop
	visit       int
	passed      int // keys below this are discounted in this round
}

const workloadTerm, promptTerm = 2, 3

func newForecast(c Config) *forecast {
	p := &forecast{Base: c.base(), experts: c.Experts, drafts: c.Drafts, loop: c.Loop, terms: make([][4]float64, c.keys())}
	for i, halfLife := range [...]float64{burstHalfLife, topicHalfLife, workloadHalfLife, promptHalfLife} {
		p.decay[i] = math.Exp2(-1 / halfLife)
	}
	for i, weight := range [...]float64{burstWeight, topicWeight, workloadWeight} {
		p.gain[i] = weight * (1 - p.decay[i])
	}
	for key, rate := range c.Rates {
		p.terms[key][workloadTerm] = workloadWeight * rate
		p.Score[key] = workloadWeight * rate
	}
	return p
}

func (p *forecast) Visit(visit int) { p.visit = visit }

// pass discounts the layers before this one, but not those of a loop that the step will come back to.
func (p *forecast) pass(layer int) {
	if p.visit+1 < p.loop.VisitsTo(layer) {
		layer = p.loop.First
	}
	for ; p.passed < layer*p.experts; p.passed++ {
		p.Score[p.passed] *= passedLayerDiscount
	}
}

func (p *forecast) Use(key int) {
	if key >= p.passed+p.experts && !p.drafts.Has(key) {
		p.pass(key / p.experts)
	}
	for i, gain := range p.gain {
		p.terms[key][i] += gain
		p.Score[key] += gain
	}
}

func (p *forecast) Expect(first int, rates []float64, tokens int) {
	trust := float64(tokens) / float64(tokens+promptTrustTokens)
	for i, rate := range rates {
		term := &p.terms[first+i][promptTerm]
		change := trust * (promptWeight*rate - *term)
		if p.visit > 0 { // The uses of a token's visits add up.
			change = trust * promptWeight * rate
		}
		*term += change
		p.Score[first+i] += change
	}
}

func (p *forecast) EndRound([]bool) []Swap {
	p.passed = 0
	for key := range p.terms {
		terms, sum := &p.terms[key], 0.0
		for i, decay := range &p.decay {
			terms[i] *= decay
			if terms[i] < negligible {
				terms[i] = 0
			}
			sum += terms[i]
		}
		p.Score[key] = sum
	}
	return nil
}
