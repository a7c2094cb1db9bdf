package sampling

import "math"

// softmax turns logits into weights: probabilities that are not normalised, with 1 for the likeliest token.
type softmax struct {
	peak  float64 // the largest logit
	scale float64 // one over the temperature
	floor float64 // smaller weights count as zero
}

// negligible is the exponent below which a million tokens together weigh less than float32 resolves.
const negligible = -32

func (c softmax) weight(logit float32) float64 {
	x := float64((float64(logit) - c.peak) * c.scale)
	if x < negligible {
		return 0
	}
	if w := exp(x); w >= c.floor {
		return w
	}
	return 0
}

// exp is e^x for x from negligible to 0, within 2e-7 of the truth, and faster than portable.Exp.
// Its products are converted for the reason that package portable gives.
func exp(x float64) float64 {
	const rounder = 3 << 51 // adding it leaves the nearest integer in the low bits
	shifted := float64(x*math.Log2E) + rounder
	r := x - float64((shifted-rounder)*math.Ln2)
	r2 := r * r
	tail := 1./24 + float64(r*(1./120)) + float64(r2*(1./720))
	series := 1 + r + float64(r2*(1./2+float64(r*(1./6))+float64(r2*tail)))
	return float64(series * math.Float64frombits((math.Float64bits(shifted)+1023)<<52))
}

func (c softmax) total(logits []float32) (sum float64) {
	for _, logit := range logits {
		sum += c.weight(logit)
	}
	return sum
}

func (c softmax) totalOf(ranked []Scored) (sum float64) {
	for _, candidate := range ranked {
		sum += c.weight(candidate.Score)
	}
	return sum
}

// cutNucleus applies top_p and min_p: it returns the first tokens whose weights add up to wanted, less any below least, and
// the sum of their weights. It keeps at least one.
func (c softmax) cutNucleus(ranked []Scored, wanted, least float64) ([]Scored, float64) {
	sum := 0.0
	for i, candidate := range ranked {
		w := c.weight(candidate.Score)
		if i > 0 && (sum >= wanted || w < least || w == 0) {
			return ranked[:i], sum
		}
		sum += w
	}
	return ranked, sum
}

// drawRanked returns the token at which the cumulative weight passes target.
func (c softmax) drawRanked(ranked []Scored, target float64) int32 {
	for _, candidate := range ranked {
		target -= c.weight(candidate.Score)
		if target < 0 {
			return candidate.Token
		}
	}
	return ranked[0].Token // rounding kept the sum below target
}

// draw is drawRanked over the whole vocabulary.
func (c softmax) draw(logits []float32, target float64, likeliest int32) int32 {
	for token, logit := range logits {
		target -= c.weight(logit)
		if target < 0 {
			return int32(token)
		}
	}
	return likeliest
}
