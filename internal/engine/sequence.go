package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/host/release"
)

// Sequence is a run of tokens, and the KV of those that were computed. When memory is short, the engine
// may take the KV away, and computes it again when it is next needed.
type Sequence struct {
	engine   *Engine
	entry    rank.Entry
	onHidden func([]float32)
}

// NewSequence returns an empty sequence. The caller must Release it.
func (e *Engine) NewSequence() *Sequence { return e.NewSequenceFor(rank.Owner{}) }

func (e *Engine) NewSequenceFor(owner rank.Owner) *Sequence {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := &Sequence{engine: e, entry: rank.Entry{Owner: owner, Table: e.pager.NewTable(e.rootFor(owner))}}
	s.entry.IsReleased = e.isClosed
	if !e.isClosed {
		s.entry.Job = e.hardware.NewJob()
		e.queue.Add(&s.entry)
	}
	return s
}

// rootFor returns the key under which an owner's sequences share pages, or zero if they share none. Another release or
// instruction set may compute other bits. Without a prefix cache, the sequences of one request still share while they
// run, unless a trace must see every token's routing.
func (e *Engine) rootFor(owner rank.Owner) kv.Key {
	switch {
	case e.isWaitingForRing():
		return kv.Key{}
	case e.pager.Idle.Most > 0:
		return kv.Root(release.Name(), e.info.ISA, owner.Tenant)
	case owner.Request != "" && len(e.info.Lossy) == 0 && e.config.Experts.Trace == "":
		return kv.Root(release.Name(), e.info.ISA, owner.Tenant, owner.Request)
	}
	return kv.Key{}
}

// Release frees the sequence. A call in progress ends with ErrClosed first.
func (s *Sequence) Release() {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	s.entry.IsReleased = true
	e.wake()
	for s.entry.Call != nil {
		s.entry.Changed.Wait()
	}
	if slices.Contains(e.queue.Entries, &s.entry) {
		e.free(&s.entry)
		e.pager.TrimIdle(0)
		e.wake()
	}
}

func (e *Engine) free(s *rank.Entry) {
	e.queue.Remove(s)
	s.Close()
	if e.pipeline.leader != nil {
		e.pipeline.leader.End(s.ID)
	}
}

func (s *Sequence) Len() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return len(s.entry.Tokens)
}

func (s *Sequence) Tokens() []int32 {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return slices.Clone(s.entry.Tokens)
}

func (s *Sequence) CachedTokens() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.entry.Cached
}

// OnHidden has use take the model's last hidden state at each position that gives logits, just before
// those are handed over. use may keep it, and must not block. Call it between calls.
func (s *Sequence) OnHidden(use func(hidden []float32)) { s.onHidden = use }

// Progress grows as long as the engine works, which tells a sequence that waits its turn from one that is stalled.
func (s *Sequence) Progress() int64 { return s.engine.layers.Load() }

// Extend computes tokens, and hands next the logits after the last. While next asks for more, its token
// is computed in the next decode step. next runs on the engine's loop: it may change the logits, but
// must not keep them or block. A sequence takes one call at a time.
func (s *Sequence) Extend(ctx context.Context, tokens []int32, next func(logits []float32) (int32, bool)) (Usage, error) {
	return s.compute(ctx, tokens, len(tokens)-1, func(_ int, logits []float32) (int32, bool) { return next(logits) })
}

// Score computes tokens, and hands each the logits after every one from tokens[from] on, with its index
// in tokens. each is bound by the same rules as Extend's next.
func (s *Sequence) Score(ctx context.Context, tokens []int32, from int, each func(index int, logits []float32)) (Usage, error) {
	before := s.Len()
	return s.compute(ctx, tokens, from, func(position int, logits []float32) (int32, bool) {
		each(position-before, logits)
		return 0, false
	})
}

func (s *Sequence) compute(ctx context.Context, tokens []int32, from int, use func(int, []float32) (int32, bool)) (Usage, error) {
	if from < 0 || from >= len(tokens) {
		return Usage{}, errors.New("there is no token to compute")
	}
	start, t := time.Now(), s.entry.Table
	c := &call{ctx: ctx, kind: extendCall, consume: use}
	if len(tokens) == 1 {
		c.kind = decodeCall
	}
	var root kv.Key // stays zero unless the prompt may be deduplicated
	err := s.whileIdle(func() error {
		before := len(t.Tokens)
		c.logitsFrom, c.usage.Lossy = before+from, s.engine.info.Lossy
		if err := s.append(tokens...); err != nil || before > 0 {
			return err
		}
		c.kind, t.PromptTokens = firstCall, len(tokens)
		if from == len(tokens)-1 && s.onHidden == nil && !s.entry.IsLease {
			root = t.Root
		}
		if s.entry.Job != nil {
			s.entry.Job.Prompt(tokens)
		}
		return nil
	})
	if c.IsFirst() {
		t.ReadFromDisk(ctx, tokens[:from], s.allocate)
	}
	if err == nil {
		c.promptKey = promptKey(root, tokens) // outside the lock, since it hashes the whole prompt
		err = s.submit(c)
	}
	return c.usage.total(time.Since(start), s.entry.Job), err
}

// allocate gives the sequence pages up to position end, for KV that comes from elsewhere. It returns how
// many the prefix cache had. It never waits for memory, so the others may be missing.
func (s *Sequence) allocate(ctx context.Context, end int) (shared int, err error) {
	c := &call{ctx: ctx, kind: allocateCall, allocateTo: end}
	err = s.submit(c)
	return c.shared, err
}

func (s *Sequence) when(ctx context.Context, holds func() bool, act func() error) error {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for {
		switch {
		case s.entry.IsReleased:
			return ErrClosed
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case holds():
			return act()
		}
		s.entry.Changed.Wait()
	}
}

func (s *Sequence) locked(ctx context.Context, act func() error) error {
	return s.when(ctx, func() bool { return true }, act)
}

func (s *Sequence) whileIdle(act func() error) error {
	return s.locked(context.Background(), func() error {
		if s.entry.Call != nil {
			return errors.New("the sequence is busy with another call")
		}
		return act()
	})
}

func (s *Sequence) submit(c *call) error {
	e := s.engine
	c.Entry, c.sequence, c.done = &s.entry, s, make(chan struct{})
	err := s.whileIdle(func() error {
		if e.isWaitingForRing() {
			return ring.ErrBroken
		}
		if c.IsFirst() && c.IsSharing() {
			c.PromptKey = c.promptKey
		}
		c.Call, c.usage.Parts = c, e.pipeline.newUsages()
		return nil
	})
	if err != nil {
		return err
	}
	e.wake()
	defer context.AfterFunc(c.ctx, e.wake)()
	<-c.done
	return c.err
}

func (e *Engine) checkLength(tokens int) error {
	if tokens > e.info.Context {
		return fmt.Errorf("%w: %d tokens, and there is room for %d", ErrContextExceeded, tokens, e.info.Context)
	}
	return nil
}

func (s *Sequence) append(tokens ...int32) error {
	if err := s.engine.checkLength(len(s.entry.Tokens) + len(tokens)); err != nil {
		return err
	}
	for _, token := range tokens {
		if token < 0 || int(token) >= s.engine.info.Vocab {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, s.engine.info.Vocab)
		}
	}
	s.entry.Tokens = append(s.entry.Tokens, tokens...)
	s.entry.Changed.Broadcast()
	return nil
}
