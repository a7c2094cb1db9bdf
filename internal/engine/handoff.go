package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/kv"
)

// A hand-off is, in little-endian order: a handoffHeader, whole pages, the number of positions whose KV
// is valid (uint32), the tokens (int32 each), and the expert cache's summary of the job.
//
// Neither side ever waits for memory. A sender that lost its pages sends zeros, a receiver without room
// drops what it reads, and the receiver computes the missing positions again.

const (
	handoffVersion = 1
	// handoffPieceBytes is copied at a time, under the engine's lock.
	handoffPieceBytes = 128 << 10
)

type handoffHeader struct {
	Magic              [4]byte
	Version, Positions uint32
	PageBytes          uint64
}

func (e *Engine) handoffHeader(positions int) handoffHeader {
	return handoffHeader{[4]byte{'S', 'L', 'K', 'V'}, handoffVersion, uint32(positions), uint64(e.pool.PageBytes)}
}

func (s *Sequence) trailerBytes(positions int) int {
	size := 4 + 4*positions
	if s.job != nil {
		size += s.job.SummaryBytes()
	}
	return size
}

// ExportBytes is the size of what Export writes.
func (s *Sequence) ExportBytes(positions int) int64 {
	return int64(binary.Size(handoffHeader{})+s.trailerBytes(positions)) + s.engine.kvBytes(kv.PagesFor(positions))
}

// eachPiece visits the pieces of the pages of so many positions, with a buffer of each piece's size.
func (e *Engine) eachPiece(positions int, visit func(page, offset int, piece []byte) error) error {
	buffer := make([]byte, min(handoffPieceBytes, e.pool.PageBytes))
	for page := range kv.PagesFor(positions) {
		for offset := 0; offset < e.pool.PageBytes; offset += len(buffer) {
			if err := visit(page, offset, buffer[:min(len(buffer), e.pool.PageBytes-offset)]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Export writes the state of the first positions. It may run beside the Extend that computes them, and
// writes each page as soon as it is complete. If that Extend fails, cancel ctx.
func (s *Sequence) Export(ctx context.Context, w io.Writer, positions int) error {
	e := s.engine
	defer context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		s.changed.Broadcast()
	})()
	if err := binary.Write(w, binary.LittleEndian, e.handoffHeader(positions)); err != nil {
		return err
	}
	valid := positions
	err := e.eachPiece(positions, func(page, offset int, piece []byte) error {
		end := min(positions, (page+1)*kv.PagePositions)
		err := s.when(ctx, func() bool { return s.computed >= end || s.preemptions > 0 && s.call == nil }, func() {
			if s.computed >= end {
				copy(piece, s.pages[page][offset:])
			} else {
				clear(piece)
				valid = min(valid, page*kv.PagePositions)
			}
		})
		if err == nil {
			_, err = w.Write(piece)
		}
		return err
	})
	if err != nil {
		return err
	}
	trailer := binary.LittleEndian.AppendUint32(nil, uint32(valid))
	err = s.when(ctx, func() bool { return len(s.tokens) >= positions }, func() {
		for _, token := range s.tokens[:positions] {
			trailer = binary.LittleEndian.AppendUint32(trailer, uint32(token))
		}
		if s.job != nil {
			trailer = s.job.AppendSummary(trailer)
		}
	})
	if err == nil {
		_, err = w.Write(trailer)
	}
	return err
}

// when waits for a condition, and then acts while it still holds.
func (s *Sequence) when(ctx context.Context, holds func() bool, act func()) error {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for {
		switch {
		case s.isReleased:
			return ErrClosed
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case holds():
			act()
			return nil
		}
		s.changed.Wait()
	}
}

// Import reads what Export wrote into an empty sequence. After an error, release the sequence.
func (s *Sequence) Import(ctx context.Context, r io.Reader) error {
	if err := s.readHandoff(ctx, r); err != nil {
		return fmt.Errorf("import KV: %w", err)
	}
	return nil
}

func (s *Sequence) readHandoff(ctx context.Context, r io.Reader) error {
	e := s.engine
	var header handoffHeader
	if err := binary.Read(r, binary.LittleEndian, &header); err != nil {
		return err
	}
	positions := int(header.Positions)
	if header != e.handoffHeader(positions) {
		return errors.New("it is not a hand-off of this model and version")
	}
	if positions > e.info.Context {
		return fmt.Errorf("%w: %d tokens, and there is room for %d", ErrContextExceeded, positions, e.info.Context)
	}
	err := s.submit(&call{ctx: ctx, wanted: positions}, func() error {
		if len(s.tokens) > 0 || len(s.pages) > 0 {
			return errors.New("the sequence is not empty")
		}
		return nil
	})
	if err != nil {
		return err
	}
	now := func() bool { return true }
	err = e.eachPiece(positions, func(page, offset int, piece []byte) error {
		if _, err := io.ReadFull(r, piece); err != nil {
			return err
		}
		if !kv.IsFinite(piece) {
			return errors.New("it holds a value that is not finite")
		}
		return s.when(ctx, now, func() {
			if page < len(s.pages) {
				copy(s.pages[page][offset:], piece)
			}
		})
	})
	if err != nil {
		return err
	}
	trailer := make([]byte, s.trailerBytes(positions))
	if _, err := io.ReadFull(r, trailer); err != nil {
		return err
	}
	waitErr := s.when(ctx, now, func() { err = s.adopt(trailer, positions) })
	return errors.Join(waitErr, err)
}

func (s *Sequence) adopt(trailer []byte, positions int) error {
	tokens := make([]int32, positions)
	for i := range tokens {
		tokens[i] = int32(binary.LittleEndian.Uint32(trailer[4+4*i:]))
	}
	if err := s.append(tokens...); err != nil {
		return err
	}
	s.computed = min(int(binary.LittleEndian.Uint32(trailer)), positions, len(s.pages)*kv.PagePositions)
	if s.job == nil {
		return nil
	}
	return s.job.ReadSummary(trailer[4+4*positions:])
}
