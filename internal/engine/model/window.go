package model

import (
	"cmp"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// ringRows is how many of a sequence's rows a ring buffer has room for, beside the sliding window of the first.
// A longer segment is taken in pieces, so the size of a state does not depend on that of a chunk.
const ringRows = 2 * kernels.PagePositions

// ringSlots is device.Heads.Ring.
func (h *kvHeadsSpec) ringSlots() int {
	if !h.hasRing {
		return 0
	}
	return round.Pieces(h.window-1+ringRows, kernels.PagePositions)
}

// unrolledBytes is what a layer with a ring buffer keeps in a wide page. It is 0 for any other.
func (l *placedMemory) unrolledBytes() int {
	if a, ok := l.memory.(*attention); ok && a.hasRing {
		return a.headsBytes()
	}
	return 0
}

// inWidePage returns where the layer's bytes lie. A wide page starts with an ordinary one.
func (l *placedMemory) inWidePage() (offset, size int) {
	if size := l.unrolledBytes(); size > 0 {
		return l.at.unrolled, size
	}
	return l.inPage()
}

// rowGroup is segments, or pieces of them, that attend together.
type rowGroup struct {
	segments []device.Segment
	end      int // the row after the last one's
}

func (g *rowGroup) add(segment device.Segment, firstRow int) {
	segment.Skip = firstRow - g.end
	g.segments, g.end = append(g.segments, segment), firstRow+segment.Rows
}

// attendInWindows takes the segments with wide pages, and then those with ring buffers.
func (a *attending) attendInWindows(p *Pass, heads device.Heads, at offsets) {
	firstRow := 0
	for _, segment := range p.onDevice {
		if segment.State == nil && segment.Rows > 0 {
			a.group.add(segment, firstRow)
		}
		firstRow += segment.Rows
	}
	wide := heads
	wide.Offset, wide.Ring = at.unrolled, 0
	a.attendGroup(p.model.device, wide)
	a.attendInRing(p, heads)
}

// attendInRing stores and attends for groups of neighbouring rows. A group ends where a segment's next rows
// would overwrite what it still needs, where a state is to be saved, and before a bidirectional span.
func (a *attending) attendInRing(p *Pass, heads device.Heads) {
	firstRow := 0
	for i := range p.onDevice {
		segment := &p.onDevice[i]
		for from := 0; from < segment.Rows && segment.State != nil; {
			to, isSpan := p.nextRun(i, from)
			if isSpan {
				a.attendGroup(p.model.device, heads)
				rows := rowsOf(segment, from, to)
				rows.Skip = firstRow + from
				p.mixerErr = cmp.Or(p.mixerErr, a.attendToSpan(p.model, rows, heads))
			}
			a.addRun(p.model, segment, run{firstRow, from, to, isSpan}, heads)
			from = to
		}
		firstRow += segment.Rows
	}
	a.attendGroup(p.model.device, heads)
}

// run is some rows of a segment.
type run struct {
	firstRow    int // the segment's, in the batch
	from, to    int
	hasAttended bool // so its keys and values need only be stored
}

func (a *attending) addRun(m *Model, segment *device.Segment, r run, heads device.Heads) {
	for from, to := r.from, 0; from < r.to; from = to {
		to = min(from+ringRows, r.to)
		isSaving := segment.Saved != nil && from < segment.SaveAfter && segment.SaveAfter <= to
		if isSaving {
			to = segment.SaveAfter
		}
		rows := rowsOf(segment, from, to)
		if r.hasAttended {
			rows.Skip = r.firstRow + from
			m.device.StoreKV(a.keys, a.values, []device.Segment{rows}, heads)
		} else {
			a.group.add(rows, r.firstRow+from)
		}
		if isSaving || to < segment.Rows {
			a.attendGroup(m.device, heads)
		}
		if isSaving {
			m.saveRing(segment, heads)
		}
	}
}

func (a *attending) attendGroup(d device.Device, heads device.Heads) {
	if segments := a.group.segments; len(segments) > 0 {
		d.StoreKV(a.keys, a.values, segments, heads)
		d.Attend(a.attended, a.queries, segments, heads)
		a.group = rowGroup{segments: segments[:0]}
	}
}

// saveRing copies the slots that the sequence has reached.
func (m *Model) saveRing(segment *device.Segment, heads device.Heads) {
	for slot := range min(heads.Ring, round.Pieces(segment.Position+segment.SaveAfter, kernels.PagePositions)) {
		state, offset := segment.Locate(heads, slot)
		m.copySlot(segment.Saved, offset, state, offset, heads)
	}
}

func (m *Model) copySlot(dst device.Page, to int, src device.Page, from int, heads device.Heads) {
	if len(m.staging) != heads.Bytes() {
		m.staging = make([]byte, heads.Bytes())
	}
	src.Read(m.staging, from)
	dst.Write(to, m.staging)
}
