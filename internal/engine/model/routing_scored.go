package model

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/portable"
)

// scoring is how a router's logits become scores. The numbers are those of the setting expert_gating_func.
type scoring int

const (
	bySoftmax      scoring = 1
	bySigmoid      scoring = 2
	bySqrtSoftplus scoring = 4
)

// scoredRule is DeepSeek's routing. Experts are chosen by their scores plus a bias, and only from the best groups. Their weights
// are their scores without the bias.
type scoredRule struct {
	scoring            scoring
	groups, groupsUsed int
	isNormalized       bool    // the weights add up to 1, before they are scaled
	scale              float32 // of the weights

	bias        *numbers // softmax scores have none
	mayLackBias bool

	scores, biased, groupScores []float32
	bestGroups                  []int32
}

// readScoredRule takes the family's usual scoring for a file that names none.
func readScoredRule(s *settings, usual scoring) scoredRule {
	r := scoredRule{scoring: usual, groups: 1, groupsUsed: 1, scale: 1, isNormalized: s.flag("expert_weights_norm", false)}
	if named := s.optional("expert_gating_func", math.MaxInt32); named != 0 {
		r.scoring = scoring(named)
	}
	if r.scoring != bySoftmax && r.scoring != bySigmoid && r.scoring != bySqrtSoftplus {
		s.fail("setting %sexpert_gating_func is not supported unless it is 1 (softmax), 2 (sigmoid) or 4 (root of softplus)", s.prefix)
	}
	if scale, isNumber := s.metadata.Float(s.prefix + "expert_weights_scale"); !isNumber || scale != 0 { // 0 stands for none
		r.scale = s.factor("expert_weights_scale", 1)
	}
	if groups := s.optional("expert_group_count", maxExperts); groups > 1 {
		r.groups, r.groupsUsed = groups, s.count("expert_group_used_count", required, groups)
	}
	return r
}

func (r scoredRule) bind(b *binder) routingRule {
	size := b.Experts / r.groups
	if r.groups > 1 && (b.Experts%r.groups != 0 || size < 2 || size*r.groupsUsed < b.TopK) {
		b.fail("setting %s.expert_group_count does not suit %d experts, of which %d are used", b.Architecture, b.Experts, b.TopK)
	}
	if r.scoring != bySoftmax && (!r.mayLackBias || b.has("exp_probs_b.bias")) {
		r.bias = b.numbers("exp_probs_b.bias", b.Experts)
	}
	r.scores, r.biased = make([]float32, b.Experts), make([]float32, b.Experts)
	r.groupScores, r.bestGroups = make([]float32, r.groups), make([]int32, r.groupsUsed)
	return r
}

// leastSum keeps the weights finite when all their scores have underflowed.
const leastSum = 1e-20

func (r scoredRule) route(chosen []int32, weights, logits []float32, absent []bool) {
	r.score(logits)
	r.addBias()
	if r.groupsUsed < r.groups {
		r.keepBestGroups()
	}
	chooseExperts(chosen, r.biased, absent)
	isRuledOut := func(expert int32) bool { return math.IsInf(float64(r.biased[expert]), -1) }
	if absent != nil && slices.ContainsFunc(chosen, isRuledOut) { // the best groups have too few present, so all groups count
		r.addBias()
		chooseExperts(chosen, r.biased, absent)
	}
	r.weigh(chosen, weights)
}

func (r scoredRule) weigh(chosen []int32, weights []float32) {
	divisor := float32(1)
	if r.isNormalized {
		divisor = leastSum
		for _, expert := range chosen {
			divisor += r.scores[expert]
		}
	}
	for i, expert := range chosen {
		weights[i] = r.scores[expert] / divisor * r.scale
	}
}

func (r scoredRule) score(logits []float32) {
	if r.scoring != bySoftmax {
		score := sigmoid
		if r.scoring == bySqrtSoftplus {
			score = sqrtSoftplus
		}
		for expert, logit := range logits {
			r.scores[expert] = float32(score(float64(logit)))
		}
		return
	}
	peak, sum := slices.Max(logits), float32(0)
	for expert, logit := range logits {
		r.scores[expert] = float32(portable.Exp(float64(logit - peak)))
		sum += r.scores[expert]
	}
	for expert := range r.scores {
		r.scores[expert] /= sum
	}
}

func (r scoredRule) addBias() {
	copy(r.biased, r.scores)
	for expert, bias := range r.bias.all() {
		r.biased[expert] += bias
	}
}

// keepBestGroups rules out the experts of the other groups. A group counts as much as its two best experts together, but with
// DeepSeek V2's softmax as much as its best.
func (r scoredRule) keepBestGroups() {
	size := len(r.biased) / r.groups
	for group := range r.groups {
		var best [2]int32
		members := r.biased[group*size:][:size]
		chooseExperts(best[:], members, nil)
		r.groupScores[group] = members[best[0]]
		if r.scoring != bySoftmax {
			r.groupScores[group] += members[best[1]]
		}
	}
	chooseExperts(r.bestGroups, r.groupScores, nil)
	for group := range r.groups {
		if slices.Contains(r.bestGroups, int32(group)) {
			continue
		}
		for expert := group * size; expert < (group+1)*size; expert++ {
			r.biased[expert] = float32(math.Inf(-1))
		}
	}
}

func sigmoid(x float64) float64 { return 1 / (1 + portable.Exp(-x)) }

func sqrtSoftplus(x float64) float64 {
	return math.Sqrt(max(x, 0) + portable.Log1p(portable.Exp(-math.Abs(x))))
}
