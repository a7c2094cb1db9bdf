// Package allowance admits what requests bring and produce against a share of the memory budget.
//
// The larger a claim, the more it must leave free. So large requests never crowd out a short chat, and new requests
// never crowd out the answers that are under way. Small claims also have a reserve, which holds when bytes that could
// not be refused have filled the rest.
package allowance

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// smallClaimBytes holds a connection or a short chat.
	smallClaimBytes = 48 << 10
	// reserveDivisor of the allowance is for small claims alone.
	reserveDivisor = 16
	maxWaiting     = 8
)

// Allowance is a number of bytes that claims share. It and its claims are safe for concurrent use.
type Allowance struct {
	mu                    sync.Mutex
	limitBytes, usedBytes int64
	smallBytes            int64        // what small claims have of usedBytes
	waiting               atomic.Int32 // claims in Await
	uploads               map[*Upload]struct{}
}

// New returns an allowance of that size.
func New(limitBytes int64) *Allowance {
	return &Allowance{limitBytes: limitBytes, uploads: map[*Upload]struct{}{}}
}

// Resize changes the size. Claims keep what they have.
func (a *Allowance) Resize(limitBytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.limitBytes = limitBytes
}

// Bytes returns how much is claimed, and the size.
func (a *Allowance) Bytes() (used, limit int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.usedBytes, a.limitBytes
}

// Claim is the memory of one request or connection. Its owner must Release it.
type Claim struct {
	allowance *Allowance
	bytes     int64
}

// Claim returns an empty claim.
func (a *Allowance) Claim() *Claim { return &Claim{allowance: a} }

// purpose is what memory is claimed for.
type purpose struct {
	what     string
	tooLarge func(what string, mostBytes int64) *client.Error
	// headroom is what a claim of that size must leave free.
	headroom func(size, limit int64) int64
}

var (
	brought = purpose{"the request", PromptTooLarge, func(size, limit int64) int64 { return limit/8 + min(limit/4, 32*size) }}

	produced = purpose{"the answer", answerTooLarge, func(size, limit int64) int64 { return min(limit/4, 8*size) }}
)

// Bring adds memory for what a caller sends. The error is a retryable ErrOverloaded, or [PromptTooLarge].
func (c *Claim) Bring(bytes int64) *client.Error { return c.grow(brought, bytes) }

// Await repeats try, which claims memory, while its error is retryable and ctx lasts. Only maxWaiting claims
// wait at a time, since each holds some memory meanwhile. The others get their first error.
func (c *Claim) Await(ctx context.Context, try func() *client.Error) (err *client.Error) {
	isDone := func() bool {
		err = try()
		return err == nil || !err.Retryable
	}
	if isDone() {
		return err
	}
	defer c.allowance.waiting.Add(-1)
	if c.allowance.waiting.Add(1) <= maxWaiting {
		_ = wait.Retry(ctx, isDone) // err is more useful than the context's error
	}
	return err
}

// Produce is Bring for an answer, with [TooLarge] for one that could never fit.
func (c *Claim) Produce(bytes int64) *client.Error { return c.grow(produced, bytes) }

// MostToProduce is how much Produce would add to the claim on an idle server.
func (c *Claim) MostToProduce() int64 {
	a := c.allowance
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.limitBytes - a.limitBytes/4 - c.bytes
}

func (c *Claim) grow(p purpose, bytes int64) *client.Error {
	c.allowance.mu.Lock()
	defer c.allowance.mu.Unlock()
	if err := c.refusal(p, bytes); err != nil {
		return err
	}
	c.resize(c.bytes + bytes)
	return nil
}

// refusal is nil if that many more bytes would leave the headroom free. It needs the allowance's lock.
func (c *Claim) refusal(p purpose, bytes int64) *client.Error {
	a, size := c.allowance, c.bytes+bytes
	ceiling := a.ceiling(p, size)
	if size > ceiling {
		return p.tooLarge(p.what, ceiling)
	}
	fitsReserve := size <= smallClaimBytes && a.smallBytes+bytes <= a.limitBytes/reserveDivisor
	if bytes > 0 && a.usedBytes+bytes > ceiling && !fitsReserve {
		return client.ErrOverloaded.Withf(
			"other requests leave no memory for %s: try again later, or use the durable queue", p.what)
	}
	return nil
}

// ceiling is the most that may be in use after a claim has grown to that size. It needs the allowance's lock.
func (a *Allowance) ceiling(p purpose, size int64) int64 {
	headroom := p.headroom(size, a.limitBytes)
	if size > smallClaimBytes {
		headroom = max(headroom, a.limitBytes/reserveDivisor)
	}
	return a.limitBytes - headroom
}

// resize needs the allowance's lock.
func (c *Claim) resize(size int64) {
	a := c.allowance
	if c.bytes <= smallClaimBytes {
		a.smallBytes -= c.bytes
	}
	if size <= smallClaimBytes {
		a.smallBytes += size
	}
	a.usedBytes += size - c.bytes
	c.bytes = size
}

// MayWait reports whether a request may keep its memory while it waits for a worker. Those that wait leave room for
// connections, for answers and for requests that need not wait, and large ones leave room for small ones.
func (c *Claim) MayWait() bool {
	a := c.allowance
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.usedBytes <= a.limitBytes/8*5 || c.bytes <= smallClaimBytes && a.smallBytes <= a.limitBytes/4
}

// Remedy says how to enlarge an allowance. An orchestrator without a model has no --memory, and would not start with it.
const Remedy = "raise --memory (for 'sluice orchestrator', the memory of its host)"

// PromptTooLarge is the error for a prompt that would not fit even on an idle server. To an agent it is an overflow like any other.
func PromptTooLarge(what string, mostBytes int64) *client.Error {
	return client.ErrContextExceeded.Withf("%s", wire.SizeMessage(needsMore(what, mostBytes), "Shorten it, or "+Remedy))
}

// TooLarge is the error for anything else that would not fit even on an idle server.
func TooLarge(what string, mostBytes int64, advice string) *client.Error {
	err := client.ErrOverloaded.Withf("%s: %s, or %s", needsMore(what, mostBytes), advice, Remedy)
	err.Retryable = false
	return err
}

func answerTooLarge(what string, mostBytes int64) *client.Error {
	return TooLarge(what, mostBytes, "ask for fewer tokens, choices or log-probabilities")
}

func needsMore(what string, mostBytes int64) string {
	return what + " needs more than the " + humanize.IBytes(uint64(mostBytes)) + " of memory that it may take"
}

// Adjust changes the claim without a check: to give memory back, or to count what cannot be refused.
func (c *Claim) Adjust(bytes int64) {
	c.allowance.mu.Lock()
	defer c.allowance.mu.Unlock()
	c.resize(c.bytes + bytes)
}

// Bytes is the claim's size.
func (c *Claim) Bytes() int64 {
	c.allowance.mu.Lock()
	defer c.allowance.mu.Unlock()
	return c.bytes
}

// Release gives everything back.
func (c *Claim) Release() {
	c.allowance.mu.Lock()
	defer c.allowance.mu.Unlock()
	c.resize(0)
}
