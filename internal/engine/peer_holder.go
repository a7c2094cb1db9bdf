package engine

import (
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"time"

	"github.com/sluice/sluice/internal/engine/handoff"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
)

// passedStates is how many of a conversation's last saved states are passed on: that before its prompt's end, and that at its end.
const passedStates = 2

var errNoSharing = errors.New("this worker shares no prefixes: its prefix cache is off, or its model is split")

// Holds reports whether the prefix cache has a whole page.
func (e *Engine) Holds(key PageKey) bool { return e.pager.Holds(key) }

// SharesPrefixes reports whether the engine serves and inherits prefixes.
func (e *Engine) SharesPrefixes() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pager.Idle.Most > 0 && !e.model.IsSplit()
}

func (e *Engine) prefixCodec() handoff.Codec { return handoff.Codec{Sizes: e.pager.Pool.Sizes} }

// ServePrefix answers a peer's [Prompt.Fetch]. The peer must have the same weights and KV type. The root in its request covers
// the rest: the tenant, the release and the kind of device.
func (e *Engine) ServePrefix(peer io.ReadWriter) error {
	if !e.SharesPrefixes() {
		return errNoSharing
	}
	want, err := e.prefixCodec().ReadWant(peer, e.Context())
	if err != nil {
		return err
	}
	stock := e.pager.FindStock(want.Root, want.Symbols, want.End)
	e.mu.Lock()
	perToken := e.prefillSpeed.perToken()
	e.mu.Unlock()
	if err := handoff.Put(peer, handoff.Stock{Positions: uint32(stock.Positions), TokenNS: int64(perToken)}); err != nil {
		return err
	}
	var first uint32
	if err := handoff.Get(peer, &first); err != nil || stock.Positions == 0 || first == handoff.Decline {
		return err
	}
	return e.prefixCodec().WritePrefix(peer, int(first), stock.Positions, func(page int, buffer []byte) error {
		return stock.Write(peer, page, buffer)
	})
}

// Conversations yields the sequences in the prefix cache's memory, beginning with those that it would keep longest. Each has the
// keys of its pages, of which the last may be partial, and a function that gives it to a peer that runs [Engine.Inherit].
func (e *Engine) Conversations() iter.Seq2[[]PageKey, func(peer io.ReadWriter) error] {
	return func(yield func([]PageKey, func(io.ReadWriter) error) bool) {
		if !e.SharesPrefixes() {
			return
		}
		e.mu.Lock()
		tips := e.pager.Prefixes.Tips()
		e.mu.Unlock()
		for _, tip := range tips {
			e.mu.Lock()
			path := e.pager.Prefixes.PathTo(tip)
			e.mu.Unlock()
			keys, ends := pageKeys(path.Root, path.Tokens), []int{len(path.Tokens)}
			if len(path.Tokens)%kv.PagePositions > 0 {
				keys = append(keys, tip)
			}
			if e.pager.HasState() {
				ends = path.States[max(0, len(path.States)-passedStates):]
			}
			if len(keys) > 0 && len(ends) > 0 && !yield(keys, func(peer io.ReadWriter) error { return e.passOn(peer, path, ends) }) {
				return
			}
		}
	}
}

// passing begins the dialogue in which a conversation is passed on.
type passing struct {
	Prefixes uint8
	Age      kv.Age
}

// passOn writes a passing. For each prefix it then says what the peer should want, and serves that.
func (e *Engine) passOn(peer io.ReadWriter, path kv.Path, ends []int) error {
	err := handoff.Put(peer, passing{uint8(len(ends)), path.Age})
	for _, end := range ends {
		if err == nil {
			err = e.prefixCodec().WriteWant(peer, handoff.Want{Root: path.Root, Symbols: path.Tokens[:end], End: end})
		}
		if err == nil {
			err = e.ServePrefix(peer)
		}
	}
	return err
}

// Inherit takes a conversation of a peer into the prefix cache. It keeps the age that it had there, and takes no memory from
// running jobs or from fresher conversations.
func (e *Engine) Inherit(ctx context.Context, peer io.ReadWriter) error {
	if !e.SharesPrefixes() {
		return errNoSharing
	}
	var p passing
	err := handoff.Get(peer, &p)
	for ; err == nil && p.Prefixes > 0; p.Prefixes-- {
		err = e.inheritPrefix(ctx, peer, p.Age)
	}
	return err
}

func (e *Engine) inheritPrefix(ctx context.Context, peer io.ReadWriter, age kv.Age) error {
	e.mu.Lock()
	mostTokens := min(e.info.Context, (e.pager.Idle.Most-e.pager.Pool.StatePages)*kv.PagePositions)
	e.mu.Unlock()
	want, err := e.prefixCodec().ReadWant(peer, max(0, mostTokens))
	if err != nil {
		return err
	}
	s := e.NewSequenceFor(rank.Owner{Priority: math.MaxInt32})
	defer s.Release()
	err = s.locked(ctx, func() error {
		want.End = s.table.BeginInheriting(want.Root, want.Symbols[:want.End], age)
		want.Symbols = want.Symbols[:want.End]
		if want.End == 0 || s.table.Cost(kv.PagesFor(want.End)) > e.pager.Available() {
			return errors.New("there is no room for the conversation")
		}
		return nil
	})
	if err == nil {
		_, err = (&Prompt{s, want}).Fetch(ctx, peer, func(int64, time.Duration) bool { return true }) // nobody waits for it
	}
	return err
}
