package kernels

import (
	"iter"
	"math"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// MaxIndexDim is the size of the largest entry that ScoreEntries takes.
const MaxIndexDim = groupTiles * latentTileBytes / (2 * PagePositions)

// EntryDims describes entries: keys of a latent head that each stand for a block of Ratio positions. An entry lies in the page that
// has the last of those. A page's entries are laid out as a tile of keys, but with only as many lanes as it has entries.
type EntryDims struct {
	Size  int // a multiple of 32
	Ratio int // a power of two
	Type  KVType
}

func (e EntryDims) head() HeadDims {
	return HeadDims{Key: e.Size, Value: e.Size, Type: e.Type, IsLatent: true}
}

// PerPage is how many entries a page has room for.
func (e EntryDims) PerPage() int { return max(1, PagePositions/e.Ratio) }

// Bytes is the size of a page's entries, with padding that keeps what follows them aligned.
func (e EntryDims) Bytes() int { return round.Up(2*e.head().keyRows()*e.PerPage(), 2*layout.StepBytes) }

// Page returns which of a sequence's pages has an entry.
func (e EntryDims) Page(entry int) int { return ((entry+1)*e.Ratio - 1) / PagePositions }

// Halves is HeadDims.Halves for a page's entries.
func (e EntryDims) Halves() iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		rows, rowBytes := e.head().keyRows(), 2*e.PerPage()
		if e.Type == KVF16 {
			yield(0, rows*rowBytes)
			return
		}
		for row := 0; row < rows && yield(row*rowBytes, (row+1)*rowBytes); {
			row += groupRows
		}
	}
}

// StoreEntry puts an entry, by its number in the sequence, among those of its page.
func (c *Core) StoreEntry(entries []byte, entry int, dims EntryDims, key []float32) {
	head := dims.head()
	tile := c.attention.latent.values[:TileRows*head.positionBytes()]
	c.StoreKV(tile, 0, head, key, nil)
	copyLanes(asHalves(entries)[entry%dims.PerPage():], dims.PerPage(), asHalves(tile), TileRows, head.keyRows(), 1)
}

// ClearEntries zeroes the entries of a page that stand for any of its positions from first on.
func ClearEntries(entries []byte, first int, dims EntryDims) {
	lanes := dims.PerPage()
	for row := range dims.head().keyRows() {
		clear(asHalves(entries)[row*lanes:][first*lanes/PagePositions : lanes])
	}
}

// CopyEntries copies count entries of one page, from entry on, to the slots of a latent head's page from to on.
func CopyEntries(head []byte, to int, entries []byte, entry, count int, dims EntryDims) {
	headDims, lanes := dims.head(), dims.PerPage()
	for lane := entry % lanes; count > 0; {
		inTile := min(count, TileRows-to%TileRows)
		copyLanes(headDims.slot(head, to).key, TileRows, asHalves(entries)[lane:], lanes, headDims.keyRows(), inTile)
		to, lane, count = to+inTile, lane+inTile, count-inTile
	}
}

// ScoreEntries scores the entries of some pages, PagePositions of them at most, for one position's heads:
//
//	score = Σ weight * max(query·entry, 0)
//
// queries has the heads one after the other. weights may be nil for ones. Entries must be KVF16. All of scores is written.
func (c *Core) ScoreEntries(scores *[PagePositions]float32, queries, weights []float32, pages [][]byte, dims EntryDims) {
	require(dims.Type == KVF16 && dims.Size <= MaxIndexDim && len(queries)%dims.Size == 0, "index has a wrong size")
	s, lanes := &c.attention, dims.PerPage()
	keys := s.latent.values[:dims.head().Bytes()]
	for i, entries := range pages {
		CopyEntries(keys, i*lanes, entries, 0, lanes, dims)
	}
	p := pageProduct{
		data: keys, areKeys: true, tileBytes: dims.Size * layout.StepBytes, tiles: PagePositions / TileRows, steps: dims.Size, next: s.keys[:1],
	}
	clear(scores[:])
	for first, count := range evenRuns(len(queries)/dims.Size, s.bundleQueries()) {
		p.in, p.out = s.queries[:count], s.scores[:count]
		for i := range count {
			copy(p.in[i][:dims.Size], queries[(first+i)*dims.Size:])
		}
		s.multiply(KVF16, &p)
		for i := range count {
			products, weight := p.out[i][:PagePositions], float32(1)
			if weights != nil {
				weight = weights[first+i]
			}
			c.Clamp(products, 0, float32(math.Inf(1)))
			c.AddScaled(scores[:], products, weight)
		}
	}
}
