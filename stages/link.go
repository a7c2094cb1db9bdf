package stages

import (
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/pace"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// sendProbe probes the link to an inbox with a clock frame, which every worker and orchestrator answers.
func (w *Worker) sendProbe(inbox string) (stamp int64) {
	probe := protocol.Frame{Kind: protocol.KindClock, From: w.inbox}
	_, _ = w.publish(inbox, &probe) // it is sent again
	return probe.SentNS
}

// onClock answers a clock frame, or takes the answer to one of the worker's own.
func (w *Worker) onClock(frame *protocol.Frame) {
	if !wire.ValidID(frame.From) {
		return
	}
	if frame.EchoNS != 0 {
		roomBytes := pace.Unlimited
		if frame.RoomBytes != nil {
			roomBytes = *frame.RoomBytes
		}
		w.windows.To(frame.From).Answered(frame.EchoNS, roomBytes)
		return
	}
	answer := protocol.Frame{Kind: protocol.KindClock, From: w.inbox, EchoNS: frame.SentNS}
	w.mu.Lock()
	_, isOrchestrator := w.lastHeard[frame.From]
	w.mu.Unlock()
	if !isOrchestrator { // an orchestrator sends only jobs, and counts their memory itself
		answer.RoomBytes = new(w.room.FreeFor(frame.From))
	}
	w.sendControl(frame.From, answer)
}

// publishPaced publishes a frame for which acquiredBytes of window were acquired.
func (w *Worker) publishPaced(window *pace.Window, acquiredBytes int, inbox string, frame *protocol.Frame) error {
	if window.IsLong(acquiredBytes) {
		// Heartbeats wait behind long frames, so send one after each, or orchestrators would take this worker for dead.
		w.longMu.Lock()
		defer w.longMu.Unlock()
		defer w.announce()
	}
	sizeBytes, err := w.publish(inbox, frame)
	window.Sent(acquiredBytes, sizeBytes)
	w.framesSent.Add(1)
	return err
}

func (w *Worker) echoSubject() string { return w.prefix.Internal("echo." + w.inbox) }

func (w *Worker) sendEcho() {
	if w.conn.IsConnected() {
		_ = w.conn.Publish(w.echoSubject(), nil) // the next follows soon
	}
}
