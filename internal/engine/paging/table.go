package paging

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/round"
)

// Table is a sequence's tokens, and the pages with the KV of those that were computed. Only its methods change it, so
// callers must not write to the slices that they return.
type Table struct {
	Changed sync.Cond    // signals a change of the tokens, the computed positions or the pages
	Job     *experts.Job // the expert cache's record of the sequence; nil for a dense model
	// IsTight keeps the last page narrow where the pool can, so that little of it is empty. Set it before the first page.
	IsTight bool

	tokens       []int32
	promptTokens int // how many tokens came with the first call, or with the hand-off
	computed     int // positions whose KV is in pages
	inPasses     int // the positions after those, which are being computed
	cached       int // positions that came from the prefix cache
	preemptions  int

	spans      []model.Span
	spanHashes []SpanHash
	symbols    []int32 // nil without spans

	pages     []device.Page
	shared    []*kv.Entry // the first pages, which are the prefix cache's and must not be written to
	root      kv.Key      // zero if the sequence shares nothing
	promptKey kv.Key      // the same for duplicate prompts; zero if it can have no duplicate

	isPrivate  bool // its KV may be edited, so its pages are never shared, taken away or computed again
	isWide     bool // see PrepareForEdits
	isReleased bool
	inherited  *kv.Age // nil unless it is another worker's sequence, on its way into the prefix cache

	pager *Pager

	// Of a model with a state:
	state         device.Page
	stateAt       int // the positions that state has seen, or will have when its passes end
	saved         []savedState
	spare         device.Page // takes the state from before a step's drafts
	spareUsedAt   int         // a position
	replays       int
	branch        int       // where the prompt differs from cached ones, if a state is to be saved there
	nextTurnState *kv.Entry // the entry with the state that the next turn most likely starts from

	hasFetchedState bool // until the first pass
}

// NewTable returns an empty table, which shares pages with those of the same root.
func (p *Pager) NewTable(root kv.Key, job *experts.Job) *Table {
	return &Table{Changed: sync.Cond{L: p.Mutex}, Job: job, root: root, pager: p}
}

func (t *Table) Tokens() []int32      { return t.tokens }
func (t *Table) PromptTokens() int    { return t.promptTokens }
func (t *Table) Computed() int        { return t.computed }
func (t *Table) InPasses() int        { return t.inPasses }
func (t *Table) Cached() int          { return t.cached }
func (t *Table) Preemptions() int     { return t.preemptions }
func (t *Table) Pages() []device.Page { return t.pages }
func (t *Table) Shared() []*kv.Entry  { return t.shared }
func (t *Table) Root() kv.Key         { return t.root }
func (t *Table) PromptKey() kv.Key    { return t.promptKey }
func (t *Table) IsPrivate() bool      { return t.isPrivate }
func (t *Table) IsReleased() bool     { return t.isReleased }
func (t *Table) IsComputed() bool     { return t.computed == len(t.tokens) }

func (t *Table) CountPreemption()  { t.preemptions++ }
func (t *Table) CountAllAsCached() { t.cached = len(t.tokens) }
func (t *Table) UndoPrivatize()    { t.isPrivate = false }
func (t *Table) MarkReleased()     { t.isReleased = true }

func (t *Table) Append(tokens ...int32) {
	t.appendTokens(tokens)
	t.promptTokens = cmp.Or(t.promptTokens, len(tokens)) // the first tokens are the prompt
	t.Changed.Broadcast()
}

// Reached returns the first position that is neither computed nor in a pass.
func (t *Table) Reached() int { return t.computed + t.inPasses }

func (t *Table) PagesNeeded() int { return kv.PagesFor(len(t.tokens)) }
func (t *Table) Pending() int     { return max(0, len(t.tokens)-t.Reached()) }

// FreePositions returns how many positions the table's pages have after Reached, without those of a span that does not fit.
func (t *Table) FreePositions() int { return t.FitRows(t.Positions() - t.Reached()) }

// Positions returns how many the table's pages have room for.
func (t *Table) Positions() int { return t.pager.Pool.Positions(t.pages) }

// positionsIn returns how many positions the table will have room for, once it has grown to so many pages.
func (t *Table) positionsIn(pages int) int {
	pool := &t.pager.Pool
	// To widen a page, the pool must have a free one. A table that fills the pool would wait for that for ever.
	isSmall := pages+pool.StatePages <= pool.Limit/2
	hasLastToken := pages == t.PagesNeeded()
	if t.IsTight && pool.HasNarrowPages() && isSmall && hasLastToken {
		return round.Up(len(t.tokens), kv.NarrowStep)
	}
	return pages * kv.PagePositions
}

// MissingPages returns how many more the table must take, to have so many pages and its state.
func (t *Table) MissingPages(pages int) int {
	if more := t.positionsIn(pages) - t.Positions(); more > 0 {
		return kv.PagesFor(more)*t.pageCost() + t.MissingStatePages()
	}
	return pages - len(t.pages) + t.MissingStatePages()
}

// Page returns a page, or the state for kv.StateIndex. It is nil if the table has lost it.
func (t *Table) Page(index int) device.Page {
	switch {
	case index == kv.StateIndex:
		return t.state
	case index < len(t.pages):
		return t.pages[index]
	}
	return nil
}

// Grow takes pages until there are so many, and the state if the table lacks one. They must be available.
func (t *Table) Grow(pages int) (err error) {
	positions := t.positionsIn(pages)
	t.pager.MakeRoom(t.MissingPages(pages) - t.MissingStatePages())
	if t.isWide {
		t.pages, err = t.pager.Pool.GrowWide(t.pages, pages)
		return err
	}
	t.pages, err = t.pager.Pool.GrowTo(t.pages, positions)
	if err == nil && t.MissingStatePages() > 0 {
		t.state, err = t.pager.NewState()
	}
	return err
}

// BeginRows returns up to rows pending tokens for a pass. Commit ends them, or ShortenRows.
func (t *Table) BeginRows(rows int, isDecode bool) model.Segment {
	start := t.Reached()
	segment := model.Segment{
		Tokens: t.tokens[start:][:rows], Position: start, Pages: t.pages[:kv.PagesFor(start+rows)],
		Before: t.tokens[max(0, start-t.pager.model.TokensBefore):start], State: t.state, IsDecode: isDecode, Job: t.Job,
		Spans: t.spans,
	}
	t.saveFetchedState()
	if !isDecode {
		t.saveStateDuring(&segment)
	}
	t.inPasses += len(segment.Tokens)
	t.stateAt, t.replays = t.Reached(), 0
	return segment
}

// Commit records that a pass has computed so many rows, and shares the pages that they fill.
func (t *Table) Commit(rows int) {
	t.computed, t.inPasses = t.computed+rows, t.inPasses-rows
	t.share(kv.PagePositions)
	t.Changed.Broadcast()
}

// ShortenRows leaves only the first rows in passes. A state that has seen the others is lost.
func (t *Table) ShortenRows(rows int) {
	t.inPasses = rows
	t.RestartIfStale()
}

// BeginImport prepares an empty table for a hand-off. Pages that were computed under another root are not shared.
func (t *Table) BeginImport(isPrivate bool, root kv.Key) {
	t.isPrivate = t.isPrivate || isPrivate
	if t.isPrivate || root != t.root {
		t.StopSharing()
	}
}

// CommitImport records that the pages were written from outside, and are valid up to a position.
func (t *Table) CommitImport(valid int) {
	t.computed = max(t.computed, min(valid, t.Positions()))
	t.share(kv.PagePositions)
	t.commitState(valid == len(t.tokens) && t.IsComputed())
}

// CutTo shortens the table to so many pages. No pass may use the rest. A state cannot be rewound, so if the state covers a
// position that is cut, the table leaves all its pages to the prefix cache, and later resumes from the last state saved there.
func (t *Table) CutTo(pages int) {
	p, end := t.pager, pages*kv.PagePositions
	if pages >= len(t.pages) {
		return
	}
	if pages == 0 || t.HasState() && t.computed > end {
		t.leaveToCache()
		return
	}
	shared := min(pages, len(t.shared))
	p.Prefixes.Release(t.shared[shared:]...)
	t.release(t.pages[max(pages, len(t.shared)):])
	t.pages, t.shared, t.computed = t.pages[:pages], t.shared[:shared], min(t.computed, end)
	t.Changed.Broadcast()
}

func (t *Table) Truncate(positions int) error {
	if positions < 1 || positions > t.computed {
		return fmt.Errorf("cannot go back to %d positions from %d", positions, t.computed)
	}
	pages := kv.PagesFor(positions)
	t.pager.model.ClearPositions(t.pages[pages-1], positions-(pages-1)*kv.PagePositions)
	t.release(t.pages[pages:])
	t.pages, t.tokens, t.computed = t.pages[:pages], t.tokens[:positions], positions
	return nil
}

// KeepTokens drops the tokens at all but the given positions, whose KV the caller has already moved to the front.
func (t *Table) KeepTokens(positions []int32) error {
	for to, from := range positions {
		t.tokens[to] = t.tokens[from]
	}
	return t.Truncate(len(positions))
}

// ReplaceWith takes the tokens and the filled pages of draft, which gets the old pages. Both tables must be private.
func (t *Table) ReplaceWith(draft *Table) {
	t.pages, draft.pages = draft.pages, t.pages
	t.tokens, t.computed = draft.tokens, len(draft.tokens)
}

// PopToken removes the last token of a private table, and copies its page to backup. restore puts both back.
func (t *Table) PopToken(backup []byte) (token int32, restore func()) {
	last := len(t.tokens) - 1
	t.pages[last/kv.PagePositions].Read(backup, 0)
	token, t.tokens, t.computed = t.tokens[last], t.tokens[:last], last
	return token, func() {
		t.pages[last/kv.PagePositions].Write(0, backup)
		t.tokens, t.computed = append(t.tokens[:last], token), last+1
	}
}

// Close leaves what was computed to the prefix cache, and frees the rest.
func (t *Table) Close() {
	p := t.pager
	t.isReleased = true
	// A job that is larger than Room turns the Floor on. It counts with two states: its own, and one saved for the next turn.
	if len(t.pages) > 0 && len(t.pages)+t.ExtraPages()+p.Pool.StatePages > p.Idle.Room {
		p.floorJobs = floorGraceJobs
	} else if len(t.pages) > 0 && t.inherited == nil {
		p.floorJobs = max(0, p.floorJobs-1)
	}
	t.leaveToCache()
	if t.Job != nil {
		t.Job.Close()
	}
}

func (t *Table) Reset() {
	t.FreePages()
	t.cached = 0
}

func (t *Table) FreePages() {
	t.pager.Prefixes.Release(t.shared...)
	t.release(t.pages[len(t.shared):])
	t.freeStates()
	t.pages, t.shared, t.computed = nil, nil, 0
	t.Changed.Broadcast()
}
