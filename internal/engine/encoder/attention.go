package encoder

import (
	"slices"
	"sort"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// mostAttentionPairs of a query and a key are computed at once, which keeps a large picture from holding the threads for long.
const mostAttentionPairs = 1 << 24

// sequence is the rows that see each other.
type sequence struct {
	first, rows int
	firstTask   int      // of attention
	pages       [][]byte // of one head after another
}

func (s *sequence) pagesOf(head int) [][]byte {
	count := round.Pieces(s.rows, kernels.PagePositions)
	return s.pages[head*count:][:count]
}

// dims pads a head with zeros to the size that the kernels need.
func (t *transformer) dims() kernels.HeadDims {
	size := round.Up(t.headSize, kernels.TileRows)
	return kernels.HeadDims{Key: size, Value: size}
}

// positionBytes is the size of one head's key and value.
func (t *transformer) positionBytes() int { return t.dims().Bytes() / kernels.PagePositions }

// storedPositions is the room that a sequence's keys and values take.
func storedPositions(rows int) int { return round.Up(rows, kernels.TileRows) }

// placeSequences gives each sequence its rows and pages. Its last pages are narrow, and zero where it has no position.
func (p *pass) placeSequences(lengths []int) {
	free, tasks := p.kv, 0
	for _, rows := range lengths {
		s := sequence{first: p.rows, rows: rows, firstTask: tasks}
		s.pages = make([][]byte, 0, p.heads*round.Pieces(rows, kernels.PagePositions))
		for range p.heads {
			bytes := storedPositions(rows) * p.positionBytes()
			s.pages = slices.AppendSeq(s.pages, slices.Chunk(free[:bytes], p.dims().Bytes()))
			clear(s.pages[len(s.pages)-1])
			free = free[bytes:]
		}
		p.sequences = append(p.sequences, s)
		p.rows += rows
		tasks += p.heads * round.Pieces(rows, kernels.MaxQueries)
	}
}

// sequenceAt returns the index of the sequence that has a row.
func (p *pass) sequenceAt(row int) int {
	return sort.Search(len(p.sequences), func(i int) bool { return p.sequences[i].first > row }) - 1
}

// storeHeads takes the queries, keys and values of the rows from first on out of a, b and c.
func (p *pass) storeHeads(l *layer, first, rows int) {
	size, dims := p.headSize, p.dims()
	p.eachRow(rows, func(core *kernels.Core, row int) {
		s := &p.sequences[p.sequenceAt(first+row)]
		position := first + row - s.first
		for head := range p.heads {
			padded := func(dst []float32, from grid, n *norm) []float32 {
				clear(dst[size:dims.Key])
				copy(dst, from.row(row)[head*size:][:size])
				p.normalize(core, n, dst, dst[:size])
				return dst[:dims.Key]
			}
			query := padded(p.queries.row(first + row)[head*dims.Key:], p.a, l.queryNorm)
			key, value := padded(p.up.row(row), p.b, l.keyNorm), padded(p.gate.row(row), p.c, l.valueNorm)
			if p.rotate != nil {
				p.rotate(query[:size], position)
				p.rotate(key[:size], position)
			}
			core.StoreKV(s.pagesOf(head)[position/kernels.PagePositions], position%kernels.PagePositions, dims, key, value)
		}
	})
}

// attend replaces the queries with their results. It has a task for each run of a head's queries, and a head's are neighbours.
func (p *pass) attend() {
	last := p.sequences[len(p.sequences)-1]
	tasks := last.firstTask + p.heads*round.Pieces(last.rows, kernels.MaxQueries)
	longest := slices.MaxFunc(p.sequences, func(a, b sequence) int { return a.rows - b.rows }).rows
	step := max(mostAttentionPairs/(kernels.MaxQueries*longest), tasksPerThread*p.threads.Threads())
	for first := 0; first < tasks; first += step {
		p.run(min(step, tasks-first), func(core *kernels.Core, task int) { p.attendRun(core, first+task) })
	}
}

func (p *pass) attendRun(core *kernels.Core, task int) {
	s := &p.sequences[sort.Search(len(p.sequences), func(i int) bool { return p.sequences[i].firstTask > task })-1]
	runs := round.Pieces(s.rows, kernels.MaxQueries)
	head, from := (task-s.firstTask)/runs, (task-s.firstTask)%runs*kernels.MaxQueries
	count, dims := min(kernels.MaxQueries, s.rows-from), p.dims()
	var queries, lengths [kernels.MaxQueries]int32
	for i := range count {
		queries[i], lengths[i] = int32((s.first+from+i)*p.heads+head), int32(s.rows)
	}
	core.Attend(&kernels.Attention{
		Queries: kernels.Rows[float32]{Data: p.queries.data, Stride: dims.Key, Index: queries[:count]},
		Out:     p.queries.data, Lengths: lengths[:count], Pages: s.pagesOf(head), Dims: dims, Scale: p.scoreScale,
	})
}

// attended gives attention's results for the rows from first on, without the heads' padding. It uses b.
func (p *pass) attended(first int) source {
	size, paddedSize := p.headSize, p.dims().Key
	return func(_ *kernels.Core, row int) []float32 {
		dst, results := p.b.row(row), p.queries.row(first+row)
		for head := range p.heads {
			copy(dst[head*size:][:size], results[head*paddedSize:])
		}
		return dst
	}
}
