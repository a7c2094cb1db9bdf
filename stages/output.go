package stages

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/pace"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// maxUnackedBytes is the most output of one task that may wait unread at the next hop.
const maxUnackedBytes = 4 << 20

// pendingAck is a frame that has asked for an ack, with the bytes sent since the one before.
type pendingAck struct{ seq, sizeBytes int }

// output is the state of what goes to the next hop. Task.sendMu guards it.
type output struct {
	task          json.RawMessage // for the next stage, until the first frame has taken it there
	nextSeq       int
	bytesSinceAck int
	held          []Chunk // of a stage that does not stream
	heldBytes     int
}

// Send passes a chunk to the next stage, or to the caller. It keeps none of the chunk's memory.
// It blocks while the next stage or the link to it is behind. It leaves out Hidden unless SendsHidden, and
// ToolCallDeltas unless SendsToolCallDeltas.
func (t *Task) Send(ctx context.Context, chunk Chunk) error {
	if !t.SendsHidden() {
		chunk.Hidden = nil
	}
	if !t.SendsToolCallDeltas() {
		chunk.ToolCallDeltas = nil
	}
	if err := protocol.CheckHidden(&chunk); err != nil {
		return err
	}
	switch {
	case len(chunk.Logprobs) > len(chunk.Tokens):
		return fmt.Errorf("a chunk has %d log-probabilities for %d tokens", len(chunk.Logprobs), len(chunk.Tokens))
	case len(chunk.Meta) > wire.MaxMetaBytes:
		return fmt.Errorf("a chunk's Meta has %d bytes, and the limit is %d", len(chunk.Meta), wire.MaxMetaBytes)
	case t.processCtx.Err() != nil:
		return context.Cause(t.processCtx)
	}
	if len(chunk.Meta) > 0 {
		var line bytes.Buffer // a frame's JSON is not checked again, and must be on one line
		if err := json.Compact(&line, chunk.Meta); err != nil {
			return fmt.Errorf("a chunk's Meta is not JSON: %w", err)
		}
		chunk.Meta = line.Bytes()
	}
	if !t.task.Job.Tokenize { // whose tokens were not generated
		t.pool.tokensOut.Add(int64(len(chunk.Tokens)))
	}
	t.pool.sentBytes.Add(int64(outputs.SizeBytes(&chunk)))
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	since := t.now()
	t.mu.Lock()
	t.events++
	t.account.noteOutput(&chunk, since)
	t.mu.Unlock()
	if t.task.Route[t.key.position].Whole {
		return t.hold(chunk)
	}
	return t.sendChunk(ctx, chunk)
}

// hold keeps a copy of a chunk until the stage ends, for a stage that the pipeline does not let stream.
func (t *Task) hold(chunk Chunk) error {
	t.output.heldBytes += outputs.SizeBytes(&chunk)
	if t.output.heldBytes > wire.MaxOutputBytes {
		return fmt.Errorf("the output is over the limit of %d bytes", wire.MaxOutputBytes)
	}
	t.output.held = append(t.output.held, chunk.Clone())
	return nil
}

func (t *Task) sendHeld() error {
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	for _, chunk := range t.output.held {
		if err := t.sendChunk(t.attemptCtx, chunk); err != nil {
			return err
		}
	}
	t.output.held = nil
	return nil
}

func (t *Task) sendChunk(ctx context.Context, chunk Chunk) (err error) {
	for piece := range outputs.Split(chunk) {
		frame := protocol.Frame{Output: piece}
		if t.task.Job.StreamStats {
			frame.Reports, err = t.reports(false)
			if err != nil {
				return err
			}
		}
		if err := t.sendFrame(ctx, &frame); err != nil {
			return err
		}
	}
	return nil
}

// sendFrame sends a data frame, in several pieces if the link is slow or the next hop is short of room. The caller
// holds t.sendMu.
func (t *Task) sendFrame(ctx context.Context, frame *protocol.Frame) error {
	for {
		rest, err := t.sendPiece(ctx, frame)
		if errors.Is(err, nats.ErrMaxPayload) && frame.Task != nil {
			// The job and the chunk together exceed a message, so send the job in a frame of its own first.
			if _, err = t.sendPiece(ctx, &protocol.Frame{}); err == nil {
				continue
			}
		}
		if errors.Is(err, protocol.ErrLost) {
			t.abort(err) // the attempt is repeated, whatever the stage makes of the error
		}
		if err != nil || rest.IsEmpty() {
			return err
		}
		frame.Output = rest
	}
}

// sendPiece waits for its turn, numbers and sends as much of a frame as fits, and returns the rest of its chunk.
func (t *Task) sendPiece(ctx context.Context, frame *protocol.Frame) (rest Chunk, err error) {
	if t.attemptCtx.Err() != nil {
		return rest, context.Cause(t.attemptCtx)
	}
	out, inbox := &t.output, t.task.Route[t.key.position+1].Inbox
	if err := t.awaitAcks(ctx, unackedLimit(t.worker.windows.To(inbox))); err != nil {
		return rest, err
	}
	window := t.worker.windows.To(inbox)
	pieceBytes := window.PieceBytes()
	acquiredBytes := frameCostBytes + len(out.task) + min(outputs.SizeBytes(&frame.Output), pieceBytes)
	if err := t.acquireWindow(ctx, window, acquiredBytes); err != nil {
		return rest, err
	}
	since, whole := t.now(), frame.Output
	// The window may have changed during the wait. Take the smaller size, since no more than that was acquired.
	frame.Output, rest = outputs.Cut(&whole, min(pieceBytes, window.PieceBytes()))
	frame.Kind, frame.Job, frame.Attempt = protocol.KindData, t.task.Job.ID, t.key.attempt
	frame.To, frame.Seq, frame.Task = t.key.position+1, out.nextSeq, out.task
	frame.Resume = nil
	if out.nextSeq == 0 && t.task.Route[t.key.position].PassesResume {
		frame.Resume = t.resume
	}
	t.askForAck(frame, unackedLimit(window)/4)
	err = t.worker.publishPaced(window, acquiredBytes, inbox, frame)
	frame.Output = whole

	t.mu.Lock()
	defer t.mu.Unlock()
	t.account.report.PostprocessMS += metrics.Milliseconds(t.now() - since)
	if err != nil {
		t.unacked = slices.DeleteFunc(t.unacked, func(ack pendingAck) bool { return ack.seq == frame.Seq })
		return rest, err
	}
	t.events++
	out.task = nil
	out.nextSeq++
	return rest, nil
}

// unackedLimit is how much of one task's output may wait at the next hop: twice the room that the hop has free. That room shrinks
// as output waits there, so a task that nobody reads stops at two thirds of the room that it began with.
func unackedLimit(window *pace.Window) int {
	return min(max(2*window.RoomBytes(), pace.MinPieceBytes), maxUnackedBytes)
}

func (t *Task) askForAck(frame *protocol.Frame, everyBytes int) {
	out := &t.output
	out.bytesSinceAck += frameCostBytes + outputs.SizeBytes(&frame.Output)
	frame.Ack = out.bytesSinceAck >= everyBytes
	if frame.Ack {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.unacked = append(t.unacked, pendingAck{frame.Seq, out.bytesSinceAck})
		out.bytesSinceAck = 0
	}
}

// awaitAcks waits until less than allowedBytes of output is unacknowledged.
func (t *Task) awaitAcks(ctx context.Context, allowedBytes int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, err := t.await(ctx, func() bool {
		dueBytes := 0
		for _, ack := range t.unacked {
			dueBytes += ack.sizeBytes
		}
		return dueBytes < allowedBytes
	})
	return err
}

// acquireWindow waits for room on the link. The task is announced as working meanwhile, or the wait would look like a lost
// message.
func (t *Task) acquireWindow(ctx context.Context, window *pace.Window, sizeBytes int) error {
	if window.TryAcquire(sizeBytes) {
		return nil
	}
	t.queued.Store(true)
	defer t.queued.Store(false)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.attemptCtx, func() { cancel(context.Cause(t.attemptCtx)) })()
	return window.Acquire(ctx, sizeBytes)
}

func (t *Task) onAck(seq int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unacked = slices.DeleteFunc(t.unacked, func(ack pendingAck) bool { return ack.seq <= seq })
	t.notify()
}
