package orchestrator

import (
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/pace"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// taskCostBytes is about what a first frame has beside its job.
const taskCostBytes = 512

// link is the network path to one worker, which may be slow. Clock frames probe it.
type link struct {
	window *pace.Window // nil until the first task
	unsent pace.FairQueue[unsentFrame]
	// echoNS is the send time of the latest clock frame that the worker has answered, or zero if it has answered none.
	echoNS    int64
	askedBeat int
}

// unsentFrame is an attempt's first frame, or a piece of its job, which waits for its turn on a link.
type unsentFrame struct {
	attempt   *attempt
	sizeBytes int
	send      func()
}

func (o *Orchestrator) windowTo(w *worker) *pace.Window {
	if w.link.window == nil {
		w.link.window = pace.NewWindow(func() int64 { return o.sendProbe(w) })
	}
	return w.link.window
}

// queueFrame has sendUnsent call send when the link has room, unless the attempt is over by then.
func (o *Orchestrator) queueFrame(w *worker, a *attempt, sizeBytes int, send func()) {
	a.unsent++
	w.link.unsent.Push(unsentFrame{a, sizeBytes, send}, sizeBytes)
}

func (o *Orchestrator) sendUnsent(w *worker) {
	l := &w.link
	for l.unsent.Len() > 0 && o.windowTo(w).TryAcquire(0) {
		next := l.unsent.Pop()
		if o.isOver(next) {
			continue
		}
		next.attempt.unsent--
		next.send()
		if l.window.IsLong(next.sizeBytes) {
			// Heartbeats wait behind long frames, so send one after each, or the workers would take this orchestrator for dead.
			o.sendBeat(protocol.Beat{Extra: true})
		}
		l.window.Sent(0, next.sizeBytes)
	}
}

func (o *Orchestrator) isOver(frame unsentFrame) bool { return o.attempts[frame.attempt.id] == nil }

// retryUnsent probes a link again while frames wait for it, since a lost probe would leave its window closed.
func (o *Orchestrator) retryUnsent(w *worker) {
	w.link.unsent.Remove(o.isOver)
	if w.link.unsent.Len() > 0 {
		w.link.window.Reprobe()
		o.sendUnsent(w)
	}
}

func (o *Orchestrator) sendProbe(w *worker) (stamp int64) {
	stamp = o.clock.Now()
	_ = o.send(w.Inbox, protocol.Frame{Kind: protocol.KindClock, From: o.inbox, SentNS: stamp}) // it is sent again
	return stamp
}

// handleClock answers a worker's clock frame, or takes the answer to one of the orchestrator's own.
func (o *Orchestrator) handleClock(frame *protocol.Frame, arrivedNS int64) {
	if frame.EchoNS == 0 {
		if wire.ValidID(frame.From) {
			_ = o.send(frame.From, protocol.Frame{Kind: protocol.KindClock, From: o.inbox, EchoNS: frame.SentNS}) // it asks again
		}
		return
	}
	w := o.byInbox[frame.From]
	if w == nil {
		return
	}
	w.link.echoNS = max(w.link.echoNS, frame.EchoNS)
	// A probe queues behind data on its way out but not on its way back, so it would bias the estimate of the clock.
	isProbe := w.link.window != nil && w.link.window.Answered(frame.EchoNS, pace.Unlimited)
	if !isProbe {
		w.clock.Sample(frame.EchoNS, frame.SentNS, arrivedNS)
	}
	o.sendUnsent(w)
}

// madeRoundTrip reports whether every worker of an attempt has answered a clock frame since it last reported true.
// Whatever was on its way to or from them before that frame has then arrived. It also sends the next clock frames.
func (o *Orchestrator) madeRoundTrip(a *attempt) bool {
	answered := true
	for _, r := range a.route {
		w := r.worker
		if w.lost != "" || w.link.echoNS == 0 {
			continue
		}
		answered = answered && w.link.echoNS >= a.askedNS
		if w.link.askedBeat != o.beats {
			w.link.askedBeat = o.beats
			o.sendClockFrame(w)
		}
	}
	if answered {
		a.askedNS = o.clock.At(o.lastBeat)
	}
	return answered
}
