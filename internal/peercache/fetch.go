package peercache

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/transfer"
)

const (
	// leastMissing is the fewest tokens for which a holder is asked. leastMissingBeyond takes its place if this worker has the
	// holder's label too. The holder may still have more, such as the answer that it decoded.
	leastMissing, leastMissingBeyond = 64, 1024
	maxHolders                       = 2

	// A fetch has measured its link once it has run for timedAfter, or has brought timedBytes.
	timedAfter = 250 * time.Millisecond
	timedBytes = 4 << 20
	// speedLifetime is how long a link's speed is trusted, and so how long a slow or silent peer is left alone.
	speedLifetime = time.Minute
	maxSpeeds     = 1024
)

// Prompt is a job's tokens in the engine, before any is computed.
type Prompt interface {
	PageKeys() []Key
	// Missing returns how many tokens a fetch could spare.
	Missing() int
	// Fetch returns how many it has spared, also with an error. It calls isFaster before the first page, and after each piece.
	Fetch(ctx context.Context, peer io.ReadWriter, isFaster func(sizeBytes int64, compute time.Duration) bool) (tokens int, err error)
}

// Fetch is a prefix, or some of one, that came from a peer.
type Fetch struct {
	transfer.Timing
	Replica    string
	Tokens     int
	Start      time.Time
	HolderBusy time.Duration // zero if the fetch ended early
}

// Hold announces a job's labels for as long as ctx lasts, and after that while the cache has their pages.
func (x *Exchange) Hold(ctx context.Context, hint *protocol.PrefixHint, keys []Key) {
	held := x.labels.tie(anchorsOf(hint, keys))
	context.AfterFunc(ctx, func() { x.labels.release(held) })
}

// Fill is Hold for a prompt that is about to be computed. It first fetches what it can from the hint's holders.
func (x *Exchange) Fill(ctx context.Context, hint *protocol.PrefixHint, prompt Prompt) (fetches []Fetch) {
	keys := prompt.PageKeys()
	if len(hint.Holders) == 0 || hint.Held < 0 || hint.Held >= len(hint.Labels) {
		x.Hold(ctx, hint, keys)
		return nil
	}
	label := hint.Labels[hint.Held]
	isWorthAsking := func() bool {
		if x.labels.has(label) {
			return prompt.Missing() >= leastMissingBeyond
		}
		return prompt.Missing() >= leastMissing
	}
	if !isWorthAsking() {
		x.Hold(ctx, hint, keys)
		return nil
	}
	endTurn, err := x.turns.take(ctx, label)
	if err != nil {
		return nil
	}
	defer endTurn()
	defer x.Hold(ctx, hint, keys) // not before, or the next job would take the prefix for present and not wait for it
	for _, holder := range hint.Holders[:min(len(hint.Holders), maxHolders)] {
		if !wire.ValidID(holder) || !isWorthAsking() {
			break
		}
		fetch, err := x.fetchFrom(ctx, holder, prompt)
		if fetch != nil {
			fetches = append(fetches, *fetch)
		}
		if err == nil && fetch != nil {
			break
		}
		// A holder that has left, or has just been outrun, is no cause for a warning.
		if errors.Is(err, errStalled) || errors.Is(err, transfer.ErrDamaged) {
			x.config.Log.Warn("a prefix cannot be fetched from a peer, and is computed instead", "error", err)
		} else if err != nil && !errors.Is(err, nats.ErrNoResponders) {
			x.config.Log.Debug("the fetch of a prefix ended early", "error", err)
		}
	}
	return fetches
}

// fetchFrom returns nil if no KV came.
func (x *Exchange) fetchFrom(ctx context.Context, holder string, prompt Prompt) (_ *Fetch, err error) {
	known, _ := x.speeds.Get(holder)
	if known.isFresh() && known.bytesPerSecond == 0 {
		return nil, nil
	}
	if err := x.fetching.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer x.fetching.Release(1)
	defer func() {
		if errors.Is(err, errStalled) {
			x.speeds.Add(holder, speed{measuredAt: time.Now()})
		}
	}()
	f := &Fetch{Start: time.Now()}
	l, err := x.dial(ctx, x.subjectOf(holder), nil)
	if err != nil {
		return nil, err
	}
	defer l.close()
	g := gauge{link: l, known: known}
	f.Tokens, err = prompt.Fetch(ctx, l, g.isFaster)
	if measured := g.speed(); measured.isFresh() {
		x.speeds.Add(holder, measured)
	}
	if f.Tokens == 0 && l.readBytes < pieceOfKVBytes {
		return nil, err
	}
	if err == nil {
		f.HolderBusy, _ = l.readEnd() // the KV has come, with or without this
	}
	f.Timing, _ = l.reader.Timing()
	f.Replica = l.peer.Replica
	return f, err
}

// pieceOfKVBytes is more than a holder says before its first page.
const pieceOfKVBytes = 64

// speed is that of the link from a peer. It is zero for a peer that has stalled.
type speed struct {
	bytesPerSecond float64
	measuredAt     time.Time
}

func (s speed) isFresh() bool { return time.Since(s.measuredAt) < speedLifetime }

// gauge decides whether a fetch begins, by the last one from its peer, and whether it goes on, by its own speed.
type gauge struct {
	link  *link
	known speed

	calls      int
	since      time.Time // the first piece, before which the fetcher may have waited for its engine
	sinceBytes int64
}

func (g *gauge) isFaster(sizeBytes int64, compute time.Duration) bool {
	g.calls++
	s := g.speed()
	switch g.calls {
	case 1:
		s = g.known
	case 2:
		g.since, g.sinceBytes = time.Now(), g.link.readBytes
	}
	if g.calls > 1 && time.Since(g.since) < timedAfter {
		return true // a brief hitch says little
	}
	return !s.isFresh() || float64(sizeBytes) < s.bytesPerSecond*compute.Seconds()
}

// speed is not fresh until enough has been measured.
func (g *gauge) speed() speed {
	sizeBytes, elapsed := g.link.readBytes-g.sinceBytes, time.Since(g.since)
	if g.calls < 2 || sizeBytes == 0 || elapsed < timedAfter && sizeBytes < timedBytes {
		return speed{}
	}
	return speed{float64(sizeBytes) / max(elapsed, time.Microsecond).Seconds(), time.Now()}
}
