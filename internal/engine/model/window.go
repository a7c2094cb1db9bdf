package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// ringRows is how many of a sequence's rows a ring has room for, beside the window of the first. A longer
// chunk is taken in turns, so the size of a state does not depend on that of a chunk.
const ringRows = 2 * kernels.PagePositions

// ringSlots is device.Heads.Ring.
func (m Mixer) ringSlots() int {
	if !m.HasRing {
		return 0
	}
	return round.Pieces(m.Window-1+ringRows, kernels.PagePositions)
}

// attendInTurns stores and attends for a layer that has a ring. A turn ends where a state is to be saved.
func (p *Pass) attendInTurns(s *attentionScratch, heads device.Heads) {
	m, firstRow := p.model, 0
	for i := range p.onDevice {
		segment := &p.onDevice[i]
		for from, to := 0, 0; from < segment.Rows; from = to {
			to = min(from+ringRows, segment.Rows)
			isSaving := segment.Saved != nil && from < segment.SaveAfter && segment.SaveAfter <= to
			if isSaving {
				to = segment.SaveAfter
			}
			p.addToTurn(device.Segment{Rows: to - from, Position: segment.Position + from, State: segment.State}, firstRow+from)
			if isSaving || to < segment.Rows {
				p.takeTurn(s, heads)
			}
			if isSaving {
				m.saveRing(segment, heads)
			}
		}
		firstRow += segment.Rows
	}
	p.takeTurn(s, heads)
}

// addToTurn takes neighbouring rows, of which the first of a turn can be anywhere in the batch.
func (p *Pass) addToTurn(piece device.Segment, firstRow int) {
	if len(p.turn) == 0 {
		piece.Skip = firstRow
	}
	p.turn = append(p.turn, piece)
}

func (p *Pass) takeTurn(s *attentionScratch, heads device.Heads) {
	if len(p.turn) > 0 {
		p.model.device.StoreKV(s.keys, s.values, p.turn, heads)
		p.model.device.Attend(s.attended, s.queries, p.turn, heads)
		p.turn = p.turn[:0]
	}
}

// saveRing copies the slots that the sequence has reached.
func (m *Model) saveRing(segment *device.Segment, heads device.Heads) {
	if len(m.ringSlot) != heads.Bytes() {
		m.ringSlot = make([]byte, heads.Bytes())
	}
	for slot := 0; slot < heads.Ring && slot*kernels.PagePositions < segment.Position+segment.SaveAfter; slot++ {
		state, offset := segment.Locate(heads, slot)
		state.Read(m.ringSlot, offset)
		segment.Saved.Write(offset, m.ringSlot)
	}
}
