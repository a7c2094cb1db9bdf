package cpu

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	// attentionTasksPerThread are enough to let the threads finish together.
	attentionTasksPerThread = 4
	// partialBytesPerThread holds what the spans of positions give until they are joined. With 32 threads, that is enough
	// for one row of 16 heads of size 256 at 240,000 positions.
	partialBytesPerThread = 256 << 10
	// leastEvenQueries of a latent head take longer to compute than their keys take to read and transpose.
	leastEvenQueries = 8
)

// attentionJob takes pieces of the queries that share a KV head, with a task for each piece and head. A head's tasks are
// neighbours, so that a thread finds its keys and values in cache again.
//
// A decode step gives too few of those for many threads. Then each span of positions is a task, and a joinJob follows.
type attentionJob struct {
	out, queries *buffer
	heads        device.Heads
	pieces       []span

	// spanTasks has the number of a head's tasks before each piece, and then that of all. It is empty if a task is a whole piece.
	spanTasks []int
	// partials has a slot for each task, with room for so many queries.
	partials     []float32
	pieceQueries int
}

// attentionArguments is a thread's memory for a kernels.Attention.
type attentionArguments struct {
	queries, lengths [kernels.MaxQueries]int32
	sinks            [kernels.MaxQueries]float32
	factors          [kernels.MaxQueries][]float32
	pages            [][]byte
}

func (j *attentionJob) sharing() int { return j.heads.Queries / j.heads.KVs }

// positions returns the first position that a piece's queries see, and the one after the last.
func (j *attentionJob) positions(piece span) (from, to int) {
	if j.heads.Window > 0 {
		from = max(0, piece.Position+piece.from/j.sharing()+1-j.heads.Window)
	}
	return from, piece.Position + round.Pieces(piece.to, j.sharing())
}

// describe returns a piece's work for a head, with only the pages of the positions from from to to.
func (j *attentionJob) describe(t *attentionArguments, piece span, head, from, to int) kernels.Attention {
	h, sharing, count, sinks := &j.heads, j.sharing(), piece.to-piece.from, t.sinks[:0]
	for i := range count {
		row, queryHead := (piece.from+i)/sharing, head*sharing+(piece.from+i)%sharing
		t.queries[i], t.lengths[i] = int32((piece.firstRow+row)*h.Queries+queryHead), int32(piece.Position+row+1)
		if h.HasRowSinks {
			sinks = append(sinks, h.Sinks.(*buffer).row(piece.firstRow + row)[queryHead])
		} else if h.Sinks != nil {
			sinks = append(sinks, h.Sinks.(*buffer).data[queryHead])
		}
		if h.Bias.Extent > 0 {
			rank := h.Bias.Factors.Cols() / h.Queries
			t.factors[i] = h.Bias.Factors.(*buffer).row(piece.firstRow + row)[queryHead*rank:][:rank]
		}
	}
	end := round.Pieces(to, kernels.PagePositions)
	t.pages = slices.Grow(t.pages[:0], end)[:end]
	for index := from / kernels.PagePositions; index < end; index++ {
		t.pages[index] = piece.head(h, index, head)
	}
	a := kernels.Attention{
		Queries: kernels.Rows[float32]{Data: j.queries.data, Stride: h.Dims.Key, Index: t.queries[:count]},
		Out:     j.out.data, Lengths: t.lengths[:count], Window: h.Window, Sinks: sinks,
		Pages: t.pages, Dims: h.Dims, Scale: h.Scale,
	}
	if h.Bias.Extent > 0 {
		a.Bias = kernels.RelativeBias{Extent: h.Bias.Extent, Table: h.Bias.Table.(*buffer).data, Factors: t.factors[:count]}
	}
	return a
}

func (j *attentionJob) headTasks() int {
	if len(j.spanTasks) == 0 {
		return len(j.pieces)
	}
	return j.spanTasks[len(j.pieces)]
}

func (j *attentionJob) slotFloats() int { return j.pieceQueries * j.heads.Dims.PartialFloats() }

// partialsOf returns the slots of a piece's spans.
func (j *attentionJob) partialsOf(piece, head int) []float32 {
	return j.partials[(head*j.headTasks()+j.spanTasks[piece])*j.slotFloats():]
}

func (j *attentionJob) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		head, within := task/j.headTasks(), task%j.headTasks()
		if len(j.spanTasks) > 0 {
			j.attendSpan(t, head, within)
			continue
		}
		first, end := j.positions(j.pieces[within])
		a := j.describe(&t.attention, j.pieces[within], head, first, end)
		t.Attend(&a)
	}
}

func (j *attentionJob) attendSpan(t *thread, head, task int) {
	after, _ := slices.BinarySearch(j.spanTasks, task+1)
	piece, nth := after-1, task-j.spanTasks[after-1]
	first, end := j.positions(j.pieces[piece])
	index := first/kernels.SpanPositions + nth
	// The pages after the span are only prefetched, since this thread's next task is likely to start there.
	first, end = max(first, index*kernels.SpanPositions), min(end, (index+1)*kernels.SpanPositions+kernels.AheadPositions)
	a := j.describe(&t.attention, j.pieces[piece], head, first, end)
	t.AttendSpan(&a, index, j.partialsOf(piece, head)[nth*len(a.Lengths)*a.Dims.PartialFloats():])
}

// joinJob has a task for each query of each piece and head.
type joinJob attentionJob

func (join *joinJob) run(t *thread, from, to int) {
	j := (*attentionJob)(join)
	for task := from; task < to; task++ {
		query, piece, head := task%j.pieceQueries, task/j.pieceQueries%len(j.pieces), task/j.pieceQueries/len(j.pieces)
		if a := j.describe(&t.attention, j.pieces[piece], head, 0, 0); query < len(a.Lengths) {
			t.JoinSpans(&a, query, j.partialsOf(piece, head))
		}
	}
}

// divide cuts the queries into pieces of at most size, and those into spans of positions if that helps and their results fit.
func (j *attentionJob) divide(segments []device.Segment, size, threads int) {
	j.pieces, j.spanTasks, j.pieceQueries = split(j.pieces[:0], segments, j.sharing(), size), j.spanTasks[:0], 0
	for _, piece := range j.pieces {
		j.pieceQueries = max(j.pieceQueries, piece.to-piece.from)
	}
	if threads == 1 || len(j.pieces)*j.heads.KVs >= attentionTasksPerThread*threads {
		return
	}
	tasks := 0
	for _, piece := range j.pieces {
		j.spanTasks = append(j.spanTasks, tasks)
		from, to := j.positions(piece)
		tasks += round.Pieces(to, kernels.SpanPositions) - from/kernels.SpanPositions
	}
	j.spanTasks = append(j.spanTasks, tasks)
	if tasks == len(j.pieces) || tasks*j.heads.KVs*j.slotFloats() > len(j.partials) {
		j.spanTasks = j.spanTasks[:0]
	}
}

// divideEvenly gives each thread as many pieces of the longest segment, if they are large enough to be worth reading the keys for.
func (j *attentionJob) divideEvenly(segments []device.Segment, threads int) {
	queries := j.sharing() * slices.MaxFunc(segments, func(a, b device.Segment) int { return a.Rows - b.Rows }).Rows
	if size := round.Pieces(queries, round.Up(round.Pieces(queries, kernels.MaxQueries), threads)); size >= leastEvenQueries {
		j.divide(segments, size, threads)
	}
}

func (d *Device) Attend(dst, queries device.Buffer, segments []device.Segment, heads device.Heads) {
	if heads.Sparsity.Ratio > 0 {
		d.attendSparsely(dst, queries, segments, heads)
	} else {
		d.attend(dst, queries, segments, heads)
	}
}

func (d *Device) attend(dst, queries device.Buffer, segments []device.Segment, heads device.Heads) {
	j, threads := &d.attention, len(d.threads)
	j.out, j.queries, j.heads = d.written(dst), queries.(*buffer), heads
	j.divide(segments, kernels.MaxQueries, threads)
	// Many heads on one KV head give a few large pieces, which must come out even.
	if heads.Dims.IsLatent && j.headTasks() < attentionTasksPerThread*threads {
		j.divideEvenly(segments, threads)
	}
	// If there are still idle threads, several read the same keys and values, for fewer queries each.
	for j.headTasks()*heads.KVs < threads && j.pieceQueries > 1 {
		j.divide(segments, round.Pieces(j.pieceQueries, 2), threads)
	}
	d.run(j, j.headTasks()*heads.KVs)
	if len(j.spanTasks) > 0 {
		d.run((*joinJob)(j), len(j.pieces)*heads.KVs*j.pieceQueries)
	}
}
