package model

import "testing"

func TestEveryFeatureOfMiniMaxMovesTheLogits(t *testing.T) {
	checkFeatures(t, []feature{
		{"minimax-m2", "norm of all queries", each(func(a *attention) { a.queryNorm = nil })},
		{"minimax-m2", "norm of all keys", each(func(a *attention) { a.keyNorm = nil })},
		{"minimax-m2", "partial rotation", func(m *Model) { m.rotations[0].dims = m.rotations[0].headDim }},
		{"minimax-m2", "sigmoid", eachScoredRule(func(r *scoredRule) { r.scoring = bySoftmax })},
		{"minimax-m2", "selection bias", eachScoredRule(func(r *scoredRule) { r.bias = nil })},
		{"minimax-m2", "normalized weights", eachScoredRule(func(r *scoredRule) { r.isNormalized = false })},
	})
}
