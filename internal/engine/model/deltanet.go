package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// deltaNetSpec is the settings of a gated delta net.
type deltaNetSpec struct{ device.DeltaHeads }

func readDeltaNet(s *settings) deltaNetSpec {
	h := device.DeltaHeads{
		KeyHeads:   s.count("ssm.group_count", required, maxHeads),
		ValueHeads: s.count("ssm.time_step_rank", required, maxHeads),
		Dim:        s.count("ssm.state_size", required, maxHeadDim),
	}
	s.require("ssm.conv_kernel", kernels.ConvolutionTaps)
	s.require("ssm.inner_size", h.ValueHeads*h.Dim)
	if h.Dim%kernels.DeltaCols != 0 {
		s.fail("a delta-net head size of %d is not supported; it must be a multiple of %d", h.Dim, kernels.DeltaCols)
	}
	if h.ValueHeads%h.KeyHeads != 0 {
		s.fail("%d delta-net value heads cannot share %d key heads evenly", h.ValueHeads, h.KeyHeads)
	}
	return deltaNetSpec{h}
}

// deltaNet is a mixer that keeps a recurrent state.
type deltaNet struct {
	stateOnly
	device.DeltaHeads
	mixed, outputGate, decay, rate, output       *matrix
	convolution, decayBias, decayScale, headNorm *vector

	inputs device.DeltaInputs
	heads  device.Buffer // their outputs
}

func (s deltaNetSpec) bind(b *binder) mixer {
	channels, values := s.MixedHeads()*s.Dim, s.ValueHeads*s.Dim
	n := &deltaNet{
		DeltaHeads:  s.DeltaHeads,
		convolution: b.convolution(channels, s.Dim),
		decayBias:   b.vector("ssm_dt.bias", s.ValueHeads),
		decayScale:  b.vector("ssm_a", s.ValueHeads),
		headNorm:    b.vector("ssm_norm.weight", s.Dim),
		output:      b.matrix("ssm_out", b.Hidden, values, false),
	}
	n.bindProjections(b)
	b.scratch(&n.inputs.Mixed, "mixed", 1, channels)
	b.scratch(&n.inputs.Gates, "gates", 1, values)
	b.scratch(&n.inputs.Decays, "decays", 1, s.ValueHeads)
	b.scratch(&n.inputs.Rates, "rates", 1, s.ValueHeads)
	b.scratch(&n.heads, "heads", 1, values)
	return n
}

// bindProjections takes apart the tensors of Qwen3-Next, which have their rows key head by key head. In ssm_ba, each has its value
// heads' rates, and then their decays. In the older files' ssm_in, it has its query, its key, its values and their gates.
func (n *deltaNet) bindProjections(b *binder) {
	sharing, keys, values := n.ValueHeads/n.KeyHeads, n.KeyHeads*n.Dim, n.ValueHeads*n.Dim
	if n.IsGrouped && b.has("ssm_in.weight") {
		all := b.takeMatrix("ssm_in", b.Hidden, 2*keys+2*values)
		order := ungrouped(n.KeyHeads, n.Dim, n.Dim, sharing*n.Dim, sharing*n.Dim)
		n.mixed = b.pick(all, 2*keys+values, order)
		n.outputGate = b.pick(all, values, func(row int) int { return order(2*keys + values + row) })
	} else {
		n.mixed, n.outputGate = b.matrix("attn_qkv", 2*keys+values, b.Hidden, false), b.matrix("attn_gate", values, b.Hidden, false)
	}
	if n.IsGrouped {
		both, order := b.takeMatrix("ssm_ba", b.Hidden, 2*n.ValueHeads), ungrouped(n.KeyHeads, sharing, sharing)
		n.rate = b.pick(both, n.ValueHeads, order)
		n.decay = b.pick(both, n.ValueHeads, func(row int) int { return order(n.ValueHeads + row) })
	} else {
		n.decay, n.rate = b.matrix("ssm_alpha", n.ValueHeads, b.Hidden, false), b.matrix("ssm_beta", n.ValueHeads, b.Hidden, false)
	}
}

// ungrouped is a row order for a tensor of groups, each with parts of those sizes. It has every group's first part, then
// every group's second, and so on.
func ungrouped(groups int, sizes ...int) func(row int) int {
	groupRows := 0
	for _, size := range sizes {
		groupRows += size
	}
	return func(row int) int {
		part, start := 0, 0
		for ; row >= groups*sizes[part]; part++ {
			row, start = row-groups*sizes[part], start+sizes[part]
		}
		return row/sizes[part]*groupRows + start + row%sizes[part]
	}
}

func (n *deltaNet) stateBytes() int { return n.StateBytes() }

func (n *deltaNet) forward(p *Pass, out, in device.Buffer, at offsets) {
	p.multiply(in, product{n.inputs.Mixed, n.mixed}, product{n.inputs.Gates, n.outputGate},
		product{n.inputs.Decays, n.decay}, product{n.inputs.Rates, n.rate})
	p.model.device.DeltaNet(n.heads, n.inputs, p.onDevice, device.DeltaLayer{
		DeltaHeads: n.DeltaHeads, StateOffset: at.state, Convolution: n.convolution.loaded,
		DecayBias: n.decayBias.loaded, DecayScale: n.decayScale.loaded, Norm: n.headNorm.loaded, NormEpsilon: p.model.normEpsilon,
	})
	p.keepNeeded(n.heads)
	p.multiply(n.heads, product{out, n.output})
}
