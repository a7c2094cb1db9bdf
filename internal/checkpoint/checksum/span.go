package checksum

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/round"
)

// Span is the bytes of a file's content from Start up to End.
type Span struct{ Start, End int64 }

// TotalBytes sums spans that do not overlap.
func TotalBytes(spans []Span) (total int64) {
	for _, s := range spans {
		total += s.End - s.Start
	}
	return total
}

// Merge sorts spans, and joins those that overlap or are at most gapBytes apart.
func Merge(spans []Span, gapBytes int64) (merged []Span) {
	byStart := func(a, b Span) int { return cmp.Compare(a.Start, b.Start) }
	for _, s := range slices.SortedFunc(slices.Values(spans), byStart) {
		merged = extend(merged, s, gapBytes)
	}
	return merged
}

// extend appends a span that starts no earlier than the last.
func extend(spans []Span, s Span, gapBytes int64) []Span {
	last := len(spans) - 1
	switch {
	case s.Start >= s.End:
	case last >= 0 && s.Start <= spans[last].End+gapBytes:
		spans[last].End = max(spans[last].End, s.End)
	default:
		spans = append(spans, s)
	}
	return spans
}

// Cut divides spans into pieces of at most pieceBytes.
func Cut(spans []Span, pieceBytes int64) (pieces []Span) {
	for _, s := range spans {
		for at := s.Start; at < s.End; at += pieceBytes {
			pieces = append(pieces, Span{at, min(at+pieceBytes, s.End)})
		}
	}
	return pieces
}

// wholeBlocks returns the blocks that spans touch, within so much content.
func wholeBlocks(spans []Span, contentBytes int64) []Span {
	blocks := make([]Span, 0, len(spans))
	for _, s := range spans {
		if s.Start < min(s.End, contentBytes) {
			blocks = append(blocks, Span{s.Start - s.Start%BlockBytes, min(round.Up(s.End, BlockBytes), contentBytes)})
		}
	}
	return Merge(blocks, 0)
}
