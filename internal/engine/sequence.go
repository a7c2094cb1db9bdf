package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/host/release"
)

// Sequence is a run of tokens, and the KV of those that were computed. When memory is short, the engine
// may take the KV away, and computes it again when it is next needed.
type Sequence struct {
	engine    *Engine
	ticket    rank.Ticket
	table     *paging.Table
	onHidden  func([]float32)
	onPrompt  func(*Prompt)
	rowSource RowSource
	meter     *Meter       // for the next call
	lookup    draft.Lookup // the loop's
}

// NewSequence returns an empty sequence. The caller must Release it.
func (e *Engine) NewSequence() *Sequence { return e.NewSequenceFor(rank.Owner{}) }

func (e *Engine) NewSequenceFor(owner rank.Owner) *Sequence {
	e.mu.Lock()
	defer e.mu.Unlock()
	owner.Queued = owner.Queued || e.config.IsUnattended
	s := &Sequence{engine: e, table: e.pager.NewTable(e.rootFor(owner), e.hardware.NewJob())}
	s.ticket = rank.Ticket{Owner: owner, Table: s.table}
	if owner.IsLease {
		s.table.PrepareForEdits()
	}
	if e.isBackground(&s.ticket) {
		// Admission plans for all the spare pages, so the other half takes up what it guesses wrong.
		s.table.IsTight, s.ticket.SparePages = true, e.background.sparePages/2
	}
	if e.isClosed {
		s.table.MarkReleased()
	} else {
		e.queue.Add(&s.ticket)
	}
	return s
}

// rootFor returns the key under which an owner's sequences share pages, or zero if they share none. The key covers the release
// and the numerics, since others may compute other bits. Without a prefix cache, the sequences of one request still share
// pages while they run, unless a lossy setting is on or a trace must see every token's routing.
func (e *Engine) rootFor(owner rank.Owner) kv.Key {
	switch {
	case e.isWaitingForRing():
		return kv.Key{}
	case e.pager.Idle.Most > 0:
		return kv.Root(release.Name(), e.info.Numerics, owner.Tenant)
	case owner.Request != "" && len(e.info.Lossy) == 0 && e.config.Experts.Trace == "":
		return kv.Root(release.Name(), e.info.Numerics, owner.Tenant, owner.Request)
	}
	return kv.Key{}
}

// Release frees the sequence. A call in progress ends with ErrClosed first.
func (s *Sequence) Release() {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	s.table.MarkReleased()
	e.wake()
	for s.ticket.Call() != nil {
		s.table.Changed.Wait()
	}
	if slices.Contains(e.queue.Tickets, &s.ticket) {
		e.free(&s.ticket)
		e.pager.TrimIdle(0)
		e.wake()
	}
}

func (e *Engine) free(s *rank.Ticket) {
	if tokens, limit := e.answerOf(s); e.isBackground(s) && s.Table.Computed() > 0 {
		e.background.lengths.Record(tokens+1, limit) // the last token is never computed
	}
	e.queue.Remove(s)
	s.Table.Close()
	if e.split.leader != nil {
		e.split.leader.End(s.ID)
	}
}

func (s *Sequence) Len() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return len(s.table.Tokens())
}

func (s *Sequence) Tokens() []int32 {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return slices.Clone(s.table.Tokens())
}

func (s *Sequence) CachedTokens() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.table.Cached()
}

// OnHidden registers use, which gets the model's last hidden state at each position that gives logits, just before the logits are
// handed over. use may keep the slice, and must not block. Call OnHidden between calls.
func (s *Sequence) OnHidden(use func(hidden []float32)) { s.onHidden = use }

// Progress counts the engine's computed layers and fetched pieces. If it grows, the sequence is only waiting its turn and is not stalled.
func (s *Sequence) Progress() int64 { return s.engine.layers.Load() + s.engine.fetchedPieces.Load() }

// Extend computes tokens, and calls next with the logits after the last one. As long as next returns true, the token that it
// returns is computed in a decode step without drafts, and next is called again. The rules for Decoder.Pick hold for next.
// A sequence takes one call at a time.
func (s *Sequence) Extend(ctx context.Context, tokens []int32, next func(logits []float32) (int32, bool)) (Usage, error) {
	pick := func(_ int, logits []float32) (int32, bool) { return next(logits) }
	return s.compute(&call{ctx: ctx, consume: pick}, tokens, len(tokens)-1)
}

// Score computes tokens. For every token from tokens[from] on, it calls each with the token's index and the logits after it. The
// rules for Decoder.Pick also hold for each.
func (s *Sequence) Score(ctx context.Context, tokens []int32, from int, each func(index int, logits []float32)) (Usage, error) {
	before := s.Len()
	use := func(position int, logits []float32) (int32, bool) {
		each(position-before, logits)
		return 0, false
	}
	return s.compute(&call{ctx: ctx, consume: use}, tokens, from)
}

func (s *Sequence) compute(c *call, tokens []int32, from int) (Usage, error) {
	if from < 0 || from >= len(tokens) {
		return Usage{}, errors.New("there is no token to compute")
	}
	start, t := time.Now(), s.table
	c.kind = extendCall
	if len(tokens) == 1 {
		c.kind = decodeCall
	}
	var root kv.Key // stays zero unless the prompt may be deduplicated
	var symbols []int32
	err := s.whileIdle(func() error {
		s.startMeter(c)
		before := len(t.Tokens())
		c.logitsFrom, c.usage.Lossy = before+from, s.engine.info.Lossy
		if err := s.append(tokens...); err != nil || before > 0 {
			return err
		}
		c.kind, symbols = firstCall, t.Symbols()
		if from == len(tokens)-1 && s.onHidden == nil && !c.takesHidden && !s.ticket.Owner.IsLease {
			root = t.Root()
		}
		if s.table.Job != nil {
			s.table.Job.Prompt(tokens)
		}
		return nil
	})
	if c.IsFirst() {
		t.ReadFromDisk(c.ctx, symbols[:from], s.allocate)
		s.offerPrompt(c, symbols, from)
	}
	if err == nil {
		c.promptHash = hashPrompt(root, symbols) // outside the lock, since it hashes the whole prompt
		err = s.submit(c)
	}
	return s.totalUsage(c, time.Since(start)), err
}

// allocate gives the sequence pages up to position end, for KV from a hand-off, a peer or the disk. It returns how many of them came from
// the prefix cache. It never waits for memory, so the remaining pages may be missing.
func (s *Sequence) allocate(ctx context.Context, end int) (shared int, err error) {
	c := &call{ctx: ctx, kind: allocateCall, allocateTo: end}
	err = s.submit(c)
	return c.shared, err
}

func (s *Sequence) waitUntil(ctx context.Context, holds func() bool, act func() error) error {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for {
		switch {
		case s.table.IsReleased():
			return ErrClosed
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case holds():
			return act()
		}
		s.table.Changed.Wait()
	}
}

func (s *Sequence) locked(ctx context.Context, act func() error) error {
	return s.waitUntil(ctx, func() bool { return true }, act)
}

func (s *Sequence) whileIdle(act func() error) error {
	return s.locked(context.Background(), func() error {
		if s.ticket.Call() != nil {
			return errors.New("the sequence is busy with another call")
		}
		return act()
	})
}

func (s *Sequence) submit(c *call) error {
	e := s.engine
	err := s.whileIdle(func() error {
		c.sequence, c.ticket, c.table, c.done = s, &s.ticket, s.table, make(chan struct{})
		if e.isWaitingForRing() {
			return ring.ErrBroken
		}
		if c.IsFirst() && c.table.IsSharing() {
			c.table.SetPromptKey(c.promptHash)
		}
		c.ticket.BeginCall(c)
		c.usage.Parts, c.usage.HasTable = e.newPartMetrics(), e.model.HasTableIn(model.Range{End: e.model.Layers})
		return nil
	})
	if err != nil {
		return err
	}
	e.wake()
	defer context.AfterFunc(c.ctx, e.wake)()
	<-c.done
	c.given.fetchers.Wait()
	if c.given.release != nil {
		c.given.release()
	}
	return c.err
}

// ContextError is ErrContextExceeded with its numbers.
type ContextError struct{ Tokens, Context int }

func (e *ContextError) Error() string {
	return fmt.Sprintf("%v: %d tokens, and there is room for %d", ErrContextExceeded, e.Tokens, e.Context)
}

func (e *ContextError) Unwrap() error { return ErrContextExceeded }

func (e *Engine) checkLength(tokens int) error {
	if tokens > e.info.Context {
		return &ContextError{Tokens: tokens, Context: e.info.Context}
	}
	return nil
}

func (s *Sequence) append(tokens ...int32) error {
	if err := s.engine.checkLength(len(s.table.Tokens()) + len(tokens)); err != nil {
		return err
	}
	for _, token := range tokens {
		if token < 0 || int(token) >= s.engine.info.Vocab {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, s.engine.info.Vocab)
		}
	}
	if spans := s.table.Spans(); len(spans) > 0 && spans[len(spans)-1].End() > len(s.table.Tokens())+len(tokens) {
		return fmt.Errorf("%w: a span reaches beyond the prompt's %d tokens", ErrSpans, len(tokens))
	}
	s.table.Append(tokens...)
	return nil
}
