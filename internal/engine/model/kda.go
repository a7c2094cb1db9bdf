package model

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// kdaSpec is the settings of Kimi Delta Attention (KDA): a delta net in which each number of a key has a decay of its own. The decays and
// the output's gates come through matrices of low rank.
type kdaSpec struct{ device.DeltaHeads }

func readKDA(s *settings) kdaSpec {
	heads := s.count("attention.head_count", required, maxHeads)
	h := device.DeltaHeads{KeyHeads: heads, ValueHeads: heads, Dim: s.count("kda.head_dim", required, maxHeadDim), HasSigmoidGate: true}
	checkDeltaHeads(s, h)
	least, _ := s.metadata.Float(s.prefix + "kda.gate_lower_bound")
	h.LeastLogDecay = float32(least)
	if !(h.LeastLogDecay < 0 && least >= -math.MaxFloat32) {
		s.fail("setting %skda.gate_lower_bound must be a negative number", s.prefix)
	}
	return kdaSpec{h}
}

type kda struct {
	deltaRule
	query, key, value, rate            *matrix
	decayDown, decay, gateDown, gateUp *matrix

	lowDecays, lowGates device.Buffer
}

func (s kdaSpec) bind(b *binder) mixer {
	width := s.ValueHeads * s.Dim
	b.unfuseQKV(".weight", []int{b.Hidden}, width, width, width)
	k := &kda{
		query: b.matrix("attn_q", width, b.Hidden, false), key: b.matrix("attn_k", width, b.Hidden, false),
		value: b.matrix("attn_v", width, b.Hidden, false), rate: b.matrix("ssm_beta", s.ValueHeads, b.Hidden, false),
		decayDown: b.matrix("ssm_f_a", s.Dim, b.Hidden, false), decay: b.matrix("ssm_f_b", width, s.Dim, false),
		gateDown: b.matrix("ssm_g_a", s.Dim, b.Hidden, false), gateUp: b.matrix("ssm_g_b", width, s.Dim, false),
	}
	k.bindRule(b, s.DeltaHeads, "attn_output", width)
	taps := func(name string) floats { return b.takeFloats(name+".weight", kernels.ConvolutionTaps, 1, width, 1) }
	all := taps("ssm_conv1d_q")
	all.following = []floats{taps("ssm_conv1d_k"), taps("ssm_conv1d_v")}
	k.convolution = b.convolutionOf(all, s.Dim)
	b.scratch(&k.lowDecays, "low-rank decays", 1, s.Dim)
	b.scratch(&k.lowGates, "low-rank gates", 1, s.Dim)
	return k
}

func (k *kda) forward(p *Pass, out, in device.Buffer, at offsets) {
	mixed, width := k.inputs.Mixed, k.ValueHeads*k.Dim
	p.multiply(in, product{mixed.Columns(0, width), k.query}, product{mixed.Columns(width, width), k.key},
		product{mixed.Columns(2*width, width), k.value},
		product{k.inputs.Rates, k.rate}, product{k.lowDecays, k.decayDown}, product{k.lowGates, k.gateDown})
	p.multiply(k.lowDecays, product{k.inputs.Decays, k.decay})
	p.multiply(k.lowGates, product{k.inputs.Gates, k.gateUp})
	k.advance(p, out, at)
}
