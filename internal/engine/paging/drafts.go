package paging

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// Drafts are rows of a decode step that are not among the table's tokens. They join those only once they are accepted, so nothing
// shares, exports or reports the others. The KV of a rejected draft stays behind the computed positions, where no query looks, until
// the next token overwrites it. That holds for a sliding window's ring buffer too, which has spare rows.
//
// A recurrent state cannot forget a row. So the step saves the state from before the drafts in a spare one. If any is rejected, the
// table goes back to that state, and the next step replays the accepted ones.

func (t *Table) lacksSpareState() bool { return t.pager.model.IsRecurrent && t.spare == nil }

// DraftRoom returns how many drafts may follow the table's tokens. They take no page of their own.
func (t *Table) DraftRoom() int {
	// A spare state is taken only where as much again is left for others.
	if t.lacksSpareState() && (t.pager.IsShort || t.pager.Available() < 2*t.pager.Pool.StatePages) {
		return 0
	}
	return max(0, t.Positions()-len(t.tokens))
}

// PrepareDrafts reports whether the table can take back drafts. It may release the lock, as MakeRoom does.
func (t *Table) PrepareDrafts() bool {
	if t.DraftRoom() == 0 {
		return false
	}
	if t.lacksSpareState() {
		spare, err := t.pager.NewState()
		if err != nil {
			t.pager.log.Debug("there is no state for drafts", "error", err)
			return false
		}
		t.spare, t.spareUsedAt = spare, t.computed
	}
	return true
}

// AddDrafts appends drafts to the segment that has the table's last token. AcceptDrafts must come before Commit.
func (t *Table) AddDrafts(segment *model.Segment, drafts []int32) {
	if t.spare != nil {
		segment.Saved, segment.SaveAfter, t.spareUsedAt = t.spare, len(segment.Tokens), t.computed
	}
	t.inPasses += len(drafts)
	t.stateAt = t.Reached()
	segment.Tokens, segment.Pages = slices.Concat(segment.Tokens, drafts), t.pages[:kv.PagesFor(t.Reached())]
	segment.Logits += len(drafts)
}

// AcceptDrafts appends the first drafts to the tokens, and takes back the rest. It returns the rows to commit.
func (t *Table) AcceptDrafts(accepted []int32) (rows int) {
	t.appendTokens(accepted)
	if t.Reached() > len(t.tokens) && t.spare != nil {
		t.state, t.spare, t.replays = t.spare, t.state, len(accepted)
	}
	t.stateAt = len(t.tokens) - t.replays
	t.inPasses = t.stateAt - t.computed
	return t.inPasses
}

// Replays returns how many of the pending tokens are accepted drafts that the state has to see again.
func (t *Table) Replays() int { return t.replays }

// spareLinger is for how many positions a spare state is kept without drafts. To take a new one costs about as much as a step.
const spareLinger = 32

// TrimSpareState frees a spare state that has been idle, or whose pages are needed.
func (t *Table) TrimSpareState() {
	if t.pager.IsShort || t.computed > t.spareUsedAt+spareLinger {
		t.FreeSpareState()
	}
}

// FreeSpareState must not be called while the table is in a pass.
func (t *Table) FreeSpareState() {
	if t.spare != nil {
		t.pager.Pool.ReleaseState(t.spare)
		t.spare = nil
	}
}
