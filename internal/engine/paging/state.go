package paging

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// A state cannot be cut back as keys and values can. So a model with one reuses a prefix only up to a position whose
// state was saved, and a sequence whose state is not that of its computed positions starts again from there.

const (
	// promptTail is how many of a prompt's last tokens the next turn may lack, such as an opened thought.
	promptTail = 8
	// saveEvery bounds what is lost when a long prefill is cancelled.
	saveEvery = 8192
	// leastBranchGain is the fewest positions that a state at a branch must save later prompts.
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
	return t.pager.Pool.StatePages
}

func (t *Table) StatePages() int {
	return (1+len(t.saved))*t.pager.Pool.StatePages - t.MissingStatePages()
}

func (t *Table) HasStateAt(positions int) bool { return t.state != nil && t.stateAt == positions }

// IsStateStale reports whether the sequence cannot go on from its computed positions. It must not be in a pass.
func (t *Table) IsStateStale() bool { return t.pager.HasState() && t.stateAt != t.Computed }

func (t *Table) RestartIfStale() {
	if t.IsStateStale() {
		t.leaveToCache()
		t.Cached = 0
	}
}

// commitState records whether a state that was written from outside is that of the computed positions.
func (t *Table) commitState(isValid bool) {
	t.stateAt = -1
	if isValid && (t.state != nil || t.Computed == 0) {
		t.stateAt = t.Computed
	}
	t.RestartIfStale()
}

// RestoreState makes the state that of the computed positions, if the prefix cache has it.
func (t *Table) RestoreState() {
	if !t.IsStateStale() {
		return
	}
	entry, position := t.pager.Prefixes.LastState(t.Root, t.Tokens[:t.Computed])
	if entry != nil && position == t.Computed {
		t.copyState(entry.State, position, entry)
		t.pager.Prefixes.TouchState(entry)
	}
}

func (t *Table) copyState(source device.Page, position int, checkpoint *kv.Entry) {
	t.state.CopyFrom(source)
	if t.pager.Pool.Mirror != nil {
		t.pager.Pool.Mirror.Copied(t.state, source, 0)
	}
	t.stateAt, t.checkpoint = position, checkpoint
}

// FindBranch notes where the tokens up to end leave those in the cache, as after a system prompt. Other prompts
// will leave there too, so a state will be saved there.
func (t *Table) FindBranch(end int) {
	if t.pager.HasState() {
		t.branch = t.pager.Prefixes.Match(t.Root, t.Tokens[:end]) / kv.PagePositions * kv.PagePositions
		if t.branch-t.CachedEnd(end) < leastBranchGain {
			t.branch = 0
		}
	}
}

// saveStateDuring has a segment save a state where later prompts may go on from, if there is memory to spare.
// A pass saves one state, so the segment may be cut short.
func (t *Table) saveStateDuring(segment *model.Segment) {
	p := t.pager
	if !p.HasState() || !t.IsSharing() || p.Available() < p.Pool.StatePages {
		return
	}
	start, end := segment.Position, segment.Position+len(segment.Tokens)
	points := []int{t.branch, (len(t.Tokens) - promptTail) / kv.PagePositions * kv.PagePositions, end / saveEvery * saveEvery}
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
		segment.Tokens = segment.Tokens[:segment.SaveAfter]
	}
	t.saved = append(t.saved, savedState{state, point})
}

func (t *Table) shareSavedStates() {
	t.saved = slices.DeleteFunc(t.saved, func(saved savedState) bool {
		pages := kv.PagesFor(saved.position)
		if saved.position > t.Computed || pages > len(t.Shared) {
			return false
		}
		t.checkpoint = t.Shared[pages-1]
		t.pager.Prefixes.AddState(t.checkpoint, saved.position, saved.state)
		return true
	})
}

// shareState gives the prefix cache the table's own state, if it has all the pages before that.
func (t *Table) shareState() {
	if t.HasStateAt(t.Computed) && len(t.Shared) == kv.PagesFor(t.Computed) {
		t.pager.Prefixes.AddState(t.Shared[len(t.Shared)-1], t.Computed, t.state)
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
	t.state, t.stateAt, t.saved, t.checkpoint = nil, 0, nil, nil
}
