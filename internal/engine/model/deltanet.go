package model

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// deltaNet is the tensors of a layer that keeps a recurrent state.
type deltaNet struct {
	mixed, outputGate, decay, rate               *matrix
	convolution, decayBias, decayScale, headNorm *vector
}

type deltaScratch struct {
	inputs device.DeltaInputs
	output device.Buffer
}

func (s *deltaScratch) shapes(h device.DeltaHeads, rows int) []bufferShape {
	values := h.ValueHeads * h.Dim
	return []bufferShape{
		{&s.inputs.Mixed, rows, h.MixedHeads() * h.Dim}, {&s.inputs.Gates, rows, values}, {&s.output, rows, values},
		{&s.inputs.Decays, rows, h.ValueHeads}, {&s.inputs.Rates, rows, h.ValueHeads},
	}
}

func (b *binder) bindDeltaNet(c *Config, l *layer) {
	h := c.Delta
	channels, values := h.MixedHeads()*h.Dim, h.ValueHeads*h.Dim
	l.mixed, l.outputGate = b.matrix("attn_qkv", channels, c.Hidden, false), b.matrix("attn_gate", values, c.Hidden, false)
	l.decay, l.rate = b.matrix("ssm_alpha", h.ValueHeads, c.Hidden, false), b.matrix("ssm_beta", h.ValueHeads, c.Hidden, false)
	l.convolution = b.vector("ssm_conv1d.weight", kernels.ConvolutionTaps, channels)
	l.convolution.cols, l.convolution.arrange = kernels.ConvolutionTaps*h.Dim, tapByTap
	l.decayBias, l.decayScale = b.vector("ssm_dt.bias", h.ValueHeads), b.vector("ssm_a", h.ValueHeads)
	l.headNorm = b.vector("ssm_norm.weight", h.Dim)
	l.mixerOutput = b.matrix("ssm_out", c.Hidden, values, false)
}

// tapByTap reorders a head's convolution weights, which a file has channel by channel.
func tapByTap(weights []float32) {
	const taps = kernels.ConvolutionTaps
	for i, weight := range slices.Clone(weights) {
		weights[i%taps*(len(weights)/taps)+i/taps] = weight
	}
}

// recur takes m.normed through a layer's delta net, and returns the heads' outputs.
func (p *Pass) recur(index int) device.Buffer {
	m, l, s := p.model, &p.model.layers[index], &p.model.deltaScratch
	m.multiply(m.normed, len(p.rows),
		product{s.inputs.Mixed, l.mixed}, product{s.inputs.Gates, l.outputGate}, product{s.inputs.Decays, l.decay}, product{s.inputs.Rates, l.rate})
	m.recurrent.DeltaNet(s.output, s.inputs, p.onDevice, device.DeltaLayer{
		DeltaHeads: m.Delta, StateOffset: m.offset(index), Convolution: l.convolution.loaded,
		DecayBias: l.decayBias.loaded, DecayScale: l.decayScale.loaded, Norm: l.headNorm.loaded, NormEpsilon: m.NormEpsilon,
	})
	p.keepNeeded(index, s.output)
	return s.output
}
