// Package store reads experts from disk into memory, in the kernels' layout:
// from the model file, or from a pack that holds them in that layout already.
//
// Layers are numbered among those that have experts.
package store

import (
	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	// blockBytes is the alignment of address, offset and length that direct reads need.
	// Each such block has a checksum of its own.
	blockBytes = checksum.BlockBytes
	// matrixAlignBytes starts each matrix on a cache line.
	matrixAlignBytes = 64
	// pieceBytes bounds one read. Disks need about this much to reach their speed,
	// and a larger expert still arrives soonest as several reads at once.
	pieceBytes = 1 << 20
)

// Matrix locates one matrix of all the experts of a layer in the model file.
type Matrix struct {
	Offset     int64 // of expert 0
	Stride     int64 // from one expert to the next; 0 means Bytes
	Bytes      int
	Format     *kernels.Format
	Rows, Cols int
}

// Span is a range of bytes in a slot.
type Span struct{ Start, End int }

// Layer tells how one expert of a layer lies in a slot of memory.
type Layer struct {
	Spans     []Span // by matrix
	SlotBytes int    // a multiple of the block size
	FileBytes int64  // in the model file
	pieces    []piece
}

// piece is a run of whole tiles, which is read and repacked on its own.
type piece struct {
	Matrix
	firstRow, rows int
	slot           Span
}

func (p piece) rowBytes() int { return p.Bytes / p.Rows }

type Layout struct {
	Experts int // in each layer
	Layers  []Layer
}

// NewLayout lays out the experts of the layers that have matrices.
func NewLayout(experts int, layers [][]Matrix) Layout {
	layout := Layout{Experts: experts}
	for _, matrices := range layers {
		if len(matrices) > 0 {
			layout.Layers = append(layout.Layers, newLayer(matrices))
		}
	}
	return layout
}

func newLayer(matrices []Matrix) Layer {
	var l Layer
	start := 0
	for _, m := range matrices {
		at := func(row int) int { return start + m.Format.PackedBytes(row, m.Cols) }
		step := round.Up(round.Pieces(m.Rows, round.Pieces(m.Bytes, pieceBytes)), kernels.TileRows)
		for row := 0; row < m.Rows; row += step {
			end := min(row+step, m.Rows)
			l.pieces = append(l.pieces, piece{m, row, end - row, Span{at(row), at(end)}})
		}
		l.Spans = append(l.Spans, Span{start, at(m.Rows)})
		l.FileBytes += int64(m.Bytes)
		start = round.Up(at(m.Rows), matrixAlignBytes)
	}
	l.SlotBytes = round.Up(start, blockBytes)
	return l
}

// Keys is the number of experts in all layers.
func (l Layout) Keys() int { return l.Experts * len(l.Layers) }

// ReadersBytes is the most memory that so many [Readers] hold.
func (l Layout) ReadersBytes(count int) int {
	return round.Up(count*l.bufferBytes(), memory.HugePageBytes)
}

func (l Layout) bufferBytes() int {
	largest := 0
	for _, layer := range l.Layers {
		for _, p := range layer.pieces {
			largest = max(largest, p.rows*p.rowBytes())
		}
	}
	return SpanBufferBytes(largest)
}
