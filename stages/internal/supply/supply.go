// Package supply carries the rows of pictures from encode to prefill. Prefill asks for each tile when its engine is about to compute
// that. So a tile whose KV is in the prefix cache is never encoded, and rows never pile up.
package supply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/internal/picture"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/transfer"
)

// pieceValues are converted to bytes, or from them, at once.
const pieceValues = 8 << 10

// Encoder is what the rows depend on beside the picture. It is the Meta of encode's only chunk.
type Encoder struct {
	// Identity names the weights.
	Identity  string            `json:"identity"`
	Processor picture.Processor `json:"processor"`
}

// Tile names one of a job's tiles. Pictures count in the order of the messages.
type Tile struct{ Picture, Index int }

// In a streamed hand-off, a tile is asked for by a number, and none ends the hand-off.
const none, indexBits = 0, 16

func (t Tile) number() uint32 { return uint32(t.Picture<<indexBits|t.Index) + 1 }

func tileOf(number uint32) Tile {
	return Tile{int((number - 1) >> indexBits), int((number - 1) & (1<<indexBits - 1))}
}

// line is the hand-off within a worker. Closing asked ends it.
type line struct {
	asked chan Tile
	rows  chan []float32
}

// Serve answers the next stage with the rows that encode makes, until that wants no more.
func Serve(ctx context.Context, task *stages.Task, encoder Encoder, encode func(Tile) ([]float32, error)) error {
	meta, err := json.Marshal(encoder)
	if err != nil {
		return err
	}
	if err := task.Send(ctx, stages.Chunk{Meta: meta}); err != nil {
		return err
	}
	if !task.NextIsLocal() {
		return task.Stream(ctx, func(w io.Writer) error { return serveStream(task, w.(*transfer.Writer), encode) })
	}
	l := &line{make(chan Tile, 1), make(chan []float32, 1)} // one tile is asked for at a time, so no send blocks
	if err := task.Pass(ctx, l, 0, func() {}); err != nil {
		return err
	}
	for {
		since := time.Now()
		select {
		case <-ctx.Done():
			task.CountWait(since)
			return context.Cause(ctx)
		case tile, isAsked := <-l.asked:
			task.CountWait(since)
			if !isAsked {
				return nil
			}
			rows, err := encode(tile)
			if err != nil {
				return err
			}
			l.rows <- rows
		}
	}
}

func serveStream(task *stages.Task, w *transfer.Writer, encode func(Tile) ([]float32, error)) error {
	var piece []byte
	for {
		since := time.Now()
		number, err := w.Ask()
		task.CountWait(since)
		if err != nil || number == none {
			return err
		}
		rows, err := encode(tileOf(number))
		if err != nil {
			return err
		}
		for values := range slices.Chunk(rows, pieceValues) {
			piece = floats.Append(piece[:0], values)
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
	}
}

// Source is prefill's end. It is for one goroutine at a time.
type Source struct {
	Encoder
	handoff *stages.Handoff
	line    *line // nil for a streamed hand-off
}

// Accept waits for the previous stage's offer.
func Accept(ctx context.Context, task *stages.Task) (*Source, error) {
	var s Source
	chunk, err := task.Recv(ctx)
	if err == nil {
		s.handoff, err = task.Handoff(ctx)
	}
	if errors.Is(err, io.EOF) || err == nil && json.Unmarshal(chunk.Meta, &s.Encoder) != nil {
		return nil, errors.New("the job has images, and its input did not come from encode")
	}
	if err != nil {
		return nil, err
	}
	s.line, _ = s.handoff.Value().(*line)
	return &s, nil
}

// Rows asks for a tile, whose rows have so many values in all. ctx must be the task's: after an error the source is of no more use.
func (s *Source) Rows(ctx context.Context, tile Tile, values int) ([]float32, error) {
	if s.line == nil {
		return s.read(tile, values)
	}
	s.line.asked <- tile
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case rows := <-s.line.rows:
		s.handoff.Count(4 * int64(len(rows)))
		return rows, nil
	}
}

func (s *Source) read(tile Tile, values int) ([]float32, error) {
	s.handoff.Answer(tile.number())
	rows, buffer := make([]float32, values), make([]byte, 4*min(values, pieceValues))
	for part := range slices.Chunk(rows, pieceValues) {
		if _, err := io.ReadFull(s.handoff, buffer[:4*len(part)]); err != nil {
			return nil, fmt.Errorf("cannot read the rows of image %d: %w", tile.Picture+1, err)
		}
		floats.Read(part, buffer)
	}
	return rows, nil
}

// Finish tells encode that no more tiles are wanted.
func (s *Source) Finish() error {
	if s.line != nil {
		close(s.line.asked)
		return nil
	}
	s.handoff.Answer(none)
	switch extra, err := io.CopyN(io.Discard, s.handoff, 1); {
	case extra > 0:
		return errors.New("encode sent more rows than were asked for")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}
