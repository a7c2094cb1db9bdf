package paging

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// Unlike keys and values, a state cannot be rewound. So a model with a state reuses a prefix only up to a position whose state
// was saved. A sequence whose state does not match its computed positions is stale, and restarts from such a position.

const (
	// promptTail is how many of a prompt's last tokens a saved state leaves out. The next turn may lack them, as with <think>.
	promptTail = 8
	// saveEvery is the positions between saved states. It bounds what is lost when a long prefill is cancelled.
	saveEvery = 8192
	// leastBranchGain is the fewest positions that later prompts must gain for a state to be saved at a branch.
	leastBranchGain = 2 * kv.PagePositions
)

// savedState is a state that waits for its page to enter the prefix cache.
type savedState struct {
	state    device.Page
	position int
}

func (t *Table) MissingStatePages() int {
	if t.state != nil {
		return 0
	}
	return t.Sizes().StatePages
}

// ExtraPages returns what the table takes of the pool beside one for each of its pages: its states, or the rest of its wide pages.
func (t *Table) ExtraPages() int {
	if t.isWide {
		return t.Cost(len(t.pages)) - len(t.pages)
	}
	states := 1 + len(t.saved)
	if t.spare != nil {
		states++
	}
	return states*t.pager.Pool.StatePages - t.MissingStatePages()
}

func (t *Table) HasStateAt(positions int) bool { return t.state != nil && t.stateAt == positions }

// IsStateStale reports whether the sequence cannot go on from its computed positions. It must not be in a pass.
func (t *Table) IsStateStale() bool { return t.HasState() && t.stateAt != t.computed }

func (t *Table) RestartIfStale() {
	if t.IsStateStale() {
		t.leaveToCache()
		t.cached = 0
	}
}

// commitState records whether a state that was written from outside is that of the computed positions.
func (t *Table) commitState(isValid bool) {
	t.stateAt = -1
	if isValid && (t.state != nil || t.computed == 0) {
		t.stateAt = t.computed
	}
	t.RestartIfStale()
}

// RestoreState replaces a stale state with the one saved for the computed positions, if the prefix cache has it.
func (t *Table) RestoreState() {
	if !t.IsStateStale() {
		return
	}
	entry, position := t.pager.Prefixes.LastState(t.root, t.Symbols()[:t.computed])
	if entry != nil && position == t.computed {
		t.copyState(entry.State, position, entry)
		if t.inherited == nil {
			t.pager.Prefixes.TouchState(entry)
		}
	}
}

func (t *Table) copyState(source device.Page, position int, nextTurnState *kv.Entry) {
	t.state.CopyFrom(source)
	if t.pager.Pool.Mirror != nil {
		t.pager.Pool.Mirror.Copied(t.state, source, 0)
	}
	t.stateAt, t.nextTurnState = position, nextTurnState
}

// FindBranch notes where the tokens up to end begin to differ from those in the prefix cache, such as after a system prompt.
// Other prompts will probably differ at the same place, so a state will be saved there.
func (t *Table) FindBranch(end int) {
	if t.pager.HasState() {
		t.branch = t.pager.Prefixes.Match(t.root, t.Symbols()[:end]) / kv.PagePositions * kv.PagePositions
		if t.branch-t.CachedEnd(end) < leastBranchGain {
			t.branch = 0
		}
	}
}

// saveStateDuring asks a segment to save a state at a position that later prompts may start from, if there is memory to spare. A
// segment can save only one, so it is cut short if it holds several such positions.
func (t *Table) saveStateDuring(segment *model.Segment) {
	p := t.pager
	if !p.HasState() || !t.IsSharing() || p.Available() < p.Pool.StatePages {
		return
	}
	start, end := segment.Position, segment.Position+len(segment.Tokens)
	points := []int{t.branch, end / saveEvery * saveEvery}
	points = append(points, t.lastSavePoints(start)...)
	points = slices.DeleteFunc(points, func(point int) bool {
		return point <= start || point > end || point/kv.PagePositions+p.Pool.StatePages > p.Idle.Most
	})
	if len(points) == 0 {
		return
	}
	state, err := p.NewState()
	if err != nil {
		p.log.Debug("a state is not saved", "error", err)
		return
	}
	point := slices.Min(points)
	segment.Saved, segment.SaveAfter = state, point-start
	if slices.Max(points) > point {
		_, cut := t.Uncut(point)
		segment.Tokens = segment.Tokens[:cut-start]
	}
	t.saved = append(t.saved, savedState{state, point})
}

// lastSavePoints returns where the next turn may start, and another question about the last picture, if that ends after start. A
// page has one state, and the picture's goes first: without it, the picture would be encoded again.
func (t *Table) lastSavePoints(start int) []int {
	tail := (len(t.tokens) - promptTail) / kv.PagePositions * kv.PagePositions
	if len(t.spans) == 0 {
		return []int{tail}
	}
	picture := t.spans[len(t.spans)-1].End()
	if picture > start && kv.PagesFor(tail) <= kv.PagesFor(picture) {
		return []int{picture}
	}
	return []int{picture, tail}
}

func (t *Table) shareSavedStates() {
	t.saved = slices.DeleteFunc(t.saved, func(saved savedState) bool {
		pages := kv.PagesFor(saved.position)
		if saved.position > t.computed || pages > len(t.shared) {
			return false
		}
		t.nextTurnState = t.shared[pages-1]
		if own := saved.position % kv.PagePositions; own > 0 { // the end of a picture
			t.nextTurnState.EndTurn(own)
		}
		t.pager.Prefixes.AddState(t.nextTurnState, saved.position, saved.state)
		return true
	})
}

// shareState gives the table's own state to the prefix cache, if the cache has all the pages that lead to it.
func (t *Table) shareState() {
	if t.HasStateAt(t.computed) && len(t.shared) == kv.PagesFor(t.computed) {
		if last := t.shared[len(t.shared)-1]; t.inherited == nil {
			t.pager.Prefixes.AddState(last, t.computed, t.state)
		} else {
			t.pager.Prefixes.AddOldState(last, t.computed, t.state, *t.inherited)
		}
		t.state = nil
	}
}

func (t *Table) freeStates() {
	for _, saved := range t.saved {
		t.pager.Pool.ReleaseState(saved.state)
	}
	if t.state != nil {
		t.pager.Pool.ReleaseState(t.state)
	}
	t.FreeSpareState()
	t.hasFetchedState = false
	t.state, t.stateAt, t.saved, t.nextTurnState, t.replays = nil, 0, nil, nil, 0
}
