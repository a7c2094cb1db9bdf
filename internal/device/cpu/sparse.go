package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// sparseBytesPerThread lets a group of rows have work for all threads, and still stay in cache.
const sparseBytesPerThread = 1 << 20

func sparseBytes(l device.Limits, threads int) int {
	if l.SparseBytes == 0 {
		return 0
	}
	return max(l.SparseBytes, threads*sparseBytesPerThread)
}

// sparseRow is a row of a batch, with its share of Device.sparse.
type sparseRow struct {
	span
	scratch []byte
}

func (r *sparseRow) row() int      { return r.firstRow + r.from }
func (r *sparseRow) position() int { return r.Position + r.from }

// eachGroup hands over the rows that need some scratch, as many at a time as it has room for.
func (d *Device) eachGroup(segments []device.Segment, bytes func(position int) int, do func(group []sparseRow)) {
	d.sparseSpans = split(d.sparseSpans[:0], segments, 1, 1)
	group, free := d.sparseRows[:0], d.sparse
	for _, s := range d.sparseSpans {
		size := bytes(s.Position + s.from)
		if size > len(free) {
			do(group)
			group, free = group[:0], d.sparse
		}
		if size > 0 {
			group, free = append(group, sparseRow{s, free[:size]}), free[size:]
		}
	}
	if len(group) > 0 {
		do(group)
	}
	d.sparseRows = group
}

// gatherJob copies what each row of a group sees into pages of its own. It has a task for each row, page and head.
type gatherJob struct {
	heads device.Heads
	rows  []sparseRow
	pages int // the most that a row has

	// These describe the rows to attend.
	segments []device.Segment
	gathered []page
	pointers []device.Page
}

func (j *gatherJob) run(_ *thread, from, to int) {
	h := &j.heads
	for task := from; task < to; task++ {
		r, index, head := &j.rows[task/j.pages/h.KVs], task%j.pages, task/j.pages%h.KVs
		first := index * kernels.PagePositions
		end := min(h.Gathered(r.position()), first+kernels.PagePositions)
		if first >= end {
			continue
		}
		dst := r.scratch[index*h.Bytes()+head*h.Dims.Bytes():]
		if h.Sparsity.HasEntries() {
			j.gatherEntries(dst, r, j.gatherWindow(dst, r, first, end), end)
		} else {
			j.gatherBlocks(dst, r, head, first, end)
		}
		kernels.ClearKV(dst, end-first, h.Dims)
	}
}

// block returns a row's nth chosen block. The unfinished one follows those.
func (j *gatherJob) block(r *sparseRow, nth int) int {
	s := &j.heads.Sparsity
	switch chosen, isAll := s.Chosen(r.position()); {
	case isAll:
		return nth
	case nth == chosen:
		return (r.position() + 1) / s.Ratio
	}
	return int(s.Choice.(*buffer).row(s.ChoiceRow + r.row())[nth])
}

// gatherBlocks fills the slots from from to to, which are counted over all of a row's pages and lie in dst.
func (j *gatherJob) gatherBlocks(dst []byte, r *sparseRow, head, from, to int) {
	const page = kernels.PagePositions
	h, ratio := &j.heads, j.heads.Sparsity.Ratio
	for slot := from; slot < to; slot += ratio {
		position := j.block(r, slot/ratio) * ratio
		kernels.CopySlots(dst, slot%page, r.head(h, position/page, head), position%page, ratio, h.Dims)
	}
}

// gatherWindow fills those of the slots that belong to the window, and returns the next. A position's slot is its remainder by the
// window's size, so that whole tiles can be copied.
func (j *gatherJob) gatherWindow(dst []byte, r *sparseRow, slot, to int) int {
	const page = kernels.PagePositions
	h, last := &j.heads, r.position()
	for to = min(to, h.Window, last+1); slot < to; {
		position := last - (last-slot)%h.Window
		count := min(to-slot, last+1-position, page-position%page)
		kernels.CopySlots(dst, slot%page, r.head(h, position/page, 0), position%page, count, h.Dims)
		slot += count
	}
	return slot
}

func (j *gatherJob) gatherEntries(dst []byte, r *sparseRow, slot, to int) {
	entries, window := j.heads.Sparsity.Entries, min(j.heads.Window, r.position()+1)
	for slot < to {
		entry, count := j.block(r, slot-window), 1 // of neighbours in one page
		for slot+count < to && (entry+count)%entries.PerPage() != 0 && j.block(r, slot+count-window) == entry+count {
			count++
		}
		kernels.CopyEntries(dst, slot%kernels.PagePositions, r.entries(entries, entry), entry, count, entries.EntryDims)
		slot += count
	}
}

// describe makes each row a segment of its own, at the end of its gathered pages.
func (j *gatherJob) describe(rows []sparseRow) {
	j.rows, j.pages, j.segments, j.gathered, j.pointers = rows, 0, j.segments[:0], j.gathered[:0], j.pointers[:0]
	for _, r := range rows {
		for offset := 0; offset < len(r.scratch); offset += j.heads.Bytes() {
			j.gathered = append(j.gathered, page{data: r.scratch[offset:], positions: kernels.PagePositions})
		}
	}
	for i := range j.gathered {
		j.pointers = append(j.pointers, &j.gathered[i])
	}
	pages, nextRow := j.pointers, 0
	for _, r := range rows {
		seen := j.heads.Gathered(r.position())
		count := round.Pieces(seen, kernels.PagePositions)
		j.segments = append(j.segments, device.Segment{Skip: r.row() - nextRow, Rows: 1, Position: seen - 1, Pages: pages[:count]})
		j.pages, pages, nextRow = max(j.pages, count), pages[count:], r.row()+1
	}
}

// attendSparsely gathers what a row sees, so nothing else is read. Rows to which the sparsity makes no difference attend as usual.
func (d *Device) attendSparsely(dst, queries device.Buffer, segments []device.Segment, heads device.Heads) {
	j := &d.gathering
	j.heads, j.segments = heads, heads.AppendUngathered(j.segments[:0], segments)
	if len(j.segments) > 0 {
		d.attend(dst, queries, j.segments, heads)
	}
	gathered := heads
	gathered.Offset, gathered.Window, gathered.Ring = 0, 0, 0
	d.eachGroup(segments, func(position int) int { return heads.GatheredBytes(heads.Gathered(position)) }, func(group []sparseRow) {
		j.describe(group)
		d.run(j, len(group)*j.pages*heads.KVs)
		d.attend(dst, queries, j.segments, gathered)
	})
}
