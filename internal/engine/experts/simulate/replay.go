package simulate

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

type tally struct {
	hits, lookups       int
	misses, missedBytes []float64 // by round
}

// replay is one simulated cache on one run of tokens.
type replay struct {
	*simulation
	policy policy.Policy
	// mayBypass lets a miss stay out if it scores lower than all that is present. The
	// live cache cannot: an expert needs a slot to be computed.
	mayBypass bool

	span, slots int
	sets        [][]int // the keys present, for each span of keys
	present     []bool
	prompted    map[int]bool // requests whose prefill the policy has been told of
	missed      []int        // in this round
	missedAt    []uint16     // by key: a bit for each visit at which this round has missed it
}

func (s *simulation) newReplay(run []trace.Token, name string, span, slots int) *replay {
	keys := len(s.uses)
	r := &replay{
		simulation: s, mayBypass: s.Scope == Layer || name == Optimal, span: span, slots: slots,
		sets: make([][]int, keys/span), present: make([]bool, keys), missedAt: make([]uint16, keys), prompted: map[int]bool{},
	}
	config := policy.Config{Layers: s.Layers, Experts: s.Experts, Adapt: s.Adapt, Loop: s.Loop}
	if s.Scope == Layer {
		config.Rates = s.ratesWithout(s.Requests[run[0].Request])
		for _, key := range policy.Ranked(config.Rates) {
			r.fill(key)
		}
	}
	if name == Optimal {
		r.policy = newBelady(run, keys)
	} else {
		r.policy = policy.New(name, config)
	}
	return r
}

// ratesWithout returns the uses per token of all other requests.
func (s *simulation) ratesWithout(request trace.Request) []float64 {
	own, rates := slices.Concat(request.Prefill, request.Decode), slices.Clone(s.uses)
	for _, keys := range own {
		for _, key := range keys {
			rates[key]--
		}
	}
	for key := range rates {
		rates[key] /= float64(max(len(s.Tokens)-len(own), 1))
	}
	return rates
}

func (r *replay) play(round []trace.Token, total *tally) {
	for _, token := range round {
		if !r.prompted[token.Request] {
			r.prompted[token.Request] = true
			prompt := r.Requests[token.Request].Prefill
			r.policy.Visit(0)
			r.policy.Expect(0, r.Rates(prompt), len(prompt))
		}
		r.playToken(token, total)
	}
	for _, swap := range r.policy.EndRound(r.present) {
		set := r.sets[swap.Out/r.span]
		r.replace(&set[slices.Index(set, swap.Out)], swap.In)
	}
	bytes := 0.0
	for _, key := range r.missed {
		if r.Scope == Layer {
			r.admit(key)
		}
		bytes += r.expertBytes[key/r.Experts]
		r.missedAt[key] = 0
	}
	total.misses, total.missedBytes = append(total.misses, float64(len(r.missed))), append(total.missedBytes, bytes)
	r.missed = r.missed[:0]
}

func (r *replay) playToken(token trace.Token, total *tally) {
	visit := -1
	for chosen := range slices.Chunk(token.Keys, r.TopK) {
		if int(chosen[0])/r.Experts == r.Loop.First {
			visit++
		}
		r.policy.Visit(max(visit, 0))
		for _, key := range chosen {
			total.lookups++
			if r.lookUp(int(key), max(visit, 0)) {
				total.hits++
			}
		}
	}
}

// lookUp counts one read for all the tokens of a round that miss an expert at the same visit.
func (r *replay) lookUp(key, visit int) (hit bool) {
	r.policy.Use(key)
	if r.present[key] {
		return true
	}
	if r.Scope == Layer { // There a miss is at hand for the rest of its round.
		visit = 0
	}
	if bit := uint16(1) << visit; r.missedAt[key]&bit == 0 {
		r.missedAt[key], r.missed = r.missedAt[key]|bit, append(r.missed, key)
	}
	if r.Scope == Global {
		r.admit(key)
	}
	return false
}

// fill gives key a free slot, if there is one.
func (r *replay) fill(key int) bool {
	set := &r.sets[key/r.span]
	if len(*set) == r.slots {
		return false
	}
	*set, r.present[key] = append(*set, key), true
	return true
}

func (r *replay) admit(key int) {
	if r.fill(key) || r.slots == 0 || !r.policy.AdmitsMisses() {
		return
	}
	set, scores := r.sets[key/r.span], r.policy.Scores()
	victim, least := 0, scores[set[0]]
	for i, present := range set {
		if scores[present] < least {
			victim, least = i, scores[present]
		}
	}
	if !r.mayBypass || scores[key] > least {
		r.replace(&set[victim], key)
	}
}

func (r *replay) replace(slot *int, key int) {
	r.present[*slot], r.present[key] = false, true
	*slot = key
}
