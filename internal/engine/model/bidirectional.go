package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// In Gemma 4's sliding windows, a row of a span also sees the later rows of that span. So a segment may begin inside a span, but must
// not end in one.
//
// A device only attends causally, but a query that is said to stand at the span's last position sees all of it. A sequence's ring
// buffer is too small for a window and a span, so both go into a larger one, which lasts for one layer.

// MaxBidirectionalRows is the most rows in a span that is seen whole. It is the largest setting of Gemma 4's processor.
const MaxBidirectionalRows = 1120

// UsualBidirectionalRows is the default of that setting.
const UsualBidirectionalRows = 280

// spanRingSlots is the size of a ring buffer for a window and so many rows, wherever in a page they start.
func spanRingSlots(window, rows int) int { return round.Pieces(window+rows, kernels.PagePositions) + 1 }

// spanRingBytes is the most that attendToSpan takes in batches of so many rows.
func (m *Model) spanRingBytes(rows int) (most int) {
	for _, l := range m.placed {
		if a, ok := l.memory.(*attention); ok && a.hasRing && m.IsBidirectional {
			most = max(most, spanRingSlots(a.window, min(rows, MaxBidirectionalRows))*a.headsBytes())
		}
	}
	return most
}

// nextRun returns where the run of a segment's rows that starts at from ends, and whether it is a bidirectional span. Both count rows.
func (p *Pass) nextRun(segment, from int) (to int, isSpan bool) {
	s := &p.onDevice[segment]
	for _, span := range p.segments[segment].Spans {
		switch {
		case !p.model.IsBidirectional || !span.Overlaps(s.Position+from, s.Position+s.Rows):
		case span.Start > s.Position+from:
			return span.Start - s.Position, false
		default:
			return min(span.End()-s.Position, s.Rows), true
		}
	}
	return s.Rows, false
}

// attendToSpan fills attended for rows that end with their span. Their ring buffer has all earlier positions, and stays as it is.
func (a *attending) attendToSpan(m *Model, rows device.Segment, heads device.Heads) error {
	own, end := rows, rows.Position+rows.Rows
	larger := heads
	larger.Offset, larger.Ring = 0, spanRingSlots(heads.Window, rows.Rows)
	ring, err := m.device.NewPage(larger.Ring * heads.Bytes())
	if err != nil {
		return err
	}
	defer ring.Free()
	rows.State = ring
	firstSeen := func(position int) int { return max(0, position+1-heads.Window) }
	for slot := firstSeen(rows.Position) / kernels.PagePositions; slot*kernels.PagePositions < rows.Position; slot++ {
		_, from := own.Locate(heads, slot)
		_, to := rows.Locate(larger, slot)
		m.copySlot(ring, to, own.State, from, heads)
	}
	m.device.StoreKV(a.keys, a.values, []device.Segment{rows}, larger)
	// A call has one window, so only rows that see the same positions can share one.
	var group rowGroup
	for position := rows.Position; position < end; position++ {
		group.add(device.Segment{Rows: 1, Position: end - 1, Pages: rows.Pages, State: ring}, rows.Skip+position-rows.Position)
		if position == end-1 || firstSeen(position+1) != firstSeen(position) {
			larger.Window = end - firstSeen(position)
			m.device.Attend(a.attended, a.queries, group.segments, larger)
			group = rowGroup{segments: group.segments[:0]}
		}
	}
	return nil
}
