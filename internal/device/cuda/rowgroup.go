//go:build cuda

package cuda

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// leastSparseBytes holds 16 rows that each see 2,048 latents of 512, which gives attention some 500 blocks of threads at a time.
const leastSparseBytes = 32 << 20

func sparseBytes(l device.Limits) int {
	if l.SparseBytes == 0 {
		return 0
	}
	return max(l.SparseBytes, leastSparseBytes)
}

// rowGroup is rows that share scratch.sparse, and the pages of their sequences.
type rowGroup struct {
	rows      []sparseRow
	pages     []uint64
	mostCount int // of the rows

	free      driver.Memory
	last      *device.Segment // whose pages were listed last
	firstPage int             // of those
}

func (g *rowGroup) reset(scratch driver.Memory) {
	*g = rowGroup{rows: g.rows[:0], pages: g.pages[:0], free: scratch}
}

func usedPages(s *device.Segment) []device.Page {
	return s.Pages[:round.Pieces(s.Position+s.Rows, kernels.PagePositions)]
}

func (g *rowGroup) hasRoom(s *device.Segment, bytes int) bool {
	return bytes <= g.free.Len() && (s == g.last || len(g.pages)+len(usedPages(s)) <= tablePages)
}

func (g *rowGroup) add(s *device.Segment, row, position, count, bytes int) {
	if s != g.last {
		g.last, g.firstPage = s, len(g.pages)
		for _, p := range usedPages(s) {
			g.pages = append(g.pages, p.(*page).memory.Address())
		}
	}
	r := sparseRow{
		scratch: cut(&g.free, bytes).Address(), firstPage: int32(g.firstPage), row: int32(row), position: int32(position), count: int32(count),
	}
	if s.State != nil {
		r.state = s.State.(*page).memory.Address()
	}
	g.rows, g.mostCount = append(g.rows, r), max(g.mostCount, count)
}

// end returns the row of the batch after the group's last.
func (g *rowGroup) end() int { return int(g.rows[len(g.rows)-1].row) + 1 }

func (d *Device) uploadGroup(g *rowGroup) groupArg {
	return groupArg{upload(d, g.rows), upload(d, g.pages)}
}

// eachGroup hands over the rows whose count is not 0, as many at a time as there is room for. bytes is what a count needs of the scratch.
func (d *Device) eachGroup(segments []device.Segment, count func(position int) int, bytes func(count int) int, do func(*rowGroup)) {
	g, firstRow := &d.group, 0
	g.reset(d.scratch.sparse)
	for i := range segments {
		s := &segments[i]
		firstRow += s.Skip
		for nth := range s.Rows {
			n := count(s.Position + nth)
			if n == 0 {
				continue
			}
			if len(g.rows) > 0 && !g.hasRoom(s, bytes(n)) {
				do(g)
				g.reset(d.scratch.sparse)
			}
			if !g.hasRoom(s, bytes(n)) {
				d.context.Fail(fmt.Errorf("sparse attention at position %d is too long for a GPU's scratch memory", s.Position+nth))
				return
			}
			g.add(s, firstRow+nth, s.Position+nth, n, bytes(n))
		}
		firstRow += s.Rows
	}
	if len(g.rows) > 0 {
		do(g)
	}
}
