package engine

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/kernels"
)

// pageRows is one layer of one of a private sequence's pages, off the device. A row is one head's key
// and then its value, in half precision.
type pageRows struct {
	sequence *Sequence
	layer    model.LayerKV
	page     int // that load last read, or -1
	stored   []byte
	rows     []uint16 // of one position
}

func newPageRows(s *Sequence, layer model.LayerKV) *pageRows {
	return &pageRows{s, layer, -1, make([]byte, layer.Bytes()), make([]uint16, layer.Heads*2*layer.Dim)}
}

func (p *pageRows) head(index int) (stored []byte, row []uint16) {
	return p.stored[index*len(p.stored)/p.layer.Heads:], p.rows[index*2*p.layer.Dim:][:2*p.layer.Dim]
}

// load reads the page of a position.
func (p *pageRows) load(ctx context.Context, position int) error {
	if position/kv.PagePositions == p.page {
		return nil
	}
	p.page = position / kv.PagePositions
	return p.sequence.editing(ctx, func() error {
		p.sequence.pages[p.page].Read(p.stored, p.layer.Offset)
		return nil
	})
}

// at returns the rows of a loaded position. They are valid until the next call.
func (p *pageRows) at(position int) []uint16 {
	for head := range p.layer.Heads {
		stored, row := p.head(head)
		kernels.ReadSlot(row, stored, position%kv.PagePositions)
	}
	return p.rows
}

// fill writes the layer from its start. next gives the rows of each position, and their keys are rotated
// to there from its entry in origins.
func (p *pageRows) fill(ctx context.Context, origins []int32, shifter *model.Shifter, next func(position int, rows []uint16) error) error {
	s, position := p.sequence, 0
	for pageOrigins := range slices.Chunk(origins, kv.PagePositions) {
		page := position / kv.PagePositions
		clear(p.stored)
		for slot, origin := range pageOrigins {
			if err := next(position, p.rows); err != nil {
				return err
			}
			for head := range p.layer.Heads {
				stored, row := p.head(head)
				shifter.Shift(row, position-int(origin))
				kernels.WriteSlot(stored, slot, row)
			}
			position++
		}
		err := s.editing(ctx, func() error {
			if page >= len(s.pages) {
				return ErrNoRoom
			}
			s.pages[page].Write(p.layer.Offset, p.stored)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
