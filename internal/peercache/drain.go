package peercache

import (
	"context"
	"errors"
	"io"

	"github.com/nats-io/nats.go"
)

const (
	// heirTries is how many peers are offered one conversation. After maxFailures in a row, none is offered any more: the
	// rest are staler still, so peers that are full would decline them too.
	heirTries   = 3
	maxFailures = 6
)

// Drain passes the worker's conversations on to peers, until ctx ends: at once those in the cache, and when jobsDone is closed what
// the last jobs have left. It then waits for the peers that are fetching.
func (x *Exchange) Drain(ctx context.Context, jobsDone <-chan struct{}) {
	x.isDraining.Store(true)
	x.setHeir(false)
	e := estate{Exchange: x, passed: map[Key]bool{}, heirs: map[Key]string{}}
	e.passOn(ctx)
	<-jobsDone
	e.passOn(ctx)
	if len(e.passed) > 0 {
		x.config.Log.Info("passed conversations on to other workers", "conversations", len(e.heirs))
	}
	if x.serving.Acquire(ctx, maxLinks) == nil {
		x.serving.Release(maxLinks)
	}
}

// canInherit may change, since a model can be loaded and unloaded.
func (x *Exchange) canInherit() bool {
	cache := x.config.Cache()
	return x.config.Inherits && cache != nil && cache.SharesPrefixes()
}

// setHeir joins or leaves the queue group from which a draining peer's heir is drawn.
func (x *Exchange) setHeir(isHeir bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case !isHeir || x.isDraining.Load() || x.ctx.Err() != nil:
		_ = x.inheritances.Unsubscribe() // fails only without a subscription, or on a closed connection
		x.inheritances = nil
	case x.inheritances == nil:
		x.inheritances, _ = x.conn.QueueSubscribe(x.heirsSubject(), "heirs", x.onRequest) // the next sweep tries again
	}
}

// estate is what a draining worker has passed on so far.
type estate struct {
	*Exchange
	passed   map[Key]bool   // by a sequence's last page
	heirs    map[Key]string // by the page of a conversation's longest label, so that its branches and its later end follow it
	failures int
}

func (e *estate) passOn(ctx context.Context) {
	cache := e.config.Cache()
	if cache == nil {
		return
	}
	for keys, give := range cache.Conversations() {
		ties, last := e.labels.within(keys), keys[len(keys)-1]
		if len(ties) == 0 || e.passed[last] { // without a label, no job would find it
			continue
		}
		var longest anchor
		for _, a := range ties {
			if a.Pages > longest.Pages {
				longest = a.anchor
			}
		}
		for try := 0; try < heirTries && !e.passed[last]; try++ {
			if ctx.Err() != nil || e.failures >= maxFailures || !e.conn.IsConnected() {
				return
			}
			subject := e.heirsSubject()
			if heir := e.heirs[longest.Key]; heir != "" && try == 0 {
				subject = e.subjectOf(heir)
			}
			switch heir, err := e.offer(ctx, subject, ties, give); {
			case err == nil:
				e.passed[last], e.heirs[longest.Key], e.failures = true, heir, 0
			case errors.Is(err, nats.ErrNoResponders) && subject == e.heirsSubject():
				return
			default:
				e.failures++
				e.config.Log.Debug("a peer did not take a conversation", "error", err)
			}
		}
	}
}

// offer returns the inbox of the peer that took the conversation.
func (e *estate) offer(ctx context.Context, subject string, ties map[uint64]passedTie, give func(io.ReadWriter) error) (string, error) {
	l, err := e.dial(ctx, subject, ties)
	if err != nil {
		return "", err
	}
	defer l.close()
	l.isHolder = true
	if err = give(l); err == nil {
		_, err = l.readEnd()
	}
	return l.peer.Inbox, err
}
