package paging

import (
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// Table is a sequence's tokens, and the pages with the KV of those that were computed.
type Table struct {
	Changed sync.Cond    // Tokens, Computed or Pages
	Job     *experts.Job // the expert cache's record of the sequence; nil for a dense model

	Tokens       []int32
	PromptTokens int // those of the first call, or of the hand-off
	Computed     int // positions whose KV is in Pages
	InPasses     int // the positions after those, which are being computed
	Cached       int // positions that came from the prefix cache
	Preemptions  int

	Pages     []device.Page
	Shared    []*kv.Entry // the first pages, which are the prefix cache's and must not be written to
	Root      kv.Key      // zero if the sequence shares nothing
	PromptKey kv.Key      // the same for duplicate prompts; zero if it can have no duplicate

	IsPrivate  bool // its KV may be edited, so its pages are never shared, taken away or computed again
	IsReleased bool

	pager *Pager

	// Of a model with a state:
	state      device.Page
	stateAt    int // the positions that state has seen, or will have when its passes end
	saved      []savedState
	branch     int       // where the prompt leaves those in the cache, if a state is to be saved there
	checkpoint *kv.Entry // with the state that the next turn most likely goes on from
}

// NewTable returns an empty table, which shares pages with those of the same root.
func (p *Pager) NewTable(root kv.Key) *Table {
	return &Table{Changed: sync.Cond{L: p.Mutex}, Root: root, pager: p}
}

func (t *Table) IsComputed() bool { return t.Computed == len(t.Tokens) }

// Reached returns the first position that no pass has taken up.
func (t *Table) Reached() int { return t.Computed + t.InPasses }

func (t *Table) Pending() int { return len(t.Tokens) - t.Reached() }

// Room returns how many more positions passes can take up in the pages that the table has.
func (t *Table) Room() int { return len(t.Pages)*kv.PagePositions - t.Reached() }

// MissingPages returns how many more the table must take, to have so many pages and its state.
func (t *Table) MissingPages(pages int) int { return pages - len(t.Pages) + t.MissingStatePages() }

// Page returns a page, or the state for kv.StateIndex. It is nil if the table has lost it.
func (t *Table) Page(index int) device.Page {
	switch {
	case index == kv.StateIndex:
		return t.state
	case index < len(t.Pages):
		return t.Pages[index]
	}
	return nil
}

// Grow takes pages until there are so many, and the state if the table lacks one. They must be available.
func (t *Table) Grow(pages int) (err error) {
	t.Pages, err = t.pager.Grow(t.Pages, pages)
	if err == nil && t.MissingStatePages() > 0 {
		t.state, err = t.pager.NewState()
	}
	return err
}

// BeginRows returns up to rows pending tokens for a pass. Commit or AbortRows ends them.
func (t *Table) BeginRows(rows int, isDecode bool) model.Segment {
	start := t.Reached()
	segment := model.Segment{
		Tokens: t.Tokens[start:][:rows], Position: start, Pages: t.Pages[:kv.PagesFor(start+rows)],
		State: t.state, IsDecode: isDecode, Job: t.Job,
	}
	if !isDecode {
		t.saveStateDuring(&segment)
	}
	t.InPasses += len(segment.Tokens)
	t.stateAt = t.Reached()
	return segment
}

// Commit records that a pass has computed so many rows, and shares the pages that they fill.
func (t *Table) Commit(rows int) {
	t.Computed, t.InPasses = t.Computed+rows, t.InPasses-rows
	t.share(kv.PagePositions)
	t.Changed.Broadcast()
}

func (t *Table) AbortRows() {
	t.InPasses = 0
	t.RestartIfStale()
}

// CommitImport records that the pages were written from outside, and are valid up to a position.
func (t *Table) CommitImport(valid int) {
	t.Computed = max(t.Computed, min(valid, len(t.Pages)*kv.PagePositions))
	t.share(kv.PagePositions)
	t.commitState(valid == len(t.Tokens) && t.IsComputed())
}

// CutTo gives up all but the first pages, beyond which no pass may reach. A state cannot be cut back, so if it has seen a
// position that goes, all pages go to the prefix cache, and the sequence will go on from the last state that is saved there.
func (t *Table) CutTo(pages int) {
	p, end := t.pager, pages*kv.PagePositions
	if pages >= len(t.Pages) {
		return
	}
	if pages == 0 || p.HasState() && t.Computed > end {
		t.leaveToCache()
		return
	}
	shared := min(pages, len(t.Shared))
	p.Prefixes.Release(t.Shared[shared:]...)
	p.Pool.Release(t.Pages[max(pages, len(t.Shared)):])
	t.Pages, t.Shared, t.Computed = t.Pages[:pages], t.Shared[:shared], min(t.Computed, end)
	t.Changed.Broadcast()
}

func (t *Table) Truncate(positions int) error {
	if positions < 1 || positions > t.Computed {
		return fmt.Errorf("cannot go back to %d positions from %d", positions, t.Computed)
	}
	pages := kv.PagesFor(positions)
	t.pager.model.CopyPositions(t.Pages[pages-1], t.Pages[pages-1], positions-(pages-1)*kv.PagePositions)
	t.pager.Pool.Release(t.Pages[pages:])
	t.Pages, t.Tokens, t.Computed = t.Pages[:pages], t.Tokens[:positions], positions
	return nil
}

// Close leaves what was computed to the prefix cache, and frees the rest.
func (t *Table) Close() {
	p := t.pager
	t.IsReleased = true
	// A model with a state also keeps the one at which the next turn may branch off.
	if len(t.Pages) > 0 && len(t.Pages)+t.StatePages()+p.Pool.StatePages > p.Idle.Room {
		p.floorJobs = floorGraceJobs
	} else if len(t.Pages) > 0 {
		p.floorJobs = max(0, p.floorJobs-1)
	}
	t.leaveToCache()
	if t.Job != nil {
		t.Job.Close()
	}
}

func (t *Table) Reset() {
	t.FreePages()
	t.Cached = 0
}

func (t *Table) FreePages() {
	t.pager.Prefixes.Release(t.Shared...)
	t.pager.Pool.Release(t.Pages[len(t.Shared):])
	t.freeStates()
	t.Pages, t.Shared, t.Computed = nil, nil, 0
	t.Changed.Broadcast()
}
