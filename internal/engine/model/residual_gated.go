package model

import "github.com/sluice/sluice/internal/device"

// gatedStreams is the residual stream of Qwen3.8-Flash-Next. A half reads the mean of the normalized streams, each value through a gate
// of its own, and adds its output to each stream with a gain from 0 to 2. The halves and the head have no norms besides.
type gatedStreams struct {
	parallelStreams
	rank int // of what the gates are computed from
}

func readGatedStreams(s *settings) gatedStreams {
	s.mixerNormName, s.feedForwardNormName, s.outputNormName = "", "", ""
	return gatedStreams{readParallelStreams(s), s.count("hyper_connection.low_rank", required, maxWidth)}
}

// gatedLink has no gain if it leads to the head.
type gatedLink struct {
	gatedStreams
	norm           *vector
	down, up, gain *matrix
	gains          int // in Pass.carried, before their sigmoid

	normed, low, gates, input device.Buffer
}

func (s gatedStreams) bindLink(b *binder, to linked) link {
	name, width := "output_hc", s.count*b.Hidden
	switch {
	case to != toHead:
		name = linkName(to)
		b.unfuse(name+"_down_inject", ".weight", []int{width}, part{name + "_down", s.rank}, part{name + "_inject", s.count})
	case b.isDraftLayer:
		name = "nextn.hc_head"
	}
	l := &gatedLink{
		gatedStreams: s, norm: b.flatVector(name+"_norm.weight", width), gains: b.carried("stream gains", s.count),
		down: b.matrix(name+"_down", s.rank, width, false), up: b.matrix(name+"_up", width, s.rank, false),
	}
	l.down.factor = 1 / float32(s.count)
	if to != toHead {
		l.gain = b.matrix(name+"_inject", s.count, width, false)
		l.gain.factor = l.down.factor
	}
	b.scratch(&l.normed, "normed streams", 1, width)
	b.scratch(&l.low, "low-rank streams", 1, s.rank)
	b.scratch(&l.gates, "stream gates", 1, width)
	b.scratch(&l.input, "input", 1, b.Hidden)
	return l
}

func (l *gatedLink) read(p *Pass) device.Buffer {
	d := p.model.device
	p.normEach(l.normed, p.x, l.norm)
	p.multiply(l.normed, product{l.low, l.down}, product{p.carried[l.gains], l.gain})
	d.Gate(l.low, l.low, len(p.rows)) // silu
	p.multiply(l.low, product{l.gates, l.up})
	d.Gate(l.normed, l.gates, len(p.rows))
	p.combine(l.input, l.normed, p.repeated(1/float32(l.count), l.count), 0)
	return l.input
}

func (l *gatedLink) write(p *Pass, out device.Buffer) {
	p.combine(p.x, out, p.factorsFrom(p.carried[l.gains], func(gains, logits []float32) []float32 {
		for _, logit := range logits {
			gains = append(gains, float32(2*sigmoid(float64(logit))))
		}
		return gains
	}), 1)
}
