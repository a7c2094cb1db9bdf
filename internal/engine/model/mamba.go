package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// mambaSpec is the settings of Mamba-2.
type mambaSpec struct{ device.MambaHeads }

func readMamba(s *settings) mambaSpec {
	inner := s.count("ssm.inner_size", required, maxWidth)
	h := device.MambaHeads{
		Heads:    s.count("ssm.time_step_rank", required, maxHeads),
		Groups:   s.count("ssm.group_count", required, maxHeads),
		StateDim: s.count("ssm.state_size", required, maxHeadDim),
	}
	h.HeadDim = inner / h.Heads
	s.require("ssm.conv_kernel", kernels.ConvolutionTaps)
	if inner%(h.Heads*kernels.DeltaCols) != 0 {
		s.fail("%d Mamba heads with %d values in all are not supported; each must have a multiple of %d",
			h.Heads, inner, kernels.DeltaCols)
	}
	if h.StateDim%kernels.TileRows != 0 || inner%h.StateDim != 0 {
		s.fail("setting %sssm.state_size is not supported unless it is a multiple of %d that divides %d",
			s.prefix, kernels.TileRows, inner)
	}
	if h.Heads%h.Groups != 0 {
		s.fail("%d Mamba heads cannot form %d equal groups", h.Heads, h.Groups)
	}
	return mambaSpec{h}
}

// mamba is a mixer that keeps a recurrent state: Mamba-2's selective state space.
type mamba struct {
	stateOnly
	device.MambaHeads
	outputGate, mixed, step, output       *matrix
	convolution, convolutionBias          *vector
	stepBias, decayScale, skip, groupNorm *vector

	inputs device.MambaInputs
	heads  device.Buffer // their outputs
}

func (s mambaSpec) bind(b *binder) mixer {
	inner, channels := s.Inner(), s.Channels()
	all := b.takeMatrix("ssm_in", b.Hidden, inner+channels+s.Heads)
	part := func(first, rows int) *matrix { return b.pick(all, rows, func(row int) int { return first + row }) }
	perHead := func(name string) *vector { return b.addVector(b.takeFloats(name, 1, s.Heads), s.Heads) }
	n := &mamba{
		MambaHeads:      s.MambaHeads,
		outputGate:      part(0, inner),
		mixed:           part(inner, channels),
		step:            part(inner+channels, s.Heads),
		convolution:     b.convolution(channels, s.StateDim),
		convolutionBias: b.vector("ssm_conv1d.bias", channels),
		stepBias:        b.vector("ssm_dt.bias", s.Heads),
		decayScale:      perHead("ssm_a"),
		skip:            perHead("ssm_d"),
		groupNorm:       b.vector("ssm_norm.weight", inner/s.Groups, s.Groups),
		output:          b.matrix("ssm_out", b.Hidden, inner, false),
	}
	b.scratch(&n.inputs.Mixed, "mixed", 1, channels)
	b.scratch(&n.inputs.Gates, "gates", 1, inner)
	b.scratch(&n.inputs.Steps, "steps", 1, s.Heads)
	b.scratch(&n.heads, "heads", 1, inner)
	return n
}

func (n *mamba) stateBytes() int { return n.StateBytes() }

func (n *mamba) forward(p *Pass, out, in device.Buffer, at offsets) {
	p.multiply(in, product{n.inputs.Gates, n.outputGate}, product{n.inputs.Mixed, n.mixed}, product{n.inputs.Steps, n.step})
	p.model.device.Mamba(n.heads, n.inputs, p.onDevice, device.MambaLayer{
		MambaHeads: n.MambaHeads, StateOffset: at.state,
		Convolution: n.convolution.loaded, ConvolutionBias: n.convolutionBias.loaded,
		StepBias: n.stepBias.loaded, DecayScale: n.decayScale.loaded, Skip: n.skip.loaded,
		Norm: n.groupNorm.loaded, NormEpsilon: p.model.normEpsilon,
	})
	p.keepNeeded(n.heads)
	p.multiply(n.heads, product{out, n.output})
}
