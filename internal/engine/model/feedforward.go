package model

import (
	"time"

	"github.com/sluice/sluice/internal/device"
)

// feedForwardSpec is the settings of a layer's second half, as a family reads them.
type feedForwardSpec interface {
	bind(b *binder) feedForward
}

// feedForward is the half of a layer that takes each position by itself.
type feedForward interface {
	// forward adds its output to the hidden states, and returns how long it stood idle for experts.
	forward(p *Pass) (waited time.Duration, err error)
}

// denseSpec is the settings of a gated network that every token goes through.
type denseSpec struct{ size int }

func readDense(s *settings) denseSpec {
	return denseSpec{s.count("feed_forward_length", required, maxWidth)}
}

type dense struct {
	mlp
	norm, outputNorm *vector
	outputScale      *numbers // of the whole layer's result
}

func (s denseSpec) bind(b *binder) feedForward { return b.dense(s.size) }

func (b *binder) dense(size int) *dense {
	d := &dense{norm: b.vector(b.feedForwardNormName+".weight", b.Hidden), mlp: b.mlp("", size)}
	if b.hasOutputNorms {
		d.outputNorm = b.vector("post_ffw_norm.weight", b.Hidden)
		if b.has("layer_output_scale.weight") {
			d.outputScale = b.numbers("layer_output_scale.weight", 1)
		}
	}
	return d
}

func (d *dense) forward(p *Pass) (time.Duration, error) {
	m := p.model
	p.norm(m.normed, p.x, d.norm)
	d.compute(p, m.projected, m.normed)
	p.addProjected(d.outputNorm, d.outputScale.at(0))
	return 0, nil
}

// mlp is a network whose weights stay on the device. Its gate may be nil.
type mlp struct{ gate, up, down *matrix }

func (b *binder) mlp(suffix string, size int) mlp {
	b.mlpCols = max(b.mlpCols, size)
	var f mlp
	if !b.isUngated {
		f.gate = b.matrix("ffn_gate"+suffix, size, b.Hidden, false)
	}
	f.up = b.matrix("ffn_up"+suffix, size, b.Hidden, false)
	f.down = b.matrix("ffn_down"+suffix, b.Hidden, size, false)
	return f
}

func (f *mlp) compute(p *Pass, out, in device.Buffer) {
	m, all := p.model, p.model.counting[:len(p.rows)]
	m.oneExpert[0] = device.Expert{
		Up: f.up.loaded, UpScale: f.up.scale.at(0), Down: f.down.loaded, DownScale: f.down.scale.at(0), In: all, Out: all,
	}
	if f.gate != nil {
		m.oneExpert[0].Gate, m.oneExpert[0].GateScale = f.gate.loaded, f.gate.scale.at(0)
	}
	m.device.FeedForward(out, in, len(all), m.oneExpert[:], device.Activation{IsGELU: m.isGELU})
}
