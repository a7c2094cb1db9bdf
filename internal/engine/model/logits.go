package model

import "github.com/sluice/sluice/internal/device"

// Output is what the model makes of one position. It is valid during the call that hands it over.
type Output struct {
	Segment, Position int
	Logits            []float32
	Hidden            []float32 // after the last norm; nil unless the segment wants it
}

// Logits hands over, in order, the outputs that the segments of a finished pass asked for.
func (p *Pass) Logits(each func(Output)) error {
	m := p.model
	return m.applyHead(p.segments, each, func(from, rows int) { m.device.Gather(m.normed, p.x, m.counting[from:from+rows]) })
}

// Logits is Pass.Logits for a pass that another range has finished. hidden is from its AppendHidden.
func (m *Model) Logits(segments []Segment, hidden []float32, each func(Output)) error {
	return m.applyHead(segments, each, func(from, rows int) { m.device.Write(m.normed, hidden[from*m.Hidden:][:rows*m.Hidden]) })
}

// applyHead takes the last layer's rows through the head. fill puts some of them in m.normed.
func (m *Model) applyHead(segments []Segment, each func(Output), fill func(from, rows int)) error {
	d := m.device
	m.outputs = m.outputs[:0]
	for i, segment := range segments {
		for end, back := segment.Position+len(segment.Tokens), segment.Logits; back > 0; back-- {
			m.outputs = append(m.outputs, Output{Segment: i, Position: end - back})
		}
	}
	for from := 0; from < len(m.outputs); from += m.logitRows {
		outputs := m.outputs[from:min(from+m.logitRows, len(m.outputs))]
		fill(from, len(outputs))
		d.RMSNorm(m.normed, m.normed, m.outputNorm.loaded, len(outputs), m.normEpsilon)
		for row, output := range outputs {
			if segments[output.Segment].WantsHidden {
				outputs[row].Hidden = m.lastHidden(row)
			}
		}
		m.products = append(m.products[:0], device.Product{Out: m.logits, Weights: m.head.loaded})
		d.MatMul(m.normed, len(outputs), m.products...)
		if m.logitLimit != 0 {
			d.Softcap(m.logits, len(outputs), m.logitLimit)
		}
		for row, output := range outputs {
			output.Logits = d.Read(m.logits, row)
			if err := d.Err(); err != nil {
				return err
			}
			each(output)
		}
	}
	return nil
}

// lastHidden returns a row of m.normed without the logits' scale, which the norm's weights carry.
func (m *Model) lastHidden(row int) []float32 {
	hidden := make([]float32, m.Hidden)
	for i, value := range m.device.Read(m.normed, row) {
		hidden[i] = value / m.logitScale
	}
	return hidden
}
