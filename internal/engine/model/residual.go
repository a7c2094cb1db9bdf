package model

import "github.com/sluice/sluice/internal/device"

// residualSpec is a form of the residual stream: what a row carries from layer to layer, in Pass.x, and how the layers use it.
type residualSpec interface {
	// streams is the width of a row, in hidden states.
	streams() int
	// bindStart returns what fills the stream from the tokens' embeddings.
	bindStart(b *binder) func(p *Pass, embedded device.Buffer)
	// bindLink returns the link to one half of layer b.layer, or to the output head.
	bindLink(b *binder, to linked) link
}

// linked is what a link joins to the residual stream.
type linked int

const (
	toMixer linked = iota
	toFeedForward
	toHead // which only reads, from a pass of its own that has nothing but rows of the stream
)

// link joins one half of a layer to the residual stream. The pass may drop rows between its two methods, so what read leaves for
// write belongs in a carried buffer.
type link interface {
	// read returns the half's input, before its norm. That is neither m.normed nor m.projected, and lasts until write.
	read(p *Pass) device.Buffer
	// write adds the half's output to the stream.
	write(p *Pass, out device.Buffer)
}

// singleStream is the usual form: a row is one hidden state, to which each half adds.
type singleStream struct{}

func (singleStream) streams() int { return 1 }

func (singleStream) bindStart(*binder) func(*Pass, device.Buffer) {
	return func(p *Pass, embedded device.Buffer) { p.add(p.x, embedded, 1, 0) }
}

func (singleStream) bindLink(b *binder, to linked) link {
	a := &addition{}
	if to == toFeedForward && b.hasOutputNorms && b.has("layer_output_scale.weight") {
		a.sumScale = b.numbers("layer_output_scale.weight", 1)
	}
	return a
}

type addition struct{ sumScale *numbers }

func (*addition) read(p *Pass) device.Buffer { return p.x }

func (a *addition) write(p *Pass, out device.Buffer) {
	scale := a.sumScale.at(0)
	p.add(p.x, out, p.model.residualScale*scale, scale)
}
