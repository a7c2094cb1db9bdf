package cpu

import (
	"math"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// entries returns those of the sequence's page that has an entry.
func (s span) entries(e device.Entries, entry int) []byte {
	return s.Pages[e.Page(entry)].(*page).data[e.Offset:]
}

// storeEntriesJob has a task for each span of rows.
type storeEntriesJob struct {
	device.Entries
	src   *buffer
	spans []span
}

func (j *storeEntriesJob) run(t *thread, from, to int) {
	for _, s := range j.spans[from:to] {
		for i := s.from; i < s.to; i++ {
			if position := s.Position + i; (position+1)%j.Ratio == 0 {
				t.StoreEntry(s.entries(j.Entries, position/j.Ratio), position/j.Ratio, j.EntryDims, j.src.row(s.firstRow+i))
			}
		}
	}
}

func (d *Device) StoreEntries(src device.Buffer, segments []device.Segment, entries device.Entries) {
	j := &d.storingEntries
	*j = storeEntriesJob{entries, src.(*buffer), split(j.spans[:0], segments, 1, kernels.PagePositions)}
	d.run(j, len(j.spans))
}

// scoreJob has a task for each row of a group, and each kernels.PagePositions of the blocks that it sees.
type scoreJob struct {
	device.Index
	out    *buffer
	rows   []sparseRow
	pieces int // the most that a row has
}

func (j *scoreJob) blocks(position int) int { return (position + 1) / j.Keys.Ratio }

func (r *sparseRow) scores() []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(&r.scratch[0])), len(r.scratch)/4)
}

func (j *scoreJob) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		r, first := &j.rows[task/j.pieces], task%j.pieces*kernels.PagePositions
		pages := t.attention.pages[:0]
		for entry := first; entry < min(j.blocks(r.position()), first+kernels.PagePositions); entry += j.Keys.PerPage() {
			pages = append(pages, r.entries(j.Keys, entry))
		}
		t.attention.pages = pages
		if len(pages) == 0 {
			continue
		}
		var weights []float32
		if j.Weights != nil {
			weights = j.Weights.(*buffer).row(r.row())
		}
		scores := (*[kernels.PagePositions]float32)(r.scores()[first:])
		t.ScoreEntries(scores, j.Queries.(*buffer).row(r.row()), weights, pages, j.Keys.EntryDims)
	}
}

// chooseJob has a task for each row of a group.
type chooseJob scoreJob

func (choose *chooseJob) run(_ *thread, from, to int) {
	j := (*scoreJob)(choose)
	for i := from; i < to; i++ {
		r := &j.rows[i]
		chooseBest(j.out.row(r.row()), r.scores()[:j.blocks(r.position())])
	}
}

// rank orders scores as integers. That gives a NaN a place too.
func rank(score float32) uint32 {
	bits := math.Float32bits(score)
	return bits ^ (uint32(int32(bits)>>31) | 1<<31)
}

// chooseBest fills chosen with the indexes of the best scores. It finds the rank of the last to be chosen, a byte at a time.
func chooseBest(chosen, scores []float32) {
	var least, known uint32
	ties := len(chosen) // how many to take of those that agree with least in the known bits
	for shift := 24; shift >= 0; shift -= 8 {
		var counts [256]int
		for _, score := range scores {
			if r := rank(score); r&known == least {
				counts[byte(r>>shift)]++
			}
		}
		digit := uint32(len(counts) - 1)
		for ; counts[digit] < ties; digit-- {
			ties -= counts[digit]
		}
		least, known = least|digit<<shift, known|0xff<<shift
	}
	chosen = chosen[:0]
	for i, score := range scores {
		r := rank(score)
		if r == least {
			ties--
		}
		if r > least || r == least && ties >= 0 {
			chosen = append(chosen, float32(i))
		}
	}
}

func (d *Device) Choose(dst device.Buffer, segments []device.Segment, index device.Index) {
	j := &d.scoring
	*j = scoreJob{Index: index, out: d.written(dst)}
	bytes := func(position int) int {
		if j.blocks(position) <= dst.Cols() {
			return 0
		}
		return device.ScoreBytes(j.blocks(position))
	}
	d.eachGroup(segments, bytes, func(group []sparseRow) {
		j.rows, j.pieces = group, 0
		for i := range group {
			j.pieces = max(j.pieces, round.Pieces(j.blocks(group[i].position()), kernels.PagePositions))
		}
		d.run(j, len(group)*j.pieces)
		d.run((*chooseJob)(j), len(group))
	})
}
