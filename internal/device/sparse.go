package device

import (
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// Entries says where a layer keeps one vector for each block of Ratio positions. A row sees the entries whose blocks have ended, at its
// own position or before.
type Entries struct {
	kernels.EntryDims
	Offset int // in each page
}

// Index describes how a layer chooses among the blocks that a row sees.
type Index struct {
	Keys    Entries // of KVF16, with a Ratio up to kernels.PagePositions
	Queries Buffer  // a row has heads of the keys' size
	Weights Buffer  // one for each head; nil for ones
}

// Sparsity limits what a row attends to. The zero value does not.
//
// Without Entries, a row sees the positions of the blocks that were chosen for it, and those of the unfinished block up to its own.
// With Entries, it sees its window, and the entries of the chosen blocks as if they were further positions. The head must then be latent.
type Sparsity struct {
	Ratio   int // the positions in a block: a power of two from 2 on, and without Entries up to kernels.PagePositions
	Entries Entries
	// Choice is what Choose wrote. If it is nil, or a row sees no more blocks than it has columns, all are chosen.
	Choice    Buffer
	ChoiceRow int // the row of Choice that belongs to row 0 of the queries
}

// HasEntries reports whether the chosen blocks are seen as entries.
func (s *Sparsity) HasEntries() bool { return s.Entries.Size > 0 }

// Chosen returns how many blocks are chosen for a position, and whether that is all that have ended.
func (s *Sparsity) Chosen(position int) (blocks int, isAll bool) {
	ended := (position + 1) / s.Ratio
	if s.Choice == nil || ended <= s.Choice.Cols() {
		return ended, true
	}
	return s.Choice.Cols(), false
}

// Gathered returns how many positions and entries a row sees. It is 0 if those are what it would see without the sparsity.
func (h *Heads) Gathered(position int) int {
	s := &h.Sparsity
	blocks, isAll := s.Chosen(position)
	switch {
	case s.HasEntries() && blocks > 0:
		return min(h.Window, position+1) + blocks
	case isAll:
		return 0
	}
	return blocks*s.Ratio + (position+1)%s.Ratio
}

// AppendUngathered appends the first rows of each segment, which see what they would without the sparsity. All others are skipped.
func (h *Heads) AppendUngathered(dst, segments []Segment) []Segment {
	skip := 0
	for _, s := range segments {
		rows := 0
		for rows < s.Rows && h.Gathered(s.Position+rows) == 0 {
			rows++
		}
		skip += s.Skip
		if rows > 0 {
			dst, skip = append(dst, Segment{Skip: skip, Rows: rows, Position: s.Position, Pages: s.Pages, State: s.State}), 0
		}
		skip += s.Rows - rows
	}
	return dst
}

// GatheredBytes is the size of the pages that hold so many positions of a layer's heads.
func (h Heads) GatheredBytes(positions int) int {
	return round.Pieces(positions, kernels.PagePositions) * h.Bytes()
}

// ScoreBytes is the size of a row's scores for so many blocks.
func ScoreBytes(blocks int) int { return 4 * round.Up(blocks, kernels.PagePositions) }

// sparseOperations make the entries and the choices that a Sparsity needs. Entries always lie in a segment's Pages.
type sparseOperations interface {
	// Pool makes each value of an entry the mean of that value at the entry's positions, weighted by the softmax of its gates. Nil
	// gates are zeros, and take no bias. The row of dst whose position ends a block gets the entry, and the other rows get zeros.
	// It takes each segment's state through its rows, one position at a time.
	Pool(dst, values, gates Buffer, segments []Segment, pooling Pooling)
	// StoreEntries stores each row of src whose position ends a block, as that block's entry.
	StoreEntries(src Buffer, segments []Segment, entries Entries)
	// Choose fills each row of dst with the numbers of its best blocks, in ascending order. Scores are as in kernels.Core.ScoreEntries,
	// and of equal ones the earlier block's is better. A row that sees no more blocks than dst has columns is left alone, and its
	// queries and weights are not read.
	Choose(dst Buffer, segments []Segment, index Index)
}
