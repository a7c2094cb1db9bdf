package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrNoRoom says that there is no memory for a private sequence's pages, or that private sequences hold
// what a call needs.
var ErrNoRoom = errors.New("edited KV leaves too little memory; close some streams, or raise --memory")

// CheckStreams says why this engine's sequences cannot be made private, if they cannot. It is an ErrBadEdit.
func (e *Engine) CheckStreams() error {
	switch {
	case e.isRecurrent():
		return fmt.Errorf("%w: %s has recurrent layers or sliding windows, whose state cannot be cut back to an earlier token or edited",
			ErrBadEdit, e.model.Architecture)
	case e.model.IsSplit():
		return fmt.Errorf("%w: the model is split by --layers, and each part keeps its own KV; serve it from one worker to edit KV", ErrBadEdit)
	}
	if err := e.model.CheckEditable(); err != nil {
		return fmt.Errorf("%w: %w", ErrBadEdit, err)
	}
	return nil
}

// MakePrivate prepares a sequence for KV that its tokens do not explain. When it returns, every token is
// computed and every page is the sequence's own. From then on its pages are never shared, taken away or
// computed again.
func (s *Sequence) MakePrivate(ctx context.Context) error {
	if err := s.engine.CheckStreams(); err != nil {
		return err
	}
	for {
		c := &call{ctx: ctx, makesPrivate: true, consume: func(int, []float32) (int32, bool) { return 0, false }}
		isWhole := false
		err := s.submit(c, func() error {
			c.wanted = len(s.tokens) // so no logits are computed
			return nil
		})
		if err == nil {
			err = s.when(ctx, func() bool { return true }, func() { isWhole = s.isPrivate && s.isComputed() })
		}
		if err != nil || isWhole {
			return err
		}
	}
}

// privatize runs on the loop, once every token is computed.
func (e *Engine) privatize(s *Sequence) error {
	e.prefixes.Touch(s.shared)
	// From the last page back, so that a failure leaves a path from the root.
	for i, entry := range slices.Backward(s.shared) {
		switch {
		case e.pool.Free() == 0 && e.prefixes.Take(entry):
		case e.available() == 0:
			return ErrNoRoom
		default:
			e.makeRoom(1)
			own, err := e.pool.Grow(nil, 1)
			if err != nil {
				return err
			}
			own[0].CopyFrom(entry.Page)
			s.pages[i] = own[0]
			e.prefixes.Release(entry)
		}
		s.shared = s.shared[:i]
	}
	s.isPrivate = true
	s.stopSharing()
	return nil
}

// privatePages counts the pages that no call of s can get, however long it waits.
func (e *Engine) privatePages(s *Sequence) (pages int) {
	for _, other := range e.sequences {
		if other.isPrivate && other != s {
			pages += len(other.pages)
		}
	}
	return pages
}
