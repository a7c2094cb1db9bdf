package stages

import (
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const (
	// frameCostBytes is charged for each frame beside its content, so that many small ones are bounded too.
	frameCostBytes = 256
	// inputBytes is the room that the inputs of all a worker's tasks share.
	inputBytes = 2 << 20
)

// input is what has come from the previous stage. Task.mu guards it.
type input struct {
	frames        []*protocol.Frame // with chunks that Recv has yet to return
	heldBytes     int
	nextSeq       int
	ended         bool
	lastNS        int64 // when the latest frame was sent
	unwanted      bool  // Process has returned
	handoff       *Handoff
	handoffWanted bool // the stage has called Handoff
	reports       []json.RawMessage
}

// Recv returns the previous stage's next chunk, or io.EOF after its last. The first stage gets one
// chunk: the job's prompt, or its last message.
func (t *Task) Recv(ctx context.Context) (Chunk, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := &t.input
	if err := t.awaitInput(ctx, func() bool { return len(in.frames) > 0 }); err != nil {
		return Chunk{}, err
	}
	if len(in.frames) == 0 {
		return Chunk{}, io.EOF
	}
	t.events++
	return t.takeFrame().Output, nil
}

func (t *Task) takeFrame() *protocol.Frame {
	in := &t.input
	frame := in.frames[0]
	in.frames[0], in.frames = nil, in.frames[1:]
	t.countInput(frame, -1)
	t.acknowledge(frame)
	return frame
}

// countInput adds a frame to what is held, or with a sign of -1 takes it off. It returns what the whole worker holds.
func (t *Task) countInput(frame *protocol.Frame, sign int) (workerBytes int) {
	if t.key.position == 0 {
		return 0 // its one chunk is the job's prompt, which is counted with the job
	}
	sizeBytes := sign * (frameCostBytes + outputs.SizeBytes(&frame.Output))
	t.input.heldBytes += sizeBytes
	return t.worker.room.Add(sizeBytes)
}

// keepFrame holds a frame for Recv. Flow control keeps senders far below these limits, unless they ask for no acks.
func (t *Task) keepFrame(frame *protocol.Frame) {
	in := &t.input
	in.frames = append(in.frames, frame)
	workerBytes := t.countInput(frame, +1)
	switch {
	case in.heldBytes > wire.MaxOutputBytes:
		t.abort(client.ErrStageFailed.Withf("over %d bytes are waiting for stage %s", wire.MaxOutputBytes, t.pool.Name))
	case workerBytes > wire.MaxOutputBytes && in.heldBytes > 2*maxUnackedBytes && workerBytes-in.heldBytes > inputBytes:
		t.abort(protocol.ErrBusy.Withf("over %d bytes are waiting for the stages of %s", wire.MaxOutputBytes,
			t.worker.config.Replica))
	}
	t.acknowledgeBeforeHandoff()
}

// acknowledgeBeforeHandoff acks unread chunks, up to a limit, while the stage waits for a hand-off. Otherwise the sender would
// wait for acks before it sends the hand-off, and the two would deadlock.
func (t *Task) acknowledgeBeforeHandoff() {
	in := &t.input
	if !in.handoffWanted || t.account.report.Received != nil || in.heldBytes > maxUnackedBytes {
		return
	}
	for _, frame := range slices.Backward(in.frames) {
		if frame.Ack {
			t.acknowledge(frame) // an ack covers all earlier frames
			frame.Ack = false
			return
		}
	}
}

// dropFrames frees the chunks that the stage did not read. No more can arrive: the input or the task has ended.
func (t *Task) dropFrames() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.worker.room.Add(-t.input.heldBytes)
	t.input.frames, t.input.heldBytes = nil, 0
}

func (t *Task) acknowledge(frame *protocol.Frame) {
	if frame.Ack {
		t.sendControl(-1, protocol.Frame{Kind: protocol.KindAck, Seq: frame.Seq})
	}
}

// awaitInput waits until ready or the end of the input, and accounts for the wait.
func (t *Task) awaitInput(ctx context.Context, ready func() bool) error {
	since := t.now()
	t.account.waits, t.account.waitingSinceNS = t.account.waits+1, since
	waited, err := t.await(ctx, func() bool { return ready() || t.input.ended })
	if err == nil || t.attemptCtx.Err() == nil { // or else the last report says that the stage was waiting
		t.account.waits--
	}
	if waited && err == nil {
		wake := protocol.Wake{AtNS: t.now(), SentNS: t.input.lastNS}
		t.account.wake(wake)
		if !t.input.unwanted {
			t.account.noteWait(wake.AtNS-since, wake.AtNS)
		}
	}
	return err
}

// deliver takes a data frame from the worker's loop. It never blocks.
func (t *Task) deliver(frame *protocol.Frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := &t.input
	if in.ended || t.attemptCtx.Err() != nil || frame.Seq < in.nextSeq {
		return
	}
	if frame.Seq > in.nextSeq {
		t.abort(protocol.ErrLost.Withf("frame %d for stage %s is missing", in.nextSeq, t.pool.Name))
		return
	}
	in.nextSeq, in.ended, in.lastNS = frame.Seq+1, frame.End, frame.SentNS
	if frame.Reports != nil {
		in.reports = frame.Reports
	}
	if frame.Handoff != nil {
		if err := t.acceptHandoff(frame); err != nil {
			t.abort(err)
			return
		}
	}
	if !in.unwanted && (!frame.IsEmpty() || len(frame.Meta) > 0) {
		t.keepFrame(frame)
	} else {
		t.acknowledge(frame)
	}
	t.notify()
}

// skipInput stops the previous stage if it is still at work, and waits for its end.
func (t *Task) skipInput() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.input.unwanted = true
	for len(t.input.frames) > 0 {
		t.takeFrame()
	}
	if !t.input.ended {
		t.sendControl(-1, protocol.Frame{Kind: protocol.KindStop})
	}
	return t.awaitInput(t.attemptCtx, func() bool { return false })
}
