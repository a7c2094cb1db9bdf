package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/engine/handoff"
	"github.com/sluice/sluice/internal/engine/kv"
)

// Neither side of a hand-off ever waits for memory. A sender that lost its pages sends zeros, a receiver without room drops what
// it reads, and the receiver computes the missing positions again. A private sequence may have edited KV, which cannot be
// computed again, so for it the receiver fails instead.

var errSplitHandoff = errors.New(
	"the KV of a model that is split by --layers stays in its parts, so one worker must run both prefill and decode")

func (s *Sequence) codec() handoff.Codec {
	c := handoff.Codec{Sizes: s.table.Sizes(), IsFinite: s.engine.model.IsFinite}
	if s.table.Job != nil {
		c.SummaryBytes, c.AppendSummary = s.table.Job.SummaryBytes(), s.table.Job.AppendSummary
	}
	return c
}

// ExportBytes is the size of what Export writes if it leaves no page out.
func (s *Sequence) ExportBytes(positions int) int64 { return s.codec().Size(positions, len(s.Spans())) }

// Export writes the KV of the first positions, which must include all spans. It may run beside the Extend that computes them, and
// writes each page as soon as it is complete. If that Extend fails, cancel ctx.
func (s *Sequence) Export(ctx context.Context, w io.Writer, positions int) error {
	e, t := s.engine, s.table
	if e.model.IsSplit() {
		return errSplitHandoff
	}
	defer context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		t.Changed.Broadcast()
	})()
	var head handoff.Head
	err := s.waitUntil(ctx, func() bool { return len(t.Tokens()) >= positions }, func() error {
		head = handoff.Head{Tokens: slices.Clone(t.Tokens()[:positions]), IsPrivate: t.IsPrivate(), Root: t.Root()}
		head.Spans, head.SpanHashes = t.Spans(), t.SpanHashes()
		return nil
	})
	if err != nil {
		return err
	}
	return s.codec().Write(w, head, func(piece handoff.Piece) (ok bool, err error) {
		end := positions
		if piece.Page != kv.StateIndex {
			end = min(positions, (piece.Page+1)*kv.PagePositions)
		}
		isComputedOrLost := func() bool { return t.Computed() >= end || t.Preemptions() > 0 && s.ticket.Call() == nil }
		err = s.waitUntil(ctx, isComputedOrLost, func() error {
			ok = t.Computed() >= end && (piece.Page != kv.StateIndex || t.HasStateAt(positions))
			if ok {
				t.Page(piece.Page).Read(piece.Bytes, piece.Offset)
			}
			return nil
		})
		return ok, err
	})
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
	t, codec := s.table, s.codec()
	head, err := codec.ReadHead(r, s.engine.checkLength)
	if err != nil {
		return err
	}
	err = s.locked(ctx, func() error {
		if len(t.Tokens()) > 0 || len(t.Pages()) > 0 {
			return errors.New("the sequence is not empty")
		}
		t.BeginImport(head.IsPrivate, head.Root)
		if err := s.setSpans(head.Spans, head.SpanHashes); err != nil {
			return err
		}
		return s.append(head.Tokens...)
	})
	if err != nil {
		return err
	}
	held, err := s.allocate(ctx, len(head.Tokens))
	if err != nil {
		return err
	}
	valid, summary, err := codec.ReadRest(r, len(head.Tokens), held, func(piece handoff.Piece) error {
		return s.locked(ctx, func() error {
			if page := t.Page(piece.Page); page != nil {
				page.Write(piece.Offset, piece.Bytes)
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return s.locked(context.Background(), func() error {
		t.CommitImport(valid)
		if s.table.Job == nil {
			return nil
		}
		return s.table.Job.ReadSummary(summary)
	})
}
