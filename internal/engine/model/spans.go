package model

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
)

// Span is a run of positions whose input rows are given, as a vision encoder makes them of one tile of a picture. They take the place
// of the tokens' embeddings, and are not scaled as those are.
type Span struct {
	Start, Rows int // Start is a position
	// GridCols is how many rows make one line of the tile. It divides Rows.
	GridCols int
}

func (s Span) End() int { return s.Start + s.Rows }

// Overlaps reports whether the span has any of the positions from from to to.
func (s Span) Overlaps(from, to int) bool { return max(s.Start, from) < min(s.End(), to) }

// CheckSpans says why a sequence cannot have these spans, if it cannot.
func (c *Config) CheckSpans(spans []Span) error {
	if len(spans) > 0 && !c.TakesSpans {
		return fmt.Errorf("pictures are not supported for architecture %s", c.Architecture)
	}
	end := 0
	for _, s := range spans {
		if s.Start < end || s.Start > maxContext || s.Rows < 1 || s.Rows > maxContext || s.GridCols < 1 || s.Rows%s.GridCols != 0 {
			return fmt.Errorf("span %+v is empty, is no grid, or does not follow the one before it", s)
		}
		end = s.End()
	}
	return nil
}

// withGivenRows returns the pass's input: the given rows in spans, and the embedded ones elsewhere. A device cannot write to the middle
// of a buffer, so this adds two, each with zeros where the other counts.
func (p *Pass) withGivenRows(embedded device.Buffer) device.Buffer {
	m, firstRow := p.model, 0
	var given, isToken []float32
	for _, s := range p.segments {
		for i, rows := range s.Given {
			span, end := s.Spans[i], s.Position+len(s.Tokens)
			if !span.Overlaps(s.Position, end) {
				continue
			}
			if given == nil {
				given, isToken = make([]float32, len(p.rows)*m.Hidden), p.repeated(1, 1)
			}
			from, to := max(span.Start, s.Position), min(span.End(), end)
			row := firstRow + from - s.Position
			copy(given[row*m.Hidden:], rows[(from-span.Start)*m.Hidden:(to-span.Start)*m.Hidden])
			clear(isToken[row:][:to-from])
		}
		firstRow += len(s.Tokens)
	}
	if given == nil {
		return embedded
	}
	m.device.Write(m.normed, given)
	m.device.AddWeighted(m.normed, embedded, 1, isToken, 1)
	return m.normed
}
