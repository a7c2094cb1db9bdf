package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kvedit"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/rank"
)

// WithKVType marks the fingerprint of the model's file, if the KV type is not the default.
func (e *Engine) WithKVType(fingerprint string) string { return e.model.WithKVType(fingerprint) }

// KVShape returns the number of layers, of KV heads in each, and of numbers in a key or a value.
func (e *Engine) KVShape() (layers, heads, dim int) {
	layout := e.model.PageLayout()
	return len(layout), layout[0].Heads, layout[0].Dim
}

// CheckEditable says why this engine's sequences cannot be made private, if they cannot. It is a kvedit.ErrRefused.
func (e *Engine) CheckEditable() error {
	switch {
	case e.pager.HasState() && e.model.CheckEditable() != nil:
		return fmt.Errorf("%w: %s has recurrent layers or sliding windows, "+
			"whose state cannot be cut back to an earlier token or edited", kvedit.ErrRefused, e.model.Architecture)
	case e.model.IsSplit():
		return fmt.Errorf("%w: the model is split by --layers, and each part keeps its own KV; "+
			"serve it from one worker to edit KV", kvedit.ErrRefused)
	}
	if err := e.model.CheckEditable(); err != nil {
		return fmt.Errorf("%w: %w", kvedit.ErrRefused, err)
	}
	return nil
}

// makePrivate prepares a sequence for edits. When it returns, every token is computed and every page is the sequence's own.
func (s *Sequence) makePrivate(ctx context.Context) error {
	if err := s.engine.CheckEditable(); err != nil {
		return err
	}
	if len(s.Spans()) > 0 {
		return fmt.Errorf("%w: the sequence has pictures", kvedit.ErrRefused)
	}
	if s.table.HasState() {
		return fmt.Errorf("%w: only a stream keeps the positions before its sliding windows", kvedit.ErrRefused)
	}
	return s.submit(&call{ctx: ctx, kind: privatizeCall, logitsFrom: math.MaxInt})
}

// MakeEditable makes a sequence private: it may be edited, and its pages are never shared, taken away or computed again. It fails
// with paging.ErrNoRoom if private sequences would hold too much memory. After an error, release the sequence.
func (s *Sequence) MakeEditable(ctx context.Context) error {
	if err := s.makePrivate(ctx); err != nil {
		return err
	}
	return s.editing(ctx, func(t *paging.Table) error {
		if !s.engine.queue.MayHoldPrivate(&s.ticket, len(t.Pages())) {
			t.UndoPrivatize() // at once, so that its pages do not keep out a sequence that fits
			return paging.ErrNoRoom
		}
		return nil
	})
}

// editing runs act under the engine's lock, if the sequence is private and has no call. Long work calls it once for each page, so
// that the loop can run in between.
func (s *Sequence) editing(ctx context.Context, act func(*paging.Table) error) error {
	return s.locked(ctx, func() error {
		if !s.table.IsPrivate() || s.ticket.Call() != nil {
			return errors.New("the sequence is not private, or is busy")
		}
		return act(s.table)
	})
}

func (s *Sequence) editor(ctx context.Context) kvedit.Editor {
	return kvedit.Editor{Model: s.engine.model, WithPage: func(index int, use func(device.Page)) error {
		return s.editing(ctx, func(t *paging.Table) error {
			if index >= len(t.Pages()) {
				return paging.ErrNoRoom
			}
			use(t.Pages()[index])
			return nil
		})
	}}
}

// Rewind drops all but the first positions, which must have been computed.
func (s *Sequence) Rewind(positions int) error {
	defer s.engine.wake() // the expert cache gets the memory back
	return s.editing(context.Background(), func(t *paging.Table) error { return t.Truncate(positions) })
}

// LastLogits calls use with the logits after the last token, by computing that token again. Its KV stays as it was.
func (s *Sequence) LastLogits(ctx context.Context, use func(logits []float32)) (Usage, error) {
	backup := make([]byte, s.table.Sizes().PageBytes)
	var token int32
	var restore func()
	err := s.editing(ctx, func(t *paging.Table) error {
		token, restore = t.PopToken(backup)
		return nil
	})
	if err != nil {
		return Usage{}, err
	}
	usage, err := s.Score(ctx, []int32{token}, 0, func(_ int, logits []float32) { use(logits) })
	return usage, errors.Join(err, s.editing(context.WithoutCancel(ctx), func(*paging.Table) error {
		restore()
		return nil
	}))
}

// WriteKV writes the rows of all positions, as package kvedit lays them out.
func (s *Sequence) WriteKV(ctx context.Context, w io.Writer) error {
	return s.editor(ctx).WriteRows(w, s.Len())
}

// Keep drops all positions but the given ones, which must rise, and rotates their keys to their new positions. It needs no
// memory, and once it has begun only Release stops it.
func (s *Sequence) Keep(positions []int32) error {
	ctx := context.Background()
	defer s.engine.wake()
	if err := kvedit.CheckPositions(positions, s.Len()); err != nil {
		return err
	}
	if err := s.editor(ctx).Compact(positions); err != nil {
		return err
	}
	return s.editing(ctx, func(t *paging.Table) error { return t.KeepTokens(positions) })
}

// Replace gives the sequence other tokens, with the rows in r. Each key is rotated from its entry in
// positions to its new position. The rows go to new pages, and nothing changes before r has ended.
func (s *Sequence) Replace(ctx context.Context, tokens, positions []int32, r io.Reader) error {
	if err := kvedit.CheckPositions(positions, s.Len()); err != nil {
		return err
	}
	if len(tokens) != len(positions) {
		return fmt.Errorf("%w: it has %d tokens for %d positions", kvedit.ErrRefused, len(tokens), len(positions))
	}
	draft := s.engine.NewSequenceFor(rank.Owner{IsLease: true})
	defer draft.Release()
	if err := draft.makePrivate(ctx); err != nil {
		return err
	}
	err := draft.whileIdle(func() error {
		if err := draft.append(tokens...); err != nil {
			return fmt.Errorf("%w: %w", kvedit.ErrRefused, err)
		}
		return nil
	})
	if err == nil {
		_, err = draft.allocate(ctx, len(tokens))
	}
	if err == nil {
		err = draft.editor(ctx).ReadRows(r, positions)
	}
	if err != nil {
		return err
	}
	return s.editing(ctx, func(t *paging.Table) error {
		t.ReplaceWith(draft.table)
		return nil
	})
}
