package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// ringRows is how many of a sequence's rows a ring buffer has room for, beside the sliding window of the first.
// A longer segment is taken in pieces, so the size of a state does not depend on that of a chunk.
const ringRows = 2 * kernels.PagePositions

// ringSlots is device.Heads.Ring.
func (s attentionSpec) ringSlots() int {
	if !s.hasRing {
		return 0
	}
	return round.Pieces(s.window-1+ringRows, kernels.PagePositions)
}

// attendInRing stores and attends for groups of neighbouring rows. A group ends where a segment's next rows
// would overwrite what it still needs, and where a state is to be saved.
func (a *attention) attendInRing(p *Pass, heads device.Heads) {
	firstRow := 0
	for i := range p.onDevice {
		segment := &p.onDevice[i]
		for from, to := 0, 0; from < segment.Rows; from = to {
			to = min(from+ringRows, segment.Rows)
			isSaving := segment.Saved != nil && from < segment.SaveAfter && segment.SaveAfter <= to
			if isSaving {
				to = segment.SaveAfter
			}
			piece := device.Segment{Rows: to - from, Position: segment.Position + from, State: segment.State}
			if len(a.group) == 0 {
				piece.Skip = firstRow + from
			}
			a.group = append(a.group, piece)
			if isSaving || to < segment.Rows {
				a.attendGroup(p.model.device, heads)
			}
			if isSaving {
				p.model.saveRing(segment, heads)
			}
		}
		firstRow += segment.Rows
	}
	a.attendGroup(p.model.device, heads)
}

func (a *attention) attendGroup(d device.Device, heads device.Heads) {
	if len(a.group) > 0 {
		d.StoreKV(a.keys, a.values, a.group, heads)
		d.Attend(a.attended, a.queries, a.group, heads)
		a.group = a.group[:0]
	}
}

// saveRing copies the slots that the sequence has reached.
func (m *Model) saveRing(segment *device.Segment, heads device.Heads) {
	if len(m.staging) != heads.Bytes() {
		m.staging = make([]byte, heads.Bytes())
	}
	for slot := range min(heads.Ring, round.Pieces(segment.Position+segment.SaveAfter, kernels.PagePositions)) {
		state, offset := segment.Locate(heads, slot)
		state.Read(m.staging, offset)
		segment.Saved.Write(offset, m.staging)
	}
}
