package model

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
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
		mixed:       b.matrix("attn_qkv", channels, b.Hidden, false),
		outputGate:  b.matrix("attn_gate", values, b.Hidden, false),
		decay:       b.matrix("ssm_alpha", s.ValueHeads, b.Hidden, false),
		rate:        b.matrix("ssm_beta", s.ValueHeads, b.Hidden, false),
		convolution: b.vector("ssm_conv1d.weight", kernels.ConvolutionTaps, channels),
		decayBias:   b.vector("ssm_dt.bias", s.ValueHeads),
		decayScale:  b.vector("ssm_a", s.ValueHeads),
		headNorm:    b.vector("ssm_norm.weight", s.Dim),
		output:      b.matrix("ssm_out", b.Hidden, values, false),
	}
	n.convolution.cols, n.convolution.arrange = kernels.ConvolutionTaps*s.Dim, tapByTap
	b.scratch(&n.inputs.Mixed, "mixed", 1, channels)
	b.scratch(&n.inputs.Gates, "gates", 1, values)
	b.scratch(&n.inputs.Decays, "decays", 1, s.ValueHeads)
	b.scratch(&n.inputs.Rates, "rates", 1, s.ValueHeads)
	b.scratch(&n.heads, "heads", 1, values)
	return n
}

// tapByTap reorders a head's convolution weights, which a file has channel by channel.
func tapByTap(weights []float32) {
	const taps = kernels.ConvolutionTaps
	for i, weight := range slices.Clone(weights) {
		weights[i%taps*(len(weights)/taps)+i/taps] = weight
	}
}

func (n *deltaNet) pageBytes() int        { return 0 }
func (n *deltaNet) clearPage([]byte, int) {}
func (n *deltaNet) stateBytes() int       { return n.StateBytes() }

func (n *deltaNet) isFinite(piece []byte, _ int, _ bool) bool { return kv.IsFinite32(piece) }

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
