package paging

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// The tokens of a span are placeholders, the same for every picture. So the prefix cache is shown symbols: the tokens, but with
// negative numbers in the spans, which are made of their hashes.

// SpanHash names the rows of a span. Spans with equal hashes must have equal rows.
type SpanHash = [sha256.Size]byte

// hashSymbols is how many symbols hold a whole hash.
const hashSymbols = sha256.Size / 4

// SetSpans gives an empty table the spans of its prompt, which the next Append brings.
func (t *Table) SetSpans(spans []model.Span, hashes []SpanHash) {
	t.spans, t.spanHashes = spans, hashes
}

func (t *Table) Spans() []model.Span    { return t.spans }
func (t *Table) SpanHashes() []SpanHash { return t.spanHashes }

// Symbols has one for each token.
func (t *Table) Symbols() []int32 {
	if t.symbols == nil {
		return t.tokens
	}
	return t.symbols
}

func (t *Table) appendTokens(tokens []int32) {
	t.tokens = append(t.tokens, tokens...)
	switch {
	case t.symbols != nil:
		t.symbols = append(t.symbols, tokens...)
	case len(t.spans) > 0:
		t.symbols = slices.Clone(t.tokens)
		for i, span := range t.spans {
			writeSymbols(t.symbols, span, t.spanHashes[i])
		}
	}
}

// writeSymbols puts a span's symbols in place. A page may have only a row or two of the span, and a picture could be crafted to match
// so few symbols. Then they begin earlier in that page, and also stand for what they overwrite.
func writeSymbols(symbols []int32, span model.Span, hash SpanHash) {
	pageStart := span.Start / kv.PagePositions * kv.PagePositions
	from := max(pageStart, min(span.Start, min(span.End(), pageStart+kv.PagePositions)-hashSymbols))
	key := kv.Key(hash).Next(append([]int32{int32(span.Rows), int32(span.GridCols)}, symbols[from:span.Start]...))
	for i := range symbols[from:span.End()] {
		symbols[from+i] = int32(binary.LittleEndian.Uint32(key[i%hashSymbols*4:]) | 1<<31)
	}
}

// Uncut returns the bounds of the bidirectional span that a pass would cut if it ended at a position, or else that position twice.
func (t *Table) Uncut(position int) (before, after int) {
	for _, span := range t.spans {
		if t.pager.model.IsBidirectional && span.Start < position && position < span.End() {
			return span.Start, span.End()
		}
	}
	return position, position
}

// LeastRows returns the fewest that the table's next pass can have.
func (t *Table) LeastRows() int {
	_, end := t.Uncut(t.Reached() + 1)
	return end - t.Reached()
}

// FitRows returns the most, up to rows, that the table's next pass can have.
func (t *Table) FitRows(rows int) int {
	end, _ := t.Uncut(t.Reached() + rows)
	return max(0, end-t.Reached())
}
