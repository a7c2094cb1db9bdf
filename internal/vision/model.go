// Package vision gives a language model its image encoder. It finds that, divides its memory, judges a job's pictures, and makes
// their rows. The stages encode and prefill share it.
package vision

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/picture"
)

const (
	// DefaultMostRows bounds the time that a picture takes, which grows with the square of its rows.
	DefaultMostRows  = 4096
	defaultIdleAfter = time.Minute

	// Work on pictures gets what a photo needs, up to a sixth of the budget. Larger pictures may use a sixteenth.
	photoDivisor, spareDivisor    = 6, 16
	leastWorkBytes, mostWorkBytes = 192 << 20, 1536 << 20
	// The photo is a JPEG of 24 million pixels. A PNG of a 5K screen takes less.
	photoWidth, photoHeight, photoDecodeBytes = 5712, 4284, 128 << 20
	// Prefill holds the rows of two chunks, and of the tiles that reach into them.
	heldChunkRows, heldTiles = 2 * 2048, 2

	// The defaults of transformers' processors, for files that give no limits.
	qwenLeastRows, qwenMostRows, gemmaRows = 64, 16384, model.UsualBidirectionalRows
)

// Options are the user's settings. The zero value has the defaults.
type Options struct {
	MostRows  int           // of one picture
	IdleAfter time.Duration // without pictures, after which the model gives back its memory
	Log       *slog.Logger
}

// Model is an image encoder, which takes memory only while pictures come. It is safe for concurrent use.
type Model struct {
	Processor   picture.Processor
	Fingerprint string
	// RowBytes is the memory for all rows that wait to be computed.
	RowBytes int64
	// Pool and Borrower must be set before the first tile.
	Pool     *encoder.Pool
	Borrower Borrower

	options   Options
	unlimited picture.Processor // the model's own, without Options.MostRows
	file      *gguf.File
	encoder   *encoder.Vision
	busy      chan struct{} // whoever has filled it owns the encoder and the pool
	room      room
	use       use
}

// Open returns the image encoder of a language model, or nil if it has none. totalBytes is the budget of the process. The caller
// must Close it.
func Open(language *gguf.File, totalBytes int64, options Options) (*Model, error) {
	path, err := checkpoint.Projector(language)
	if path == "" {
		return nil, err
	}
	options.MostRows, options.IdleAfter = cmp.Or(options.MostRows, DefaultMostRows), cmp.Or(options.IdleAfter, defaultIdleAfter)
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	m := &Model{options: options, busy: make(chan struct{}, 1)}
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
	m.unlimited = processorOf(m.encoder.Preprocessing)
	if err := m.unlimited.Validate(); err != nil {
		return fmt.Errorf("%s: %w", m.file.Path, err)
	}
	m.Processor = m.unlimited.WithAtMost(m.options.MostRows)
	m.Fingerprint, err = m.file.Fingerprint()
	if err != nil {
		return err
	}
	if m.Processor != m.unlimited { // so that no job mixes workers with different limits
		m.Fingerprint += fmt.Sprintf("-%d", m.options.MostRows)
	}
	return m.divide(totalBytes)
}

// divide sizes the memory for work on pictures. Rows have their own, since prefill holds that while it waits for the encoder.
func (m *Model) divide(totalBytes int64) error {
	photo, err := m.Processor.Layout(photoWidth, photoHeight)
	if err != nil {
		return err
	}
	// A picture of another shape may round to a few more rows.
	photoBytes := m.workBytes(&Picture{Header: picture.Header{DecodeBytes: photoDecodeBytes}, Layout: photo})
	photoBytes += photoBytes / 16
	workBytes := min(max(min(photoBytes, totalBytes/photoDivisor), totalBytes/spareDivisor, leastWorkBytes), mostWorkBytes)
	m.room.limitBytes = workBytes
	m.RowBytes = min(max(m.rowBytes(heldChunkRows+heldTiles*m.Processor.MostTileRows()), workBytes/6), workBytes/3)
	return nil
}

func (m *Model) rowBytes(rows int) int64 { return 4 * int64(rows) * int64(m.encoder.Dimensions()) }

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
		workBytes, side := m.room.limitBytes, m.Processor.RowSide
		scratchBytes := min(m.encoder.ScratchBytes(m.Processor.MostTileRows()*side*side), workBytes*3/4) // which is off the heap
		memory = planner.Process{HeapBytes: workBytes - scratchBytes, TotalBytes: workBytes + m.encoder.WeightBytes()}
	}
	if holdsRows {
		memory.HeapBytes += m.RowBytes
		memory.TotalBytes += m.RowBytes
	}
	return memory
}

// Close unloads the encoder, and closes its file. m may be nil.
func (m *Model) Close() error {
	if m == nil {
		return nil
	}
	defer m.file.Close()
	return m.Unload()
}
