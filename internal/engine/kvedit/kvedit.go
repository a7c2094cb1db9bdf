// Package kvedit reads, moves and replaces the rows of a sequence's KV, and rotates keys to their new positions.
//
// A row is one head's key and then its value, in half precision, whatever type the pages hold. Rows go in and out
// little-endian, in order of layer, position and head.
package kvedit

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/kernels"
)

// ErrRefused says that an edit was refused, and has changed nothing.
var ErrRefused = errors.New("the edit is refused")

const bufferBytes = 128 << 10

type Editor struct {
	Model *model.Model
	// WithPage calls use with a page, at a time when nothing else uses it.
	WithPage func(index int, use func(device.Page)) error
}

func CheckPositions(positions []int32, length int) error {
	if len(positions) < 1 || len(positions) > length {
		return fmt.Errorf("%w: it keeps %d positions, and must keep from 1 to %d", ErrRefused, len(positions), length)
	}
	for _, position := range positions {
		if position < 0 || int(position) >= length {
			return fmt.Errorf("%w: it names position %d, and the last is %d", ErrRefused, position, length-1)
		}
	}
	return nil
}

func (e Editor) WriteRows(w io.Writer, positions int) error {
	buffered := bufio.NewWriterSize(w, bufferBytes)
	for _, layer := range e.Model.PageLayout() {
		buffer := e.newBuffer(layer)
		for position := range positions {
			rows, err := buffer.read(position)
			if err == nil {
				err = binary.Write(buffered, binary.LittleEndian, rows)
			}
			if err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}

// Compact moves the rows of some positions, given in rising order, to the start.
func (e Editor) Compact(positions []int32) error {
	for i := 1; i < len(positions); i++ {
		if positions[i] <= positions[i-1] {
			return fmt.Errorf("%w: the positions must rise, and %d follows %d", ErrRefused, positions[i], positions[i-1])
		}
	}
	shifter := e.Model.NewShifter()
	for _, layer := range e.Model.PageLayout() {
		// No position moves forward, so a page is written only after it was last read.
		old := e.newBuffer(layer)
		err := e.newBuffer(layer).fill(positions, shifter, func(to int, rows []uint16) error {
			kept, err := old.read(int(positions[to]))
			copy(rows, kept)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ReadRows fills the pages with all the rows in r, which were computed at the given positions.
func (e Editor) ReadRows(r io.Reader, positions []int32) error {
	buffered, shifter := bufio.NewReaderSize(r, bufferBytes), e.Model.NewShifter()
	for index, layer := range e.Model.PageLayout() {
		buffer := e.newBuffer(layer)
		encoded := make([]byte, binary.Size(buffer.rows))
		err := buffer.fill(positions, shifter, func(to int, rows []uint16) error {
			if _, err := io.ReadFull(buffered, encoded); err != nil {
				return fmt.Errorf("%w: its KV is cut short: %w", ErrRefused, err)
			}
			if !kv.IsFinite(encoded) {
				return fmt.Errorf("%w: layer %d, token %d has a value that is not finite in half precision", ErrRefused,
					index, to)
			}
			_, err := binary.Decode(encoded, binary.LittleEndian, rows)
			return err
		})
		if err != nil {
			return err
		}
	}
	_, err := buffered.ReadByte()
	switch {
	case err == nil:
		return fmt.Errorf("%w: it has more KV than its tokens need", ErrRefused)
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}

// pageBuffer holds one layer of one page, off the device.
type pageBuffer struct {
	editor Editor
	layer  model.LayerKV
	page   int // that was read last, or -1
	stored []byte
	rows   []uint16 // of one position
}

func (e Editor) newBuffer(layer model.LayerKV) *pageBuffer {
	return &pageBuffer{e, layer, -1, make([]byte, layer.Bytes()), make([]uint16, layer.Heads*2*layer.Dim)}
}

func (b *pageBuffer) head(index int) (stored []byte, row []uint16) {
	return b.stored[index*(b.layer.Bytes()/b.layer.Heads):], b.rows[index*2*b.layer.Dim:][:2*b.layer.Dim]
}

// read returns the rows of a position. They are valid until the next call.
func (b *pageBuffer) read(position int) (rows []uint16, err error) {
	if position/kv.PagePositions != b.page {
		b.page = position / kv.PagePositions
		err = b.editor.WithPage(b.page, func(page device.Page) { page.Read(b.stored, b.layer.Offset) })
	}
	for head := range b.layer.Heads {
		stored, row := b.head(head)
		kernels.ReadSlot(row, stored, position%kv.PagePositions, b.layer.Type)
	}
	return b.rows, err
}

// fill writes the layer from its start. next gives the rows of each position, and their keys are rotated
// to there from its entry in origins.
func (b *pageBuffer) fill(origins []int32, shifter *model.Shifter, next func(position int, rows []uint16) error) error {
	position := 0
	for pageOrigins := range slices.Chunk(origins, kv.PagePositions) {
		index := position / kv.PagePositions
		clear(b.stored)
		for slot, origin := range pageOrigins {
			if err := next(position, b.rows); err != nil {
				return err
			}
			for head := range b.layer.Heads {
				stored, row := b.head(head)
				shifter.Shift(row, position-int(origin))
				kernels.WriteSlot(stored, slot, b.layer.Type, row)
			}
			position++
		}
		if err := b.editor.WithPage(index, func(page device.Page) { page.Write(b.layer.Offset, b.stored) }); err != nil {
			return err
		}
	}
	return nil
}
