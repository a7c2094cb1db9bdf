package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

// A hand-off is, in little-endian order: a handoffHeader, the tokens (int32 each), the number of pages
// that are left out because the receiver holds them (uint32), the other pages whole, the recurrent
// state if the model has one, the number of positions whose KV is valid (uint32), and the expert cache's
// summary of the job.
//
// Neither side ever waits for memory. A sender that lost its pages sends zeros, a receiver without room
// drops what it reads, and the receiver computes the missing positions again. For a private sequence
// that would be wrong, so there the receiver fails.

const (
	handoffVersion = 2
	// handoffPieceBytes is copied at a time, under the engine's lock.
	handoffPieceBytes = 128 << 10
)

type handoffFormat struct {
	Magic     [4]byte
	Version   uint32
	PageBytes uint64
}

type handoffHeader struct {
	Format    handoffFormat
	Positions uint32
	IsPrivate bool
	Root      kv.Key // the receiver shares the pages only if its own is the same
}

// A stream with a way back lets the receiver say how many pages it holds.
type (
	asker    interface{ Ask() (uint32, error) }
	answerer interface{ Answer(uint32) }
)

func (e *Engine) handoffFormat() handoffFormat {
	return handoffFormat{[4]byte{'S', 'L', 'K', 'V'}, handoffVersion, uint64(e.pool.PageBytes)}
}

func (s *Sequence) trailerBytes() int {
	if s.job == nil {
		return 4
	}
	return 4 + s.job.SummaryBytes()
}

// ExportBytes is the size of what Export writes if it leaves no page out.
func (s *Sequence) ExportBytes(positions int) int64 {
	return int64(binary.Size(handoffHeader{})+4*positions+4+s.trailerBytes()) +
		int64(kv.PagesFor(positions))*int64(s.engine.pool.PageBytes) + int64(s.engine.pool.StateBytes)
}

// statePage stands for the recurrent state where a page's index is asked for.
const statePage = -1

// eachPiece visits the pieces of the pages of so many positions, from page first on, and then of the
// state, with a buffer of each piece's size.
func (e *Engine) eachPiece(first, positions int, visit func(page, offset int, piece []byte) error) (err error) {
	buffer := make([]byte, min(handoffPieceBytes, max(e.pool.PageBytes, e.pool.StateBytes)))
	pieces := func(page, bytes int) {
		for offset := 0; offset < bytes && err == nil; offset += len(buffer) {
			err = visit(page, offset, buffer[:min(len(buffer), bytes-offset)])
		}
	}
	for page := first; page < kv.PagesFor(positions); page++ {
		pieces(page, e.pool.PageBytes)
	}
	pieces(statePage, e.pool.StateBytes)
	return err
}

// page returns a page or the state, or nil if the sequence has lost it.
func (s *Sequence) page(index int) device.Page {
	switch {
	case index == statePage:
		return s.state
	case index < len(s.pages):
		return s.pages[index]
	}
	return nil
}

var errSplitHandoff = errors.New("the KV of a model that is split by --layers stays in its parts, so one worker must run both prefill and decode")

// Export writes the state of the first positions. It may run beside the Extend that computes them, and
// writes each page as soon as it is complete. If that Extend fails, cancel ctx.
//
// If w can Ask and Import's reader can Answer, the pages in the receiver's prefix cache are left out.
func (s *Sequence) Export(ctx context.Context, w io.Writer, positions int) error {
	e := s.engine
	if e.model.IsSplit() {
		return errSplitHandoff
	}
	defer context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		s.changed.Broadcast()
	})()
	skipped, err := s.exportStart(ctx, w, positions)
	if err != nil {
		return err
	}
	valid := positions
	err = e.eachPiece(skipped, positions, func(page, offset int, piece []byte) error {
		start, end := page*kv.PagePositions, min(positions, (page+1)*kv.PagePositions)
		if page == statePage {
			start, end = 0, positions
		}
		err := s.when(ctx, func() bool { return s.computed >= end || s.preemptions > 0 && s.call == nil }, func() {
			if s.computed >= end && (page != statePage || s.stateAt == positions && s.state != nil) {
				s.page(page).Read(piece, offset)
			} else {
				clear(piece)
				valid = min(valid, start)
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
	err = s.locked(func() error {
		if s.job != nil {
			trailer = s.job.AppendSummary(trailer)
		}
		return nil
	})
	if err == nil {
		_, err = w.Write(trailer)
	}
	return err
}

// exportStart writes all that comes before the pages, and returns how many of those to leave out.
func (s *Sequence) exportStart(ctx context.Context, w io.Writer, positions int) (int, error) {
	var header handoffHeader
	var tokens []int32
	err := s.when(ctx, func() bool { return len(s.tokens) >= positions }, func() {
		header = handoffHeader{s.engine.handoffFormat(), uint32(positions), s.isPrivate, s.root}
		tokens = slices.Clone(s.tokens[:positions])
	})
	if err != nil {
		return 0, err
	}
	if err := errors.Join(binary.Write(w, binary.LittleEndian, header), binary.Write(w, binary.LittleEndian, tokens)); err != nil {
		return 0, err
	}
	var skipped uint32
	if w, ok := w.(asker); ok && positions >= kv.PagePositions {
		if skipped, err = w.Ask(); err != nil {
			return 0, err
		}
	}
	skipped = min(skipped, uint32(positions/kv.PagePositions))
	return int(skipped), binary.Write(w, binary.LittleEndian, skipped)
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
	if s.engine.model.IsSplit() {
		return errSplitHandoff
	}
	positions, err := s.importTokens(r)
	if err != nil {
		return err
	}
	held, err := s.takePages(ctx, positions)
	if err != nil {
		return err
	}
	if r, ok := r.(answerer); ok {
		r.Answer(uint32(held))
	}
	var skipped uint32
	if err := binary.Read(r, binary.LittleEndian, &skipped); err != nil {
		return err
	}
	if skipped > uint32(held) {
		return errors.New("it leaves out pages that this worker lacks")
	}
	err = s.engine.eachPiece(int(skipped), positions, func(page, offset int, piece []byte) error {
		if _, err := io.ReadFull(r, piece); err != nil {
			return err
		}
		if page == statePage && !s.engine.model.IsFiniteState(piece, offset) || page != statePage && !kv.IsFinite(piece) {
			return errors.New("it holds a value that is not finite")
		}
		return s.when(ctx, func() bool { return true }, func() {
			if own := s.page(page); own != nil && (page >= held || page == statePage) {
				own.Write(offset, piece)
			}
		})
	})
	if err != nil {
		return err
	}
	trailer := make([]byte, s.trailerBytes())
	if _, err := io.ReadFull(r, trailer); err != nil {
		return err
	}
	return s.locked(func() error {
		valid := int(min(binary.LittleEndian.Uint32(trailer), uint32(positions)))
		s.computed = max(s.computed, min(valid, len(s.pages)*kv.PagePositions))
		s.share(kv.PagePositions)
		s.trustState(valid == positions && s.isComputed())
		if s.job == nil {
			return nil
		}
		return s.job.ReadSummary(trailer[4:])
	})
}

// importTokens reads the header and the tokens, and returns their number.
func (s *Sequence) importTokens(r io.Reader) (int, error) {
	e := s.engine
	var header handoffHeader
	if err := binary.Read(r, binary.LittleEndian, &header); err != nil {
		return 0, err
	}
	if header.Format != e.handoffFormat() {
		return 0, errors.New("it is not a hand-off of this model and version")
	}
	if header.Positions > uint32(e.info.Context) {
		return 0, fmt.Errorf("%w: %d tokens, and there is room for %d", ErrContextExceeded, header.Positions, e.info.Context)
	}
	tokens := make([]int32, header.Positions)
	if err := binary.Read(r, binary.LittleEndian, tokens); err != nil {
		return 0, err
	}
	return len(tokens), s.locked(func() error {
		if len(s.tokens) > 0 || len(s.pages) > 0 {
			return errors.New("the sequence is not empty")
		}
		if s.isPrivate = s.isPrivate || header.IsPrivate; s.isPrivate || header.Root != s.root {
			s.stopSharing()
		}
		s.promptTokens = len(tokens)
		return s.append(tokens...)
	})
}
