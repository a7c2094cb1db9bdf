package paging

import (
	"io"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

// Stock is what the prefix cache has of a prompt, in memory or on disk, for another worker. It ends where a sequence of this worker
// could resume. It holds no page, so a slow reader takes no memory from running jobs, and may find that a page has been evicted.
// Its methods take the lock themselves.
type Stock struct {
	Positions int

	pager *Pager
	keys  []kv.Key // of each page
}

// FindStock looks for the KV of symbols, up to position end. It takes the lock itself.
func (p *Pager) FindStock(root kv.Key, symbols []int32, end int) *Stock {
	t := p.NewTable(root, nil)
	t.tokens = symbols
	if keys := t.keysOnDisk(symbols[:end]); len(keys) > 0 {
		return &Stock{len(keys) * kv.PagePositions, p, keys}
	}
	keys := append([]kv.Key{root}, kv.Keys(root, symbols[:end])...)
	p.Lock()
	defer p.Unlock()
	s := &Stock{Positions: t.CachedEnd(end), pager: p}
	if s.Positions == 0 {
		return s
	}
	before := kv.PagesFor(s.Positions) - 1
	last, _ := p.Prefixes.Closest(keys[before], symbols[before*kv.PagePositions:])
	if p.HasState() {
		last, _ = p.Prefixes.LastState(root, symbols[:end])
	}
	s.keys = append(keys[1:before+1], last.Key)
	return s
}

// Write writes a page, or the state for kv.StateIndex. What it wrote is valid only if it returns nil.
func (s *Stock) Write(w io.Writer, index int, buffer []byte) error {
	p, last := s.pager, len(s.keys)-1
	file := &pageFile{mu: p.Mutex, page: func() device.Page { return p.Prefixes.Page(s.keys[index]) }, size: p.Pool.PageBytes}
	if index == kv.StateIndex {
		file.size = p.Pool.StateBytes
		file.page = func() device.Page { return p.Prefixes.State(s.keys[last], s.Positions-last*kv.PagePositions) }
	}
	p.Lock()
	isInMemory := file.page() != nil
	p.Unlock()
	switch {
	case isInMemory:
		_, err := io.CopyBuffer(w, io.LimitReader(file, int64(file.size)), buffer)
		return err
	case p.disk == nil || index == kv.StateIndex && s.Positions%kv.PagePositions > 0:
		return errPageGone
	case index != kv.StateIndex:
		return p.disk.store.Load(s.keys[index], w)
	}
	unpadded := &clippedWriter{w, file.size}
	for piece := range p.Pool.StatePages {
		if err := p.disk.store.Load(s.keys[last].StatePiece(piece), unpadded); err != nil {
			return err
		}
	}
	return nil
}

// clippedWriter drops all but its first bytes.
type clippedWriter struct {
	w         io.Writer
	leftBytes int
}

func (c *clippedWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p[:min(len(p), c.leftBytes)])
	c.leftBytes -= n
	return len(p), err
}

// Holds reports whether a whole page is in memory or on disk. It takes the lock itself.
func (p *Pager) Holds(key kv.Key) bool {
	p.Lock()
	isInMemory := p.Prefixes.Page(key) != nil
	p.Unlock()
	return isInMemory || p.disk != nil && p.disk.store.Has(key)
}

// BeginInheriting gives an empty table the symbols of another worker's sequence, which it must never compute. It takes only as many
// as the prefix cache can keep without evicting a fresher sequence, and returns how many. That is zero if there is no room.
func (t *Table) BeginInheriting(root kv.Key, symbols []int32, age kv.Age) (positions int) {
	p := t.pager
	hasFloor := p.floorJobs > 0 || kv.PagesFor(len(symbols))+2*p.Pool.StatePages > p.Idle.Room // as Close will find
	kept := p.Prefixes.Idle() - p.Prefixes.Staler(age, kv.Keys(root, symbols))
	room := min(p.idleLimit(0, hasFloor), p.Available()) - kept - p.Pool.StatePages
	if room <= 0 {
		return 0
	}
	positions = min(len(symbols), (p.Prefixes.Prefix(root, symbols).Pages+room)*kv.PagePositions)
	t.root, t.inherited = root, &age
	t.Append(symbols[:positions]...)
	return positions
}

// BeginFetch prepares a new table for KV from another worker. A state from the disk goes to the prefix cache, in case the fetch fails.
func (t *Table) BeginFetch() {
	if t.HasState() && t.computed > 0 {
		t.leaveToCache()
		t.cached = 0
	}
}

// CommitFetchedPage records that a page was written from outside, and is valid up to position end at most. The table must have it.
func (t *Table) CommitFetchedPage(index, end int) {
	start := index * kv.PagePositions
	if end < start+kv.PagePositions {
		t.pager.model.CopyPositions(t.pages[index], t.pages[index], end-start)
	}
	t.skipTo(min(end, start+kv.PagePositions))
	t.share(kv.PagePositions)
}

// EndFetch ends a fetch. The pages that were committed stay, but a model with a state can resume from them only if that has come too.
func (t *Table) EndFetch(isComplete bool) {
	if next := kv.PagesFor(t.computed); !isComplete && next < len(t.pages) {
		t.pager.model.CopyPositions(t.pages[next], t.pages[next], 0) // it may be half written
	}
	t.commitState(isComplete)
	t.hasFetchedState = isComplete && t.HasStateAt(t.computed)
}

// saveFetchedState leaves a copy of a fetched state to the prefix cache, before a pass changes it. One in the middle of a page is
// not kept, since it would take the place of the state that the next turn needs.
func (t *Table) saveFetchedState() {
	p, hasFetched := t.pager, t.hasFetchedState
	t.hasFetchedState = false
	if !hasFetched || t.computed%kv.PagePositions > 0 || p.Available() < p.Pool.StatePages ||
		t.computed/kv.PagePositions+p.Pool.StatePages > p.Idle.Most {
		return
	}
	if state, err := p.NewState(); err == nil { // without memory, the next such prompt fetches it again
		state.CopyFrom(t.state)
		t.saved = append(t.saved, savedState{state, t.computed})
	}
}
