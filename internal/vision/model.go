// Package vision gives a language model its image encoder. It finds that, divides its memory, judges a job's pictures, and makes
// their rows. The stages encode and prefill share it.
package vision

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/picture"
)

const (
	// Work on pictures gets a twelfth of the budget, within these bounds.
	workDivisor                   = 12
	leastWorkBytes, mostWorkBytes = 192 << 20, 1536 << 20

	// The defaults of transformers' processors, for files that give no limits.
	qwenLeastRows, qwenMostRows, gemmaRows = 64, 16384, 280
)

// Model is an image encoder, whose weights are read for the first tile. It is safe for concurrent use.
type Model struct {
	Processor   picture.Processor
	Fingerprint string
	// RowBytes is the memory for all rows that wait to be computed.
	RowBytes int64
	// Pool must be set before the first tile.
	Pool *encoder.Pool

	file                     *gguf.File
	encoder                  *encoder.Vision
	scratchBytes, pixelBytes int64 // for one tile, and for one picture as it is decoded and resized

	// Whoever has filled busy owns the encoder, the pool, and the picture that was rendered last.
	busy     chan struct{}
	last     *Picture
	rendered *picture.Rendered
}

// Open returns the image encoder of a language model, or nil if it has none. totalBytes is the budget of the process. The caller
// must Close it.
func Open(language *gguf.File, totalBytes int64) (*Model, error) {
	path, err := checkpoint.Projector(language)
	if path == "" {
		return nil, err
	}
	m := &Model{busy: make(chan struct{}, 1)}
	if m.file, err = gguf.Open(path); err != nil {
		return nil, err
	}
	if err := m.describe(totalBytes); err != nil {
		m.file.Close()
		return nil, err
	}
	return m, nil
}

func (m *Model) describe(totalBytes int64) (err error) {
	if m.encoder, err = encoder.NewVision(m.file); err != nil {
		return err
	}
	m.Processor = processorOf(m.encoder.Preprocessing)
	if err := m.Processor.Validate(); err != nil {
		return fmt.Errorf("%s: %w", m.file.Path, err)
	}
	p, workBytes := m.Processor, min(max(totalBytes/workDivisor, leastWorkBytes), mostWorkBytes)
	tilePixels := max(p.TileSide*p.TileSide, p.MaxRows*p.RowSide*p.RowSide)
	m.scratchBytes, m.RowBytes = min(m.encoder.ScratchBytes(tilePixels), workBytes/2), workBytes/6
	m.pixelBytes = workBytes - m.scratchBytes - m.RowBytes
	m.Fingerprint, err = m.file.Fingerprint()
	return err
}

func processorOf(given encoder.Preprocessing) picture.Processor {
	p := picture.Processor{RowSide: given.Patch * given.Merge, Mean: given.Mean, Std: given.Std}
	leastRows, mostRows := given.MinPixels/(p.RowSide*p.RowSide), given.MaxPixels/(p.RowSide*p.RowSide)
	switch given.Kind {
	case checkpoint.Idefics3:
		p.Family, p.TileSide, p.LongestSide = picture.Idefics3, given.TileSide, cmp.Or(given.LongestSide, 4*given.TileSide)
	case checkpoint.Qwen3VL:
		p.Family, p.MinRows, p.MaxRows = picture.Qwen, cmp.Or(leastRows, qwenLeastRows), cmp.Or(mostRows, qwenMostRows)
	case checkpoint.Gemma4V:
		p.Family, p.MaxRows = picture.Gemma4, cmp.Or(mostRows, gemmaRows)
	}
	return p
}

// Memory is what a process takes if it encodes pictures, holds their rows, or does both.
func (m *Model) Memory(encodes, holdsRows bool) (memory planner.Process) {
	if encodes {
		memory = planner.Process{HeapBytes: m.pixelBytes, TotalBytes: m.pixelBytes + m.encoder.WeightBytes() + m.scratchBytes}
	}
	if holdsRows {
		memory.HeapBytes += m.RowBytes
		memory.TotalBytes += m.RowBytes
	}
	return memory
}

// LeastChunk is how many rows the language model must be able to compute at once.
func (m *Model) LeastChunk() int {
	if m.Processor.Family == picture.Gemma4 {
		return m.Processor.MaxRows
	}
	return 0
}

// Unload gives back the encoder's memory, until the next tile.
func (m *Model) Unload() error {
	m.busy <- struct{}{}
	defer func() { <-m.busy }()
	m.last, m.rendered = nil, nil
	if m.Pool == nil {
		return nil
	}
	return errors.Join(m.encoder.Unload(), m.Pool.Close())
}

// Close unloads the encoder, and closes its file. m may be nil.
func (m *Model) Close() error {
	if m == nil {
		return nil
	}
	defer m.file.Close()
	return m.Unload()
}
