package constrain

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"weak"

	"golang.org/x/sync/semaphore"
)

const (
	// MatcherBytes bounds all that a matcher holds: its snapshot, and the next mask of up to 262,144 tokens.
	MatcherBytes     = 64 << 10
	maxSnapshotBytes = 32 << 10
)

// errAmbiguous means that an answer can be read in too many ways at once, or is nested too deeply.
var errAmbiguous = errors.New("the schema allows too many readings of this answer, or the answer is nested too deeply: " +
	"give the choices of anyOf distinct starts, anchor patterns with ^, or limit the nesting")

// Matcher follows one answer. It is not safe for concurrent use. After an error it is of no more use.
//
// Accept and IsReady never take long, and make no mask. A caller that must not wait asks IsReady after each token, and if
// that is false calls Prepare on another goroutine. That works within quickLimits, and if they are not enough, again within
// slowLimits. Only a few matchers of a vocabulary do quick work at a time, and one slow work, which bounds their memory.
type Matcher struct {
	grammar    *Grammar
	vocabulary *Vocabulary
	snapshot   []byte   // the state after the answer so far; see snapshot.go
	deferred   []int32  // the token after snapshot, if taking it needs more than instantLimits
	allowed    []uint64 // the next mask, which the cache may drop while the job waits
	err        error
}

// maskKey names a snapshot in a grammar, and keeps neither in memory.
type maskKey struct {
	grammar  weak.Pointer[Grammar]
	snapshot [sha256.Size]byte
}

// NewMatcher returns a matcher at the start of an answer.
func NewMatcher(grammar *Grammar, vocabulary *Vocabulary) *Matcher {
	return &Matcher{grammar: grammar, vocabulary: vocabulary, snapshot: firstSnapshot(grammar)}
}

// Grammar returns the grammar that the matcher follows.
func (m *Matcher) Grammar() *Grammar { return m.grammar }

// IsReady reports whether Allowed has nothing left to compute.
func (m *Matcher) IsReady() bool {
	if m.allowed == nil && m.deferred == nil {
		m.allowed, _ = m.vocabulary.masks.Get(m.maskKey())
	}
	return m.allowed != nil || m.err != nil
}

func (m *Matcher) maskKey() maskKey { return maskKey{weak.Make(m.grammar), sha256.Sum256(m.snapshot)} }

// Prepare makes the next mask, so that Allowed finds it. It fails only if ctx ends.
func (m *Matcher) Prepare(ctx context.Context) error {
	if m.IsReady() {
		return nil
	}
	err := m.work(ctx, m.vocabulary.quickWork, quickLimits(), func() { m.makeMask(quickLimits()) })
	if err != nil || m.IsReady() {
		return err
	}
	return m.workSlowly(ctx, func() { m.makeMask(slowLimits()) })
}

// Allowed returns the tokens that may come next, as bit token%64 of word token/64. The caller must not change it.
func (m *Matcher) Allowed() ([]uint64, error) {
	_ = m.Prepare(context.Background())
	return m.allowed, m.err
}

// Accept adds a token to the answer. If that takes long it is deferred, and its error comes from the next call.
func (m *Matcher) Accept(token int32) error {
	if token < 0 || int(token) >= len(m.vocabulary.texts) {
		return fmt.Errorf("there is no token %d", token)
	}
	if m.deferred != nil {
		_ = m.workSlowly(context.Background(), func() {})
	}
	if m.err == nil && !m.advance(token, instantLimits()) {
		m.deferred = []int32{token}
	}
	m.allowed = nil
	return m.err
}

// AcceptText adds text that was given, and not sampled. It is slow work.
func (m *Matcher) AcceptText(text string) error {
	const pieceBytes = 64 // the limits are meant for one token
	for piece := range slices.Chunk([]byte(text), pieceBytes) {
		_ = m.workSlowly(context.Background(), func() {
			a := newAutomaton(m.grammar, slowLimits())
			at := a.load(m.snapshot)
			for _, c := range piece {
				at = a.transitions(at)[c]
			}
			if m.withinLimits(a) && !m.moveTo(a, at) {
				m.err = errors.New("the text breaks the grammar")
			}
		})
	}
	m.allowed = nil
	return m.err
}

func (m *Matcher) workSlowly(ctx context.Context, then func()) error {
	return m.work(ctx, m.vocabulary.slowWork, slowLimits(), then)
}

// work waits for its turn, and takes the deferred token. If that keeps within the limits, it calls then.
func (m *Matcher) work(ctx context.Context, turns *semaphore.Weighted, limits limits, then func()) error {
	if err := turns.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer turns.Release(1)
	if m.deferred != nil && m.advance(m.deferred[0], limits) {
		m.deferred = nil
	}
	if m.deferred == nil && m.err == nil {
		then()
	}
	return nil
}

// withinLimits reports whether work kept within its limits. Beyond those of slow work, the answer has failed.
func (m *Matcher) withinLimits(a *automaton) bool {
	if a.isOverLimit && a.limits == slowLimits() {
		m.err = errAmbiguous
	}
	return !a.isOverLimit
}

// advance moves the snapshot past a token, unless that is beyond the limits.
func (m *Matcher) advance(token int32, limits limits) (isDone bool) {
	a := newAutomaton(m.grammar, limits)
	at := a.load(m.snapshot)
	if !slices.Contains(m.vocabulary.ends, token) || !a.mayEnd(at) {
		if m.vocabulary.texts[token] == "" {
			at = dead
		}
		for _, c := range []byte(m.vocabulary.texts[token]) {
			at = a.transitions(at)[c]
		}
	}
	if !m.withinLimits(a) {
		return false
	}
	if !m.moveTo(a, at) {
		m.err = fmt.Errorf("token %d breaks the grammar", token)
	}
	return true
}

// moveTo saves a state as the snapshot, and reports whether it is alive.
func (m *Matcher) moveTo(a *automaton, at stateID) bool {
	if at == dead {
		return false
	}
	if snapshot := a.save(at); len(snapshot) > maxSnapshotBytes {
		m.err = errAmbiguous
	} else {
		m.snapshot = slices.Clone(snapshot) // without spare room
	}
	return true
}

// makeMask sets allowed, unless the mask is beyond the limits.
func (m *Matcher) makeMask(limits limits) {
	if m.IsReady() { // another matcher may have made it meanwhile
		return
	}
	a := newAutomaton(m.grammar, limits)
	allowed := m.vocabulary.walk(a, m.snapshot)
	switch {
	case !m.withinLimits(a):
	case !slices.ContainsFunc(allowed, func(word uint64) bool { return word != 0 }):
		m.err = errors.New("the model has no token for what the schema needs next")
	default:
		m.allowed = allowed
		m.vocabulary.masks.Add(m.maskKey(), allowed)
	}
}
