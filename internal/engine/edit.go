package engine

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/engine/kv"
)

// The methods in this file are for a private sequence that has no call in progress.
//
// KV goes in and out as little-endian rows, in order of layer, position and head.

// ErrBadEdit says that an edit was refused, and has changed nothing.
var ErrBadEdit = errors.New("the edit is refused")

// KVShape returns the number of layers, of KV heads in each, and of numbers in a key or a value.
func (e *Engine) KVShape() (layers, heads, dim int) {
	layout := e.model.PageLayout()
	return len(layout), layout[0].Heads, layout[0].Dim
}

// privateLimit is how many pages private sequences may hold together. The rest is kept for plain jobs.
func (e *Engine) privateLimit() int { return e.pool.Limit - e.pool.Limit/4 }

// Pin is MakePrivate for a sequence that will be held for long. It fails with ErrNoRoom if private
// sequences would hold more than their share of memory. After an error, release the sequence.
func (s *Sequence) Pin(ctx context.Context) error {
	if err := s.MakePrivate(ctx); err != nil {
		return err
	}
	return s.editing(ctx, func() error {
		if len(s.pages)+s.engine.privatePages(s) > s.engine.privateLimit() {
			s.isPrivate = false // at once, or it would keep out one that fits
			return ErrNoRoom
		}
		return nil
	})
}

// editing acts under the engine's lock. Long work takes it many times, so that the loop goes on.
func (s *Sequence) editing(ctx context.Context, act func() error) error {
	err := errors.New("the sequence is not private, or is busy")
	if ended := s.when(ctx, func() bool { return true }, func() {
		if s.isPrivate && s.call == nil {
			err = act()
		}
	}); ended != nil {
		return ended
	}
	return err
}

// Rewind drops all but the first positions, which must have been computed.
func (s *Sequence) Rewind(positions int) error {
	return s.editing(context.Background(), func() error {
		if positions < 1 || positions > s.computed {
			return fmt.Errorf("cannot go back to %d positions from %d", positions, s.computed)
		}
		s.truncate(positions)
		return nil
	})
}

func (s *Sequence) truncate(positions int) {
	e, pages := s.engine, kv.PagesFor(positions)
	e.model.CopyPositions(s.pages[pages-1], s.pages[pages-1], positions-(pages-1)*kv.PagePositions)
	e.pool.Release(s.pages[pages:])
	s.pages, s.tokens, s.computed = s.pages[:pages], s.tokens[:positions], positions
	e.wake()
}

// Revisit hands use the logits after the last token, by computing that token again. Its KV stays as it was.
func (s *Sequence) Revisit(ctx context.Context, use func(logits []float32)) (Usage, error) {
	saved := make([]byte, s.engine.pool.PageBytes)
	var token int32
	var last int
	err := s.editing(ctx, func() error {
		last = len(s.tokens) - 1
		s.pages[last/kv.PagePositions].Read(saved, 0)
		token, s.tokens, s.computed = s.tokens[last], s.tokens[:last], last
		return nil
	})
	if err != nil {
		return Usage{}, err
	}
	usage, err := s.Score(ctx, []int32{token}, 0, func(_ int, logits []float32) { use(logits) })
	return usage, errors.Join(err, s.editing(context.WithoutCancel(ctx), func() error {
		s.pages[last/kv.PagePositions].Write(0, saved)
		s.tokens, s.computed = append(s.tokens[:last], token), last+1
		return nil
	}))
}

// WriteKV writes the rows of all positions.
func (s *Sequence) WriteKV(ctx context.Context, w io.Writer) error {
	positions, buffered := s.Len(), bufio.NewWriterSize(w, handoffPieceBytes)
	for _, layer := range s.engine.model.PageLayout() {
		rows := newPageRows(s, layer)
		for position := range positions {
			err := rows.load(ctx, position)
			if err == nil {
				err = binary.Write(buffered, binary.LittleEndian, rows.at(position))
			}
			if err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}

func checkPositions(positions []int32, length int) error {
	if len(positions) < 1 || len(positions) > length {
		return fmt.Errorf("%w: it keeps %d positions, and must keep from 1 to %d", ErrBadEdit, len(positions), length)
	}
	for _, position := range positions {
		if position < 0 || int(position) >= length {
			return fmt.Errorf("%w: it names position %d, and the last is %d", ErrBadEdit, position, length-1)
		}
	}
	return nil
}

// Keep drops all positions but some, given in rising order, and rotates their keys to where they land.
// It needs no memory, and once it has begun nothing but Release stops it.
func (s *Sequence) Keep(positions []int32) error {
	if err := checkPositions(positions, s.Len()); err != nil {
		return err
	}
	for i := 1; i < len(positions); i++ {
		if positions[i] <= positions[i-1] {
			return fmt.Errorf("%w: the positions must rise, and %d follows %d", ErrBadEdit, positions[i], positions[i-1])
		}
	}
	ctx, shifter := context.Background(), s.engine.model.NewShifter()
	for _, layer := range s.engine.model.PageLayout() {
		// No position moves forward, so a page is written only after it was last read.
		old := newPageRows(s, layer)
		err := newPageRows(s, layer).fill(ctx, positions, shifter, func(to int, rows []uint16) error {
			err := old.load(ctx, int(positions[to]))
			copy(rows, old.at(int(positions[to])))
			return err
		})
		if err != nil {
			return err
		}
	}
	err := s.editing(ctx, func() error {
		for to, from := range positions {
			s.tokens[to] = s.tokens[from]
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.Rewind(len(positions))
}

// Replace gives the sequence other tokens, with the rows in r. Each key is rotated from its entry in
// positions to where it lands. The rows go to new pages, and nothing changes before r has ended.
func (s *Sequence) Replace(ctx context.Context, tokens, positions []int32, r io.Reader) error {
	if err := checkPositions(positions, s.Len()); err != nil {
		return err
	}
	if len(tokens) != len(positions) {
		return fmt.Errorf("%w: it has %d tokens for %d positions", ErrBadEdit, len(tokens), len(positions))
	}
	draft := s.engine.NewSequence()
	defer draft.Release()
	if err := draft.MakePrivate(ctx); err != nil {
		return err
	}
	err := draft.submit(&call{ctx: ctx, wanted: len(tokens)}, func() error {
		if err := draft.append(tokens...); err != nil {
			return fmt.Errorf("%w: %w", ErrBadEdit, err)
		}
		return nil
	})
	if err == nil {
		err = draft.fill(ctx, positions, bufio.NewReaderSize(r, handoffPieceBytes))
	}
	if err != nil {
		return err
	}
	return s.editing(ctx, func() error {
		s.pages, draft.pages = draft.pages, s.pages
		s.tokens, s.computed = draft.tokens, len(tokens)
		return nil
	})
}

func (s *Sequence) fill(ctx context.Context, positions []int32, r *bufio.Reader) error {
	shifter := s.engine.model.NewShifter()
	for index, layer := range s.engine.model.PageLayout() {
		encoded := make([]byte, layer.Bytes()/kv.PagePositions)
		err := newPageRows(s, layer).fill(ctx, positions, shifter, func(to int, rows []uint16) error {
			if _, err := io.ReadFull(r, encoded); err != nil {
				return fmt.Errorf("%w: its KV is cut short: %w", ErrBadEdit, err)
			}
			if !kv.IsFinite(encoded) {
				return fmt.Errorf("%w: layer %d, token %d has a value that is not finite in half precision", ErrBadEdit, index, to)
			}
			_, err := binary.Decode(encoded, binary.LittleEndian, rows)
			return err
		})
		if err != nil {
			return err
		}
	}
	_, err := r.ReadByte()
	switch {
	case err == nil:
		return fmt.Errorf("%w: it has more KV than its tokens need", ErrBadEdit)
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}
