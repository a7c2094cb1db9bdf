package model

// With M-RoPE, a row has three positions: in time, and in the height and the width of a picture. They are the same for text. The rows of
// a span all have the time at which it starts, and count their line and their column from that. The text after it goes on from the
// largest of those, so it lags behind its place in the sequence.

// axes are a row's positions in time, height and width.
type axes [3]int

// gridSections is how many pairs of a head turn by height, and by width. It is zero for a model without M-RoPE.
type gridSections struct{ height, width int }

// withMRoPE lets a family take spans, and gives M-RoPE to its mixer if that is attention.
func withMRoPE(s *settings, mixer mixerSpec) mixerSpec {
	s.TakesSpans = true
	if a, ok := mixer.(attentionSpec); ok {
		a.rope.sections = readGridSections(s)
		return a
	}
	return mixer
}

// readGridSections takes transformers' default for a file that has none.
func readGridSections(s *settings) gridSections {
	if sections, _ := s.metadata.Ints(s.prefix + "rope.dimension_sections"); len(sections) >= 3 {
		return gridSections{sections[1], sections[2]}
	}
	return gridSections{11, 10}
}

// axisOf returns the axis by which a pair turns. The three take turns, until height and width have had their sections.
func (g gridSections) axisOf(pair int) int {
	if axis := pair % 3; axis == 1 && pair/3 < g.height || axis == 2 && pair/3 < g.width {
		return axis
	}
	return 0
}

// axesAt returns the positions of a row in a sequence with these spans.
func (g gridSections) axesAt(position int, spans []Span) axes {
	lag := 0
	for _, s := range spans {
		if position < s.Start || g == (gridSections{}) {
			break
		}
		if position < s.End() {
			start, nth := s.Start-lag, position-s.Start
			return axes{start, start + nth/s.GridCols, start + nth%s.GridCols}
		}
		lag += s.Rows - max(s.GridCols, s.Rows/s.GridCols)
	}
	return axes{position - lag, position - lag, position - lag}
}
