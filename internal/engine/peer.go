package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/sluice/sluice/internal/engine/handoff"
	"github.com/sluice/sluice/internal/engine/kv"
)

// This file takes the start of a prompt from another worker's prefix cache, and peer_holder.go is the other side. Like a hand-off, a
// fetch never waits for memory, and whatever has not arrived is computed.

// PageKey is a kv.Key, for callers that know no engine.
type PageKey = [len(kv.Key{})]byte

var errSlowFetch = errors.New("computing the rest is faster")

// Prompt is a sequence's first tokens, before any is computed.
type Prompt struct {
	sequence *Sequence
	want     handoff.Want
}

// OnPrompt registers use, which gets the prompt of the sequence's first call before that computes, unless the prefix cache would
// not keep it. Its time counts as Usage.Transfer.
func (s *Sequence) OnPrompt(use func(*Prompt)) { s.onPrompt = use }

// offerPrompt calls the function given to OnPrompt. KV may come from elsewhere up to position end.
func (s *Sequence) offerPrompt(c *call, symbols []int32, end int) {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	use := s.onPrompt
	s.onPrompt = nil // the sequence may outlive what that refers to
	if use == nil || !s.isKept() {
		return
	}
	prompt := &Prompt{s, handoff.Want{Root: s.table.Root(), Symbols: symbols, End: end}}
	c.fetchingSince = time.Now()
	e.unlocked(func() { use(prompt) })
	c.usage.Transfer, c.fetchingSince = time.Since(c.fetchingSince), time.Time{}
}

// isKept reports whether later jobs may reuse the sequence's pages. The caller holds the lock.
func (s *Sequence) isKept() bool { return s.table.IsSharing() && s.engine.pager.Idle.Most > 0 }

// PageKeys returns the key of each whole page of the sequence, or nil if the prefix cache does not keep them.
func (s *Sequence) PageKeys() []PageKey {
	s.engine.mu.Lock()
	isKept, root, symbols := s.isKept(), s.table.Root(), s.table.Symbols()
	s.engine.mu.Unlock()
	if !isKept {
		return nil
	}
	return pageKeys(root, symbols)
}

func pageKeys(root kv.Key, symbols []int32) (keys []PageKey) {
	for _, key := range kv.Keys(root, symbols) {
		keys = append(keys, key)
	}
	return keys
}

// PageKeys returns the key of each whole page.
func (p *Prompt) PageKeys() []PageKey { return pageKeys(p.want.Root, p.want.Symbols) }

// Missing returns how many tokens a fetch could spare at best. A split model fetches nothing, since no one part has a page's KV.
func (p *Prompt) Missing() int {
	e := p.sequence.engine
	if e.model.IsSplit() {
		return 0
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return p.want.End - p.present()
}

// present returns the position from which the prompt would be computed now. The caller holds the lock.
func (p *Prompt) present() int {
	t := p.sequence.table
	return max(t.Computed(), t.CachedEnd(p.want.End))
}

// Fetch takes what it lacks from a peer that runs [Engine.ServePrefix], and returns how many tokens that spares, also with an error.
// Before the first page and after each piece it asks isFaster whether so many bytes would come sooner than their tokens are computed.
func (p *Prompt) Fetch(
	ctx context.Context, peer io.ReadWriter, isFaster func(sizeBytes int64, compute time.Duration) bool,
) (tokens int, err error) {
	s, e := p.sequence, p.sequence.engine
	var stock handoff.Stock
	if err := s.codec().WriteWant(peer, p.want); err != nil {
		return 0, err
	}
	if err := handoff.Get(peer, &stock); err != nil {
		return 0, err
	}
	f := fetch{Prompt: p, end: int(stock.Positions), isFaster: isFaster}
	if f.end > p.want.End {
		return 0, errors.New("the peer offers more than was asked for")
	}
	e.mu.Lock()
	f.start, f.perToken = p.present(), cmp.Or(e.prefillSpeed.perToken(), time.Duration(stock.TokenNS))
	first := e.pager.Prefixes.Prefix(p.want.Root, p.want.Symbols[:f.end]).Pages
	e.mu.Unlock()
	if f.end <= f.start || !f.isWorthwhile(s.codec().PrefixBytes(first, f.end), f.start) {
		return 0, handoff.Put(peer, uint32(handoff.Decline))
	}
	err = f.receive(ctx, peer)
	e.mu.Lock()
	defer e.mu.Unlock()
	s.table.EndFetch(err == nil)
	return max(0, s.table.Computed()-f.start), err
}

// fetch brings the KV of the positions from start to end.
type fetch struct {
	*Prompt
	start, end int
	perToken   time.Duration // to compute; zero if neither worker has measured it
	isFaster   func(int64, time.Duration) bool
}

// isWorthwhile compares the bytes that are left with the positions from reached on.
func (f *fetch) isWorthwhile(leftBytes int64, reached int) bool {
	if f.sequence.engine.pager.HasState() {
		reached = f.start // no page is of use without the state
	}
	return f.perToken <= 0 || f.isFaster(leftBytes, time.Duration(f.end-max(f.start, reached))*f.perToken)
}

func (f *fetch) receive(ctx context.Context, peer io.ReadWriter) error {
	s, t, codec := f.sequence, f.sequence.table, f.sequence.codec()
	withPages := func(act func()) error {
		return s.locked(ctx, func() error {
			if len(t.Pages()) < kv.PagesFor(f.end) {
				return errors.New("there is no memory for the pages")
			}
			act()
			return nil
		})
	}
	s.engine.mu.Lock()
	t.BeginFetch()
	s.engine.mu.Unlock()
	first, err := s.allocate(ctx, f.end)
	if err == nil {
		err = withPages(func() {})
	}
	if err == nil {
		err = handoff.Put(peer, uint32(first))
	}
	if err != nil {
		return err
	}
	leftBytes := codec.PrefixBytes(first, f.end)
	store := func(piece handoff.Piece) error {
		s.engine.fetchedPieces.Add(1)
		leftBytes -= int64(len(piece.Bytes))
		if leftBytes > 0 && !f.isWorthwhile(leftBytes, piece.Page*kv.PagePositions) {
			return errSlowFetch
		}
		return withPages(func() { t.Page(piece.Page).Write(piece.Offset, piece.Bytes) })
	}
	return codec.ReadPrefix(peer, first, f.end, store, func(page int) error {
		return withPages(func() {
			if page != kv.StateIndex {
				t.CommitFetchedPage(page, f.end)
			}
		})
	})
}

// prefillSpeed is the mean over about the last speedTokens of prompts, with their waits for experts.
type prefillSpeed struct{ tokens, elapsedNS float64 }

const (
	speedTokens = 8192
	// leastTimedRows leaves out the passes whose time is mostly that of reading the weights, whatever their rows.
	leastTimedRows = kv.PagePositions / 2
)

func (p *prefillSpeed) record(b *batch) {
	if rows := float64(b.rows()); b.kind != decodePass && rows >= leastTimedRows {
		kept := speedTokens / (speedTokens + rows)
		p.tokens, p.elapsedNS = kept*p.tokens+rows, kept*p.elapsedNS+float64(b.elapsed)
	}
}

func (p *prefillSpeed) perToken() time.Duration { return time.Duration(p.elapsedNS / max(1, p.tokens)) }
