package model

import (
	"time"

	"github.com/sluice/sluice/internal/device"
)

// feedForwardSpec is the settings of a layer's second half, as a family reads them.
type feedForwardSpec interface {
	bind(b *binder) feedForward
}

// feedForward is the half of a layer that takes each position by itself, though a short convolution may follow it.
type feedForward interface {
	// forward computes a row of out from each row of in, which it normalizes. It returns how long it stood idle for experts.
	forward(p *Pass, out, in device.Buffer) (waited time.Duration, err error)
}

// denseSpec is the settings of a gated network that every token goes through.
type denseSpec struct {
	size int
	glu  device.GLU
}

func readDense(s *settings) denseSpec {
	return denseSpec{s.count("feed_forward_length", required, maxWidth), s.glu}
}

type dense struct {
	mlp
	norm *vector
}

func (s denseSpec) bind(b *binder) feedForward { return b.dense(s) }

func (b *binder) dense(s denseSpec) *dense {
	return &dense{norm: b.norm(b.feedForwardNormName), mlp: b.mlp("", s)}
}

func (d *dense) forward(p *Pass, out, in device.Buffer) (time.Duration, error) {
	d.compute(p, out, p.normalized(p.model.normed, in, d.norm))
	return 0, nil
}

// mlp is a network whose weights stay on the device. Its gate may be nil.
type mlp struct {
	gate, up, down *matrix
	glu            device.GLU
}

func (b *binder) mlp(suffix string, s denseSpec) mlp {
	f, size := mlp{glu: s.glu}, s.size
	b.mlpCols = max(b.mlpCols, size)
	if !b.isUngated {
		f.gate = b.matrix("ffn_gate"+suffix, size, b.Hidden, false)
	}
	f.up = b.matrix("ffn_up"+suffix, size, b.Hidden, false)
	inputCols := b.inputCols
	f.down = b.matrix("ffn_down"+suffix, b.Hidden, size, false)
	b.inputCols = inputCols // mlpCols has that of down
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
	m.device.FeedForward(out, in, len(all), m.oneExpert[:], device.Activation{GLU: f.glu})
}
