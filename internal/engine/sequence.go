package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
)

// Sequence is a run of tokens, and the KV of those that were computed. When memory is short, the engine
// may take the KV away, and computes it again when it is next needed. The engine's lock guards it.
type Sequence struct {
	engine  *Engine
	job     *experts.Job // nil for a dense model
	changed sync.Cond    // tokens, computed or pages

	id       uint64 // from 1
	owner    Owner
	request  *request
	turn     int // its place in the request
	setbacks int // see patience

	promptTokens int    // those of the first call, or of the hand-off
	promptKey    kv.Key // the same for twins; zero if it can have none
	tokens       []int32
	computed     int // positions whose KV is in pages
	inPasses     int // the positions after those, which are being computed
	pages        []device.Page
	shared       []*kv.Entry // the first pages, which are the prefix cache's and must not be written to
	root         kv.Key      // zero if the sequence shares nothing
	cached       int         // positions that came from the prefix cache
	preemptions  int
	onHidden     func([]float32)
	call         *call     // the one in progress
	idleSince    time.Time // when the last one ended
	isPrivate    bool
	isReleased   bool

	// Of a recurrent model:
	state        device.Page
	stateAt      int // the positions that state has seen, or will have when its passes end
	saved        []savedState
	turningPoint *kv.Entry // with the state that the next turn most likely goes on from
}

// call is a request to the loop. Its caller waits for done.
type call struct {
	ctx      context.Context
	sequence *Sequence
	// consume takes the logits of each position from wanted on. It is nil in a call that only asks for pages.
	consume  func(position int, logits []float32) (token int32, more bool)
	wanted   int
	isFirst  bool // nothing was computed or imported before this call
	isDecode bool
	lastPass passKind

	twins      []twin // that take the logits of the pass that is ending
	isGathered bool   // into another call's twins

	makesPrivate bool
	branch       int // see noteBranch

	usage        Usage
	chargedUntil time.Time
	err          error
	done         chan struct{}
}

// NewSequence returns an empty sequence. The caller must Release it.
func (e *Engine) NewSequence() *Sequence { return e.NewSequenceFor(Owner{}) }

// NewSequenceFor returns an empty sequence of that owner.
func (e *Engine) NewSequenceFor(owner Owner) *Sequence {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sequenceCount++
	s := &Sequence{engine: e, id: e.sequenceCount, owner: owner, root: e.rootFor(owner), changed: sync.Cond{L: &e.mu}, isReleased: e.isClosed}
	if !s.isReleased {
		s.job = e.newJob()
		e.sequences = append(e.sequences, s)
		e.enrol(s)
	}
	return s
}

func (e *Engine) newJob() *experts.Job {
	if e.cache == nil {
		return nil
	}
	return e.cache.NewJob()
}

// Release frees the sequence. A call in progress ends with ErrClosed first.
func (s *Sequence) Release() {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	s.isReleased = true
	e.wake()
	for s.call != nil {
		s.changed.Wait()
	}
	if i := slices.Index(e.sequences, s); i >= 0 {
		e.sequences = slices.Delete(e.sequences, i, i+1)
		s.free()
		e.trimIdle(0)
		e.wake()
	}
}

func (s *Sequence) free() {
	s.isReleased = true
	s.engine.withdraw(s)
	s.engine.noteOvertaking(s)
	s.engine.noteEnded(s)
	s.dropPages()
	s.engine.leader.ended(s)
	if s.job != nil {
		s.job.Close()
	}
}

// Len returns the number of tokens.
func (s *Sequence) Len() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return len(s.tokens)
}

// Tokens returns a copy of the tokens.
func (s *Sequence) Tokens() []int32 {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return slices.Clone(s.tokens)
}

// CachedTokens returns the number of tokens whose KV came from the prefix cache.
func (s *Sequence) CachedTokens() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.cached
}

// OnHidden has use take the model's last hidden state at each position that gives logits, just before
// those are handed over. use may keep it, and must not block. Call it before Extend.
func (s *Sequence) OnHidden(use func(hidden []float32)) {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.onHidden = use
}

// Progress grows as long as the engine works, which tells a sequence that waits its turn from one that
// is stalled.
func (s *Sequence) Progress() int64 { return s.engine.layers.Load() }

// Extend computes tokens, and hands next the logits after the last. While next asks for more, its token
// is computed in the next decode step. next runs on the engine's loop: it may change the logits, but
// must not keep them or block. A sequence takes one call at a time.
func (s *Sequence) Extend(ctx context.Context, tokens []int32, next func(logits []float32) (token int32, more bool)) (Usage, error) {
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

func (s *Sequence) compute(ctx context.Context, tokens []int32, from int, consume func(int, []float32) (int32, bool)) (Usage, error) {
	if from < 0 || from >= len(tokens) {
		return Usage{}, errors.New("there is no token to compute")
	}
	start := time.Now()
	c := &call{ctx: ctx, consume: consume}
	canRestore := false
	var root kv.Key // stays zero unless the call can be a twin
	err := s.whileIdle(func() error {
		canRestore = len(s.tokens) == 0 && s.isSharing() && s.engine.disk != nil
		c.isFirst, c.wanted = len(s.tokens) == 0, len(s.tokens)+from
		c.usage.Lossy = s.engine.info.Lossy
		c.isDecode = !c.isFirst && len(tokens) == 1
		if err := s.append(tokens...); err != nil {
			return err
		}
		if !c.isFirst {
			return nil
		}
		s.promptTokens = len(tokens)
		if from == len(tokens)-1 && s.onHidden == nil && !s.owner.IsStream {
			root = s.root
		}
		if s.job != nil {
			s.job.Prompt(tokens)
		}
		return nil
	})
	if err == nil {
		if canRestore {
			s.engine.disk.restore(ctx, s, tokens[:from])
		}
		key := promptKey(root, tokens)
		err = s.submit(c, func() error {
			if c.isFirst && s.isSharing() {
				s.promptKey = key
			}
			return nil
		})
	}
	return c.usage.total(time.Since(start), s.job), err
}

// locked acts under the engine's lock, unless the sequence was released.
func (s *Sequence) locked(act func() error) error {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	if s.isReleased {
		return ErrClosed
	}
	return act()
}

// whileIdle is locked for a sequence that must have no call.
func (s *Sequence) whileIdle(act func() error) error {
	return s.locked(func() error {
		if s.call != nil {
			return errors.New("the sequence is busy with another call")
		}
		return act()
	})
}

// submit runs prepare under the lock, hands c to the loop, and waits for its end.
func (s *Sequence) submit(c *call, prepare func() error) error {
	e := s.engine
	c.sequence, c.done = s, make(chan struct{})
	err := s.whileIdle(func() error {
		if err := prepare(); err != nil {
			return err
		}
		if e.isWaitingForRing() {
			return ErrRingBroken
		}
		s.call, c.usage.Parts = c, e.leader.newUsages()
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

func (s *Sequence) append(tokens ...int32) error {
	info := &s.engine.info
	if length := len(s.tokens) + len(tokens); length > info.Context {
		return fmt.Errorf("%w: %d tokens, and there is room for %d", ErrContextExceeded, length, info.Context)
	}
	for _, token := range tokens {
		if token < 0 || int(token) >= info.Vocab {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, info.Vocab)
		}
	}
	s.tokens = append(s.tokens, tokens...)
	s.changed.Broadcast()
	return nil
}

// end wakes the caller. The call must not be in a pass that goes on.
func (c *call) end(err error) {
	c.err, c.sequence.call, c.sequence.idleSince = err, nil, time.Now()
	c.sequence.changed.Broadcast()
	close(c.done)
}

// abandon ends a call that may be in passes.
func (c *call) abandon(err error) {
	c.sequence.leavePasses()
	c.end(err)
}

// leavePasses takes the sequence out of the passes that go on. Only the loop calls it, between layers.
func (s *Sequence) leavePasses() {
	if s.inPasses > 0 {
		s.engine.prefill.drop(s.call)
		s.engine.express.drop(s.call)
		s.engine.leader.drop(s.call)
		s.inPasses = 0
		s.restartIfStale()
	}
}

// pending returns the number of tokens that no pass has taken up yet.
func (c *call) pending() int {
	return len(c.sequence.tokens) - c.sequence.computed - c.sequence.inPasses
}

func (s *Sequence) isComputed() bool { return s.computed == len(s.tokens) }
