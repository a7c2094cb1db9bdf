package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/portable"
)

// routingRule turns a router's logits into a token's experts and their weights.
type routingRule interface {
	// bind returns the rule for one layer, with the tensors and the scratch that it needs.
	bind(b *binder) routingRule
	// route fills chosen with different experts, in the order in which they are summed. It must not change logits.
	// absent is nil, or marks the experts to avoid. route runs for every token, so it must not allocate.
	route(chosen []int32, weights, logits []float32, absent []bool)
}

// deviceRule is a routingRule that some devices can apply, so that the logits need not be read from them.
type deviceRule interface {
	routeOnDevice(m *Model, dst *experts.Routing, logits device.Buffer) (isDone bool)
}

// softmaxRule chooses the experts with the highest logits. Their weights are a softmax over one of two sets.
type softmaxRule int

const (
	overChosen softmaxRule = iota // the weights add up to 1
	overAll
)

func readSoftmax(s *settings, usual softmaxRule) softmaxRule {
	addsUpToOne, isSet := s.metadata.Bool(s.prefix + "norm_top_k_prob") // only Ollama writes it
	if !isSet {
		return usual
	}
	if addsUpToOne {
		return overChosen
	}
	return overAll
}

func (r softmaxRule) bind(*binder) routingRule { return r }

func (r softmaxRule) route(chosen []int32, weights, logits []float32, absent []bool) {
	chooseExperts(chosen, logits, absent)
	peak, sum := logits[chosen[0]], float32(0)
	for _, expert := range chosen {
		peak = max(peak, logits[expert])
	}
	term := func(logit float32) float32 { return float32(portable.Exp(float64(logit - peak))) }
	for i, expert := range chosen {
		weights[i] = term(logits[expert])
		sum += weights[i]
	}
	if r == overAll {
		sum = 0
		for _, logit := range logits {
			sum += term(logit)
		}
	}
	for i := range weights {
		weights[i] /= sum
	}
}

func (r softmaxRule) routeOnDevice(m *Model, dst *experts.Routing, logits device.Buffer) bool {
	router, ok := m.device.(device.Router)
	if ok {
		router.Route(dst.Experts, dst.Weights, logits, m.TopK, r == overAll)
	}
	return ok
}

// chooseExperts finds the experts with the highest scores, best first and ties to the lower number.
// Absent ones come last, and are chosen only if too few are present.
func chooseExperts(chosen []int32, scores []float32, absent []bool) {
	isBetter := func(a, b int32) bool {
		if absent != nil && absent[a] != absent[b] {
			return absent[b]
		}
		return scores[a] > scores[b]
	}
	var last float32 // the score of the last of those chosen so far
	for i, score := range scores {
		if score <= last && i >= len(chosen) && absent == nil {
			continue // as nearly all do, and the other threads wait meanwhile
		}
		expert, rank := int32(i), min(i, len(chosen))
		for ; rank > 0 && isBetter(expert, chosen[rank-1]); rank-- {
			if rank < len(chosen) {
				chosen[rank] = chosen[rank-1]
			}
		}
		if rank < len(chosen) {
			chosen[rank] = expert
		}
		last = scores[chosen[min(i, len(chosen)-1)]]
	}
}
