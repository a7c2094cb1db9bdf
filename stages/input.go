package stages

import (
	"context"
	"encoding/json"
	"io"

	"github.com/sluice/sluice/internal/wire"
)

// frameCostBytes is charged for each frame beside its content, so that many small ones are bounded too.
const frameCostBytes = 256

// input is what has come from the previous stage. Task.mu guards it.
type input struct {
	frames    []*wire.Frame // with chunks that Recv has yet to return
	heldBytes int
	nextSeq   int
	ended     bool
	lastNS    int64 // when the latest frame was sent
	unwanted  bool  // Process has returned
	handoff   *Handoff
	reports   []json.RawMessage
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
	return t.takeFrame().Chunk, nil
}

func (t *Task) takeFrame() *wire.Frame {
	in := &t.input
	frame := in.frames[0]
	in.frames[0], in.frames = nil, in.frames[1:]
	in.heldBytes -= frameCostBytes + frame.SizeBytes()
	t.acknowledge(frame)
	return frame
}

func (t *Task) acknowledge(frame *wire.Frame) {
	if frame.Ack {
		t.signal(-1, wire.Frame{Kind: wire.KindAck, Seq: frame.Seq})
	}
}

// awaitInput waits until ready or the end of the input, and accounts for the wait.
func (t *Task) awaitInput(ctx context.Context, ready func() bool) error {
	since := t.now()
	waited, err := t.await(ctx, func() bool { return ready() || t.input.ended })
	if waited && err == nil {
		wake := wire.Wake{AtNS: t.now(), SentNS: t.input.lastNS}
		t.account.wake(wake)
		if !t.input.unwanted {
			t.account.noteWait(wake.AtNS-since, wake.AtNS)
		}
	}
	return err
}

// deliver takes a data frame from the worker's loop. It never blocks.
func (t *Task) deliver(frame *wire.Frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := &t.input
	if in.ended || t.life.Err() != nil || frame.Seq < in.nextSeq {
		return
	}
	if frame.Seq > in.nextSeq {
		t.abort(wire.ErrLost.Withf("frame %d for stage %s is missing", in.nextSeq, t.pool.Name))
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
	if !in.unwanted && (frame.HasOutput() || len(frame.Meta) > 0) {
		in.frames = append(in.frames, frame)
		if in.heldBytes += frameCostBytes + frame.SizeBytes(); in.heldBytes > wire.MaxOutputBytes {
			t.abort(wire.ErrStageFailed.Withf("over %d bytes are waiting for stage %s", wire.MaxOutputBytes, t.pool.Name))
		}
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
		t.signal(-1, wire.Frame{Kind: wire.KindStop})
	}
	return t.awaitInput(t.life, func() bool { return false })
}
