package model

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/device"
)

// branchesSpec is Gemma 4's feed-forward half: a dense network beside routed experts, each between norms of its own.
type branchesSpec struct {
	dense  denseSpec
	routed routedSpec
}

type branches struct {
	dense                             *dense
	routed                            *routed
	denseOutputNorm, routedOutputNorm *vector
	denseOutput                       device.Buffer
}

func (s branchesSpec) bind(b *binder) feedForward {
	routerNorm := b.vector("ffn_gate_inp.scale", b.Hidden)
	delete(b.tensors, b.prefix+"ffn_gate_inp.scale") // or it would be taken for the scale of the router's matrix
	f := &branches{
		dense:            b.dense(s.dense),
		routed:           b.routed(s.routed, routerNorm),
		denseOutputNorm:  b.vector("post_ffw_norm_1.weight", b.Hidden),
		routedOutputNorm: b.vector("post_ffw_norm_2.weight", b.Hidden),
	}
	f.routed.routerNorm.scale = float32(1 / math.Sqrt(float64(b.Hidden)))
	f.routed.expertNorm = b.vector("pre_ffw_norm_2.weight", b.Hidden)
	b.take("ffn_down_exps.scale", b.Experts) // which other families may lack
	b.scratch(&f.denseOutput, "dense output", 1, b.Hidden)
	return f
}

func (f *branches) forward(p *Pass, out, in device.Buffer) (time.Duration, error) {
	waited, err := f.routed.computeExperts(p, out, in, func(device.Buffer) {
		p.norm(out, in, f.dense.norm)
		f.dense.compute(p, f.denseOutput, out)
	})
	if err != nil {
		return waited, err
	}
	p.norm(out, out, f.routedOutputNorm)
	p.norm(f.denseOutput, f.denseOutput, f.denseOutputNorm)
	p.add(out, f.denseOutput, 1, 1)
	return waited, nil
}
