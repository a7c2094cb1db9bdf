package model

import "github.com/sluice/sluice/internal/device"

// maxStreams is twice what published models have.
const maxStreams = 8

// parallelStreams is what the forms of the residual stream share whose row is several hidden states, which start as equals.
type parallelStreams struct{ count int }

func readParallelStreams(s *settings) parallelStreams {
	count := s.count("hyper_connection.count", required, maxStreams)
	if count < 2 {
		s.fail("setting %shyper_connection.count must be at least 2", s.prefix)
	}
	return parallelStreams{count}
}

func (s parallelStreams) streams() int { return s.count }

func (s parallelStreams) bindStart(*binder) func(*Pass, device.Buffer) {
	return func(p *Pass, embedded device.Buffer) { p.combine(p.x, embedded, p.repeated(1, s.count), 0) }
}

// linkName is how the tensors of a layer's link begin.
func linkName(to linked) string { return [...]string{toMixer: "hc_attn", toFeedForward: "hc_ffn"}[to] }

// stream returns the nth hidden state of each row of a buffer.
func (p *Pass) stream(b device.Buffer, nth int) device.Buffer { return p.streams(b, nth, 1) }

func (p *Pass) streams(b device.Buffer, first, count int) device.Buffer {
	return b.Columns(first*p.model.Hidden, count*p.model.Hidden)
}

// combine is device.Device.Combine for hidden states.
func (p *Pass) combine(dst, src device.Buffer, weights []float32, keep float32) {
	p.model.device.Combine(dst, src, p.model.Hidden, weights, keep)
}

// repeated returns a factor so many times for each row. It is valid until the next use of Model.factors.
func (p *Pass) repeated(factor float32, perRow int) []float32 {
	m := p.model
	m.factors = m.factors[:0]
	for range len(p.rows) * perRow {
		m.factors = append(m.factors, factor)
	}
	return m.factors
}

// factorsFrom returns what add appends for each row of a buffer, which it reads from the device. They are valid as repeated's are.
func (p *Pass) factorsFrom(b device.Buffer, add func(factors, row []float32) []float32) []float32 {
	m := p.model
	m.factors = m.factors[:0]
	for row := range p.rows {
		m.factors = add(m.factors, m.device.Read(b, row))
	}
	return m.factors
}

// normEach normalizes each hidden state of a row by itself, with its own run of the weights.
func (p *Pass) normEach(dst, src device.Buffer, weights *vector) {
	m := p.model
	for i := range src.Cols() / m.Hidden {
		m.device.RMSNorm(p.stream(dst, i), p.stream(src, i), p.stream(weights.loaded, i), len(p.rows), m.normEpsilon)
	}
}
