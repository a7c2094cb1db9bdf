package orchestrator

import (
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/pace"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// taskCostBytes is about what a first frame has beside its job.
const taskCostBytes = 512

// link is the way to one worker, which may be slow. Clock frames probe it.
type link struct {
	window *pace.Window // nil until the first task
	unsent pace.FairQueue[unsentTask]
	// echoNS is when the latest question was asked that the worker has answered. It is zero if it answers none.
	echoNS    int64
	askedTick int
}

// unsentTask is an attempt's first frame, which waits for its turn on a link.
type unsentTask struct {
	attempt   *attempt
	sizeBytes int
	send      func()
}

// sendInTurn calls send, which publishes an attempt's first frame, at once or when the link has room. It does not if the
// attempt is over by then.
func (o *Orchestrator) sendInTurn(a *attempt, jobBytes int, send func()) {
	w := a.route[0].worker
	if w.link.window == nil {
		w.link.window = pace.NewWindow(func() int64 { return o.sendProbe(w) })
	}
	a.unsent = true
	w.link.unsent.Push(unsentTask{a, taskCostBytes + jobBytes, send}, taskCostBytes+jobBytes)
	o.sendUnsent(w)
}

func (o *Orchestrator) sendUnsent(w *worker) {
	l := &w.link
	for l.unsent.Len() > 0 && l.window.TryAcquire(0) {
		next := l.unsent.Pop()
		if o.isOver(next) {
			continue
		}
		next.attempt.unsent = false
		next.send()
		if l.window.IsLong(next.sizeBytes) {
			// Several long frames in a row, each to another worker, would look like this orchestrator's death.
			o.beat(protocol.Beat{Hello: true})
		}
		l.window.Sent(0, next.sizeBytes)
	}
}

func (o *Orchestrator) isOver(task unsentTask) bool { return o.attempts[task.attempt.id] == nil }

// retryUnsent makes up for a probe that was lost.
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

// hearClock answers a worker's clock frame, or takes the answer to one of the orchestrator's own.
func (o *Orchestrator) hearClock(frame *protocol.Frame, arrivedNS int64) {
	if frame.EchoNS == 0 {
		if wire.ValidID(frame.From) {
			_ = o.send(frame.From, protocol.Frame{Kind: protocol.KindClock, From: o.inbox, EchoNS: frame.SentNS}) // it asks again
		}
		return
	}
	w := o.worker(frame.From)
	if w == nil {
		return
	}
	w.link.echoNS = max(w.link.echoNS, frame.EchoNS)
	// A probe travels behind data, so its way there is longer than its way back, and it says little of the clock.
	isProbe := w.link.window != nil && w.link.window.Answered(frame.EchoNS, pace.Unlimited)
	if !isProbe {
		w.clock.Sample(frame.EchoNS, frame.SentNS, arrivedNS)
	}
	o.sendUnsent(w)
}

// madeRoundTrip reports whether every worker of an attempt has answered a question since the last time that it did.
// Whatever was on its way to or from them before that question has then arrived. It asks the next question.
func (o *Orchestrator) madeRoundTrip(a *attempt) bool {
	answered := true
	for _, r := range a.route {
		w := r.worker
		if w.lost != "" || w.link.echoNS == 0 {
			continue
		}
		answered = answered && w.link.echoNS >= a.askedNS
		if w.link.askedTick != o.ticks {
			w.link.askedTick = o.ticks
			o.askTime(w)
		}
	}
	if answered {
		a.askedNS = o.clock.At(o.lastTick)
	}
	return answered
}
