package engine

import (
	"context"
	"errors"
)

// ErrNoRoom says that private sequences hold the memory that a call needs.
var ErrNoRoom = errors.New("edited KV fills the memory; close some streams, or raise --memory")

// MakePrivate prepares a sequence for KV that its tokens do not explain. When it returns, every token is
// computed and every page is the sequence's own. From then on its pages are never shared, taken away or
// computed again.
func (s *Sequence) MakePrivate(ctx context.Context) error {
	for {
		c := &call{ctx: ctx, makesPrivate: true, consume: func(int, []float32) (int32, bool) { return 0, false }}
		isWhole := false
		err := s.submit(c, func() error {
			c.wanted = len(s.tokens) // so no logits are computed
			return nil
		})
		if err == nil {
			err = s.when(ctx, func() bool { return true }, func() { isWhole = s.isPrivate && s.computed == len(s.tokens) })
		}
		if err != nil || isWhole {
			return err
		}
	}
}

// privatize runs on the loop, once every token is computed.
func (e *Engine) privatize(s *Sequence) error {
	s.isPrivate = true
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
