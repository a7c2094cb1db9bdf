package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// A recurrent layer's state cannot be cut back as keys and values can. So such a model reuses a prefix
// only up to a position whose state was saved, and a sequence whose state is not that of its computed
// positions starts again from there.

const (
	// promptTail is how many of a prompt's last tokens the next turn may lack, such as an opened thought.
	promptTail = 8
	// saveEvery bounds what is lost when a long prefill is cancelled.
	saveEvery = 8192
	// leastBranchGain is the fewest positions for which the end of a shared start is worth a state.
	leastBranchGain = 2 * kv.PagePositions
)

// savedState is a state that waits for its page to enter the prefix cache.
type savedState struct {
	state    device.Page
	position int
}

func (e *Engine) isRecurrent() bool { return e.pool.StatePages > 0 }

// newState takes a state, whose pages must be available.
func (e *Engine) newState() (device.Page, error) {
	e.makeRoom(e.pool.StatePages)
	return e.pool.NewState()
}

// missingStatePages is the memory that the sequence has yet to take for its state.
func (s *Sequence) missingStatePages() int {
	if s.state != nil {
		return 0
	}
	return s.engine.pool.StatePages
}

func (s *Sequence) statePages() int {
	return (1+len(s.saved))*s.engine.pool.StatePages - s.missingStatePages()
}

// isStateStale reports whether the sequence cannot go on from its computed positions. It must not be in a pass.
func (s *Sequence) isStateStale() bool { return s.engine.isRecurrent() && s.stateAt != s.computed }

func (s *Sequence) restartIfStale() {
	if s.isStateStale() {
		s.dropPages()
		s.cached = 0
	}
}

// trustState settles a state that was written from outside: it is that of the computed positions, or rubbish.
func (s *Sequence) trustState(isWhole bool) {
	if s.stateAt = -1; isWhole && (s.state != nil || s.computed == 0) {
		s.stateAt = s.computed
	}
	s.restartIfStale()
}

// restoreState makes the state that of the computed positions, if the prefix cache has it.
func (s *Sequence) restoreState() {
	if !s.isStateStale() {
		return
	}
	e := s.engine
	if entry, position := e.prefixes.LastState(s.root, s.tokens[:s.computed]); entry != nil && position == s.computed {
		s.state.CopyFrom(entry.State)
		e.leader.copied(copyState, s.state, entry.State, 0)
		s.stateAt, s.turningPoint = position, entry
		e.prefixes.TouchState(entry)
	}
}

// noteBranch finds where the prompt leaves what the cache has seen, as after a system prompt. Other
// prompts will leave there too.
func (c *call) noteBranch() {
	s := c.sequence
	if s.engine.isRecurrent() {
		c.branch = s.engine.prefixes.Match(s.root, s.tokens[:c.reusable()]) / kv.PagePositions * kv.PagePositions
		if c.branch-s.cachedEnd(c.reusable()) < leastBranchGain {
			c.branch = 0
		}
	}
}

// saveDuring has a chunk save a state where later prompts may go on from, if there is memory to spare.
// A pass saves one state, so the chunk may be cut short.
func (c *call) saveDuring(part *model.Segment) {
	s, e := c.sequence, c.sequence.engine
	if !e.isRecurrent() || !s.isSharing() || e.available() < e.pool.StatePages {
		return
	}
	start, end := part.Position, part.Position+len(part.Tokens)
	points := []int{c.branch, (len(s.tokens) - promptTail) / kv.PagePositions * kv.PagePositions, end / saveEvery * saveEvery}
	points = slices.DeleteFunc(points, func(point int) bool {
		return point <= start || point > end || point/kv.PagePositions+e.pool.StatePages > e.idle.Most
	})
	if len(points) == 0 {
		return
	}
	state, err := e.newState()
	if err != nil {
		e.log.Debug("a state is not saved", "error", err)
		return
	}
	point := slices.Min(points)
	if part.Saved, part.SaveAfter = state, point-start; slices.Max(points) > point {
		part.Tokens = part.Tokens[:part.SaveAfter]
	}
	s.saved = append(s.saved, savedState{state, point})
}

// shareStates gives the prefix cache the saved states whose pages it has.
func (s *Sequence) shareStates() {
	s.saved = slices.DeleteFunc(s.saved, func(saved savedState) bool {
		pages := kv.PagesFor(saved.position)
		if saved.position > s.computed || pages > len(s.shared) {
			return false
		}
		s.turningPoint = s.shared[pages-1]
		s.engine.prefixes.AddState(s.turningPoint, saved.position, saved.state)
		return true
	})
}

// leaveState gives the prefix cache the state of a sequence whose pages it has, all of them.
func (s *Sequence) leaveState() {
	if s.state != nil && !s.isStateStale() && len(s.shared) == kv.PagesFor(s.computed) {
		s.engine.prefixes.AddState(s.shared[len(s.shared)-1], s.computed, s.state)
		s.state = nil
	}
}

func (s *Sequence) forgetStates() {
	for _, saved := range s.saved {
		s.engine.pool.ReleaseState(saved.state)
	}
	if s.state != nil {
		s.engine.pool.ReleaseState(s.state)
	}
	s.state, s.stateAt, s.saved, s.turningPoint = nil, 0, nil, nil
}
