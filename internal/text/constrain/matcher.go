package constrain

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"weak"
)

const (
	// MatcherBytes bounds all that a matcher holds: its snapshot, and the next mask if that fits beside it.
	MatcherBytes     = 48 << 10
	maxSnapshotBytes = 32 << 10
)

// errAmbiguous means that an answer can be read in too many ways at once, or is nested too deeply.
var errAmbiguous = errors.New("the schema allows too many readings of this answer, or the answer is nested too deeply: " +
	"give the choices of anyOf distinct starts, anchor patterns with ^, or limit the nesting")

// Matcher follows one answer. It is not safe for concurrent use. After an error it is of no more use.
//
// Work on a token is first tried within quickLimits, and then again within slowLimits. Such slow work runs for one matcher
// of a vocabulary at a time, which bounds its memory. A caller that must not wait asks IsReady after each token, and if
// that is false calls Prepare on another goroutine.
type Matcher struct {
	grammar    *Grammar
	vocabulary *Vocabulary
	snapshot   []byte   // the state after the answer so far; see snapshot.go
	deferred   []int32  // the token after snapshot, if taking it is slow work
	allowed    []uint64 // the next mask, which the cache may drop while the job waits
	isSlow     bool     // quick work was not enough for the next mask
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

// IsReady does quick work on the next mask, and reports whether that was enough.
func (m *Matcher) IsReady() bool { return m.quickMask() != nil || m.err != nil }

// Prepare makes the next mask, so that Allowed finds it. It fails only if ctx ends.
func (m *Matcher) Prepare(ctx context.Context) error {
	_, err := m.mask(ctx)
	return err
}

// Allowed returns the tokens that may come next, as bit token%64 of word token/64. The caller must not change it.
func (m *Matcher) Allowed() ([]uint64, error) {
	allowed, _ := m.mask(context.Background())
	return allowed, m.err
}

// Accept adds a token to the answer. If that is slow work it is deferred, and its error comes from the next call.
func (m *Matcher) Accept(token int32) error {
	if token < 0 || int(token) >= len(m.vocabulary.texts) {
		return fmt.Errorf("there is no token %d", token)
	}
	if m.deferred != nil {
		_ = m.workSlowly(context.Background(), func() {})
	}
	if m.err == nil && !m.advance(token, quickLimits()) {
		m.deferred = []int32{token}
	}
	m.allowed, m.isSlow = nil, m.deferred != nil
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

func (m *Matcher) mask(ctx context.Context) (allowed []uint64, err error) {
	allowed = m.quickMask()
	if allowed == nil && m.err == nil {
		err = m.workSlowly(ctx, func() { allowed = m.maskWithin(slowLimits()) })
	}
	return allowed, err
}

func (m *Matcher) quickMask() []uint64 {
	if m.isSlow || m.err != nil {
		return nil
	}
	allowed := m.maskWithin(quickLimits())
	m.isSlow = allowed == nil
	return allowed
}

// workSlowly waits for its turn, takes the deferred token, and then calls work.
func (m *Matcher) workSlowly(ctx context.Context, work func()) error {
	if err := m.vocabulary.slowWork.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer m.vocabulary.slowWork.Release(1)
	for _, token := range m.deferred {
		m.advance(token, slowLimits())
	}
	m.deferred, m.isSlow = nil, false
	if m.err == nil {
		work()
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

// maskWithin returns nil after an error, or if the mask is beyond the limits.
func (m *Matcher) maskWithin(limits limits) []uint64 {
	if m.allowed != nil {
		return m.allowed
	}
	key := maskKey{weak.Make(m.grammar), sha256.Sum256(m.snapshot)}
	allowed, isCached := m.vocabulary.masks.Get(key)
	if !isCached {
		a := newAutomaton(m.grammar, limits)
		allowed = m.vocabulary.walk(a, m.snapshot)
		if !m.withinLimits(a) {
			return nil
		}
		if !slices.ContainsFunc(allowed, func(word uint64) bool { return word != 0 }) {
			m.err = errors.New("the model has no token for what the schema needs next")
			return nil
		}
		m.vocabulary.masks.Add(key, allowed)
	}
	if cap(m.snapshot)+8*len(allowed) <= MatcherBytes {
		m.allowed = allowed
	}
	return allowed
}
