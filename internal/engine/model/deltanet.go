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
	s.require("ssm.inner_size", h.ValueHeads*h.Dim)
	checkDeltaHeads(s, h)
	return deltaNetSpec{h}
}

func checkDeltaHeads(s *settings, h device.DeltaHeads) {
	s.require("ssm.conv_kernel", kernels.ConvolutionTaps)
	if h.Dim%kernels.DeltaCols != 0 {
		s.fail("a delta-net head size of %d is not supported; it must be a multiple of %d", h.Dim, kernels.DeltaCols)
	}
	if h.ValueHeads%h.KeyHeads != 0 {
		s.fail("%d delta-net value heads cannot share %d key heads evenly", h.ValueHeads, h.KeyHeads)
	}
}

// deltaRule is what a mixer with a delta rule does once it has computed its inputs.
type deltaRule struct {
	stateOnly
	device.DeltaHeads
	output                                       *matrix
	convolution, decayBias, decayScale, headNorm *vector

	inputs device.DeltaInputs
	heads  device.Buffer // their outputs
}

// bindRule binds all but the convolution. It takes how many decays a row has.
func (r *deltaRule) bindRule(b *binder, h device.DeltaHeads, outputName string, decays int) {
	values := h.ValueHeads * h.Dim
	r.DeltaHeads, r.output = h, b.matrix(outputName, b.Hidden, values, false)
	r.decayBias, r.decayScale = b.vector("ssm_dt.bias", decays), b.vector("ssm_a", h.ValueHeads)
	r.headNorm = b.vector("ssm_norm.weight", h.Dim)
	b.scratch(&r.inputs.Mixed, "mixed", 1, h.MixedHeads()*h.Dim)
	b.scratch(&r.inputs.Gates, "gates", 1, values)
	b.scratch(&r.inputs.Decays, "decays", 1, decays)
	b.scratch(&r.inputs.Rates, "rates", 1, h.ValueHeads)
	b.scratch(&r.heads, "heads", 1, values)
}

func (r *deltaRule) stateBytes() int { return r.StateBytes() }

func (r *deltaRule) advance(p *Pass, out device.Buffer, at offsets) {
	p.model.device.DeltaNet(r.heads, r.inputs, p.onDevice, device.DeltaLayer{
		DeltaHeads: r.DeltaHeads, StateOffset: at.state, Convolution: r.convolution.loaded,
		DecayBias: r.decayBias.loaded, DecayScale: r.decayScale.loaded, Norm: r.headNorm.loaded, NormEpsilon: p.model.normEpsilon,
	})
	p.keepNeeded(r.heads)
	p.multiply(r.heads, product{out, r.output})
}

// deltaNet is the mixer of a deltaNetSpec.
type deltaNet struct {
	deltaRule
	mixed, outputGate, decay, rate *matrix
}

func (s deltaNetSpec) bind(b *binder) mixer {
	n := &deltaNet{}
	n.bindRule(b, s.DeltaHeads, "ssm_out", s.ValueHeads)
	n.convolution = b.convolution(s.MixedHeads()*s.Dim, s.Dim)
	n.bindProjections(b)
	return n
}

// bindProjections takes apart the tensors of Qwen3-Next, which have their rows key head by key head. In ssm_ba, each has its value
// heads' rates, and then their decays. In the older files' ssm_in, it has its query, its key, its values and their gates.
func (n *deltaNet) bindProjections(b *binder) {
	sharing, keys, values := n.ValueHeads/n.KeyHeads, n.KeyHeads*n.Dim, n.ValueHeads*n.Dim
	b.unfuse("attn_qkv_gate", ".weight", []int{b.Hidden}, part{"attn_qkv", 2*keys + values}, part{"attn_gate", values})
	b.unfuse("ssm_beta_alpha", ".weight", []int{b.Hidden}, part{"ssm_beta", n.ValueHeads}, part{"ssm_alpha", n.ValueHeads})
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

func (n *deltaNet) forward(p *Pass, out, in device.Buffer, at offsets) {
	p.multiply(in, product{n.inputs.Mixed, n.mixed}, product{n.inputs.Gates, n.outputGate},
		product{n.inputs.Decays, n.decay}, product{n.inputs.Rates, n.rate})
	n.advance(p, out, at)
}
