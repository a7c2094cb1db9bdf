package simulate

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

// belady scores an expert by how soon it is used again. It must be shown exactly the look-ups of its run.
type belady struct {
	policy.Base
	after []float64 // for each look-up to come, the last first: its expert's score after it
}

func newBelady(run []trace.Token, keys int) *belady {
	p := &belady{Base: policy.Base{Score: slices.Repeat([]float64{math.Inf(-1)}, keys)}}
	for _, token := range slices.Backward(run) {
		for _, key := range slices.Backward(token.Keys) {
			p.after = append(p.after, p.Score[key])
			p.Score[key] = float64(len(p.after)) // The further from the end, the sooner.
		}
	}
	return p
}

func (p *belady) Use(key int) {
	last := len(p.after) - 1
	p.Score[key], p.after = p.after[last], p.after[:last]
}
