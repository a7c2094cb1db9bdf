package model

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// Output is what the model makes of one position. It is valid during the call that hands it over.
type Output struct {
	Segment, Position int
	Logits            []float32 // may be nil if the segment skips the head
	Hidden            []float32 // after the last norm; nil unless the segment wants it
	stream            []float32 // with Hidden, if the prediction head takes the residual stream
}

// ForPrediction returns what the prediction head takes of the position. The segment must want the hidden state.
func (o Output) ForPrediction() []float32 {
	if o.stream != nil {
		return o.stream
	}
	return o.Hidden
}

// Logits hands over, in order and several at a time, the outputs that the segments of a finished pass asked for.
func (p *Pass) Logits(each func([]Output)) error {
	m := p.model
	return m.applyHead(p.segments, each, func(from, rows int) { m.device.Gather(m.headPass.x, p.x, m.counting[from:from+rows]) })
}

// headRows is how many outputs a pass hands over between two pauses, beside the last of each segment. The head costs as much
// as several layers, so a prompt that is being scored would otherwise hold up all other work.
const headRows = 64

// HasEarlyLogits reports whether a finished pass has so many outputs that EarlyLogits should come before Logits.
func (p *Pass) HasEarlyLogits() bool {
	early := 0
	for _, s := range p.segments {
		early += max(0, s.Logits-1)
	}
	return early > headRows
}

// EarlyLogits hands over some of the next outputs, but never a segment's last, and drops their rows. The pass can then pause as
// it does between layers, except that no segment can be shortened.
func (p *Pass) EarlyLogits(each func([]Output)) error {
	index, first := slices.IndexFunc(p.segments, func(s Segment) bool { return s.Logits > 1 }), 0
	for _, before := range p.segments[:index] {
		first += before.Logits
	}
	m, s, only := p.model, &p.segments[index], make([]Segment, index+1)
	count := min(headRows, s.Logits-1)
	s.Logits -= count
	only[index] = Segment{Tokens: s.Tokens[:len(s.Tokens)-s.Logits], Position: s.Position, Logits: count}
	only[index].WantsHidden, only[index].SkipsHead = s.WantsHidden, s.SkipsHead
	err := m.applyHead(only, each, func(from, rows int) { m.device.Gather(m.headPass.x, p.x, m.counting[first+from:][:rows]) })
	p.keepNeededRows()
	return err
}

// Logits is Pass.Logits for a pass that another range has finished. hidden is from its AppendHidden.
func (m *Model) Logits(segments []Segment, hidden []float32, each func([]Output)) error {
	cols := m.StreamCols()
	return m.applyHead(segments, each, func(from, rows int) { m.device.Write(m.headPass.x, hidden[from*cols:][:rows*cols]) })
}

// applyHead takes the last layer's rows through the head. fill puts some of them in m.headPass.
func (m *Model) applyHead(segments []Segment, each func([]Output), fill func(from, rows int)) error {
	d, p := m.device, m.headPass
	m.outputs = m.outputs[:0]
	for i, segment := range segments {
		for end, back := segment.Position+len(segment.Tokens), segment.Logits; back > 0; back-- {
			m.outputs = append(m.outputs, Output{Segment: i, Position: end - back})
		}
	}
	for from := 0; from < len(m.outputs); from += m.logitRows {
		outputs := m.outputs[from:min(from+m.logitRows, len(m.outputs))]
		fill(from, len(outputs))
		p.rows = p.rows[:len(outputs)]
		normed := p.normalized(m.normed, m.headLink.read(p), m.outputNorm)
		for row, output := range outputs {
			if s := &segments[output.Segment]; s.WantsHidden || s.SkipsHead {
				outputs[row].Hidden = m.lastHidden(normed, row)
				if m.draftsFromStreams() {
					outputs[row].stream = slices.Clone(d.Read(p.x, row))
				}
			}
		}
		if !slices.ContainsFunc(outputs, func(o Output) bool { return !segments[o.Segment].SkipsHead }) {
			if err := d.Err(); err != nil {
				return err
			}
			each(outputs)
			continue
		}
		m.products = append(m.products[:0], m.head.into(m.logits))
		d.MatMul(normed, len(outputs), m.products...)
		if m.logitLimit != 0 {
			d.Softcap(m.logits, len(outputs), m.logitLimit)
		}
		row := 0
		for together := range slices.Chunk(outputs, d.RowsPerRead(m.logits)) {
			for i := range together {
				together[i].Logits = d.Read(m.logits, row)
				row++
			}
			if err := d.Err(); err != nil {
				return err
			}
			each(together)
		}
	}
	return nil
}

// lastHidden returns a row without the logits' scale, which the norm's weights carry.
func (m *Model) lastHidden(normed device.Buffer, row int) []float32 {
	hidden := make([]float32, m.Hidden)
	for i, value := range m.device.Read(normed, row) {
		hidden[i] = value / m.logitScale
	}
	return hidden
}
