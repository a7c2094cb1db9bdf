package stages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/transfer"
)

var errSecondHandoff = errors.New("a task makes one hand-off at most")

// sending is the hand-off that a task makes. Task.mu guards it.
type sending struct {
	begun    bool
	writer   *transfer.Writer // while Stream runs
	loan     *transfer.Offer
	settling bool // waiting for the loan to be taken
}

// NextIsLocal reports whether a hand-off can go by reference, with Pass.
func (t *Task) NextIsLocal() bool {
	return t.Last() || t.worker.config.Transfer == "auto" && t.task.Route[t.key.position+1].Inbox == t.worker.inbox
}

// Pass hands a value to the next stage by reference, if NextIsLocal. sizeBytes is for the stats.
// The value is no longer the caller's, even after an error: either the next stage takes it, or release is called.
func (t *Task) Pass(ctx context.Context, value any, sizeBytes int64, release func()) error {
	since := time.Now()
	err := t.beginHandoff()
	if err == nil && !t.NextIsLocal() {
		err = errors.New("the next stage is not local, so the hand-off needs Stream")
	}
	if err != nil || t.Last() {
		release()
		return err
	}
	offer := t.worker.transfers.Lend(transfer.Loan{Value: value, SizeBytes: sizeBytes, Release: release})
	t.mu.Lock()
	t.sending.loan = &offer
	t.pool.sentBytes.Add(sizeBytes)
	t.account.report.Sent = t.transferEnd(transfer.Timing{
		Transport: transfer.Local, SizeBytes: sizeBytes, Busy: time.Since(since), Last: time.Now(),
	})
	t.account.report.Sent.FirstNS = t.worker.clock.At(since)
	t.mu.Unlock()
	if err := t.sendOffer(ctx, offer); err != nil {
		t.revokeLoan(offer)
		return err
	}
	return nil
}

// Stream hands the next stage the bytes that write writes, as they are written, and returns when the
// last has left. It may run beside the computation that makes them, if that is given to Account.
// In the last stage it does nothing. The writer is a *transfer.Writer, whose Ask waits for [Handoff.Answer].
func (t *Task) Stream(ctx context.Context, write func(io.Writer) error) error {
	if err := t.beginHandoff(); err != nil || t.Last() {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.processCtx, func() { cancel(context.Cause(t.processCtx)) })()
	since := t.now()
	writer, offer, err := t.worker.transfers.Open(ctx)
	if err != nil {
		return err
	}
	defer writer.Close()
	t.mu.Lock()
	t.sending.writer, t.account.transferFromNS = writer, since
	t.mu.Unlock()

	var timing transfer.Timing
	err = t.sendOffer(ctx, offer)
	if err == nil {
		err = write(writer)
	}
	if err == nil {
		timing, err = writer.Finish()
	}
	t.retryIfDamaged(err)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sending.writer = nil
	if err == nil {
		t.account.report.Sent = t.transferEnd(timing)
		t.pool.sentBytes.Add(timing.SizeBytes)
		t.account.report.Sent.FirstNS = since
		t.account.endTransfer(t.now())
	}
	return err
}

func (t *Task) beginHandoff() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sending.begun {
		return errSecondHandoff
	}
	t.sending.begun = true
	return nil
}

func (t *Task) sendOffer(ctx context.Context, offer transfer.Offer) error {
	encoded, err := json.Marshal(offer)
	if err != nil {
		return err
	}
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	return t.sendFrame(ctx, &protocol.Frame{Handoff: encoded})
}

func (t *Task) revokeLoan(offer transfer.Offer) {
	if loan, ours := t.worker.transfers.Take(offer); ours {
		loan.Release()
	}
}

// settleLoan waits until the next stage has taken the value of Pass, or the attempt ends. The offer may have been lost.
func (t *Task) settleLoan() {
	t.mu.Lock()
	loan := t.sending.loan
	t.sending.settling = true
	t.mu.Unlock()
	if loan != nil {
		t.worker.transfers.AwaitTaken(t.attemptCtx, *loan)
	}
}

func (t *Task) retryIfDamaged(err error) {
	if errors.Is(err, transfer.ErrDamaged) {
		t.abort(protocol.ErrLost.Withf("%v", err))
	}
}

func (t *Task) transferEnd(timing transfer.Timing) *protocol.TransferEnd {
	return &protocol.TransferEnd{
		Transport: timing.Transport, SizeBytes: timing.SizeBytes, BusyNS: int64(timing.Busy),
		LastNS: t.worker.clock.At(timing.Last),
	}
}

// Handoff is the activations that the previous stage made: a Value, or else bytes to Read.
// It is for one goroutine, and lasts until Process returns.
type Handoff struct {
	task   *Task
	loan   *transfer.Loan
	reader *transfer.Reader
	asked  bool // the stage has called Handoff; Task.mu guards it
	// claimed says that the stage has taken the loan's value, or has read all the bytes.
	claimed   bool
	isReading bool
}

// Handoff waits for the previous stage's hand-off, whatever chunks come before it. It returns io.EOF
// if that stage ends without one.
func (t *Task) Handoff(ctx context.Context) (*Handoff, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.input.handoffWanted = true
	t.acknowledgeBeforeHandoff()
	if err := t.awaitInput(ctx, func() bool { return t.input.handoff != nil }); err != nil {
		return nil, err
	}
	if t.input.handoff == nil {
		return nil, io.EOF
	}
	t.input.handoff.asked = true
	return t.input.handoff, nil
}

// Value returns what was given to Pass, which the caller then owns. It is nil for a Stream.
func (h *Handoff) Value() any {
	if h.loan == nil {
		return nil
	}
	h.claimed = true
	return h.loan.Value
}

// Count adds to the size that the stats give a Value. It is for one that makes its bytes only when they are asked for.
func (h *Handoff) Count(sizeBytes int64) {
	if h.loan != nil {
		h.task.mu.Lock()
		defer h.task.mu.Unlock()
		h.task.account.report.Received.SizeBytes += sizeBytes
	}
}

// Read implements io.Reader for a Stream. The bytes come from another process: validate them.
func (h *Handoff) Read(p []byte) (int, error) {
	if h.reader == nil {
		return 0, errors.New("the hand-off came by reference, and has only a Value")
	}
	t := h.task
	if !h.isReading {
		h.isReading = true
		t.mu.Lock()
		t.account.readingSinceNS = t.now()
		t.mu.Unlock()
	}
	n, err := h.reader.Read(p)
	t.retryIfDamaged(err)
	if timing, whole := h.reader.Timing(); whole && !h.claimed {
		h.claimed = true
		t.mu.Lock()
		defer t.mu.Unlock()
		now := t.now()
		t.account.report.Received = t.transferEnd(timing)
		t.account.noteWait(int64(timing.Waited), now)
		t.account.wake(protocol.Wake{AtNS: now, ReadingSinceNS: t.account.readingSinceNS})
		t.account.readingSinceNS = 0
	}
	return n, err
}

// Answer replies to the Ask of the stage that calls [Task.Stream].
func (h *Handoff) Answer(answer uint32) {
	if h.reader != nil {
		h.reader.Answer(answer)
	}
}

// acceptHandoff takes charge of a hand-off as soon as its offer arrives. The caller holds t.mu.
func (t *Task) acceptHandoff(frame *protocol.Frame) error {
	if t.input.handoff != nil {
		return errSecondHandoff
	}
	var offer transfer.Offer
	if err := json.Unmarshal(frame.Handoff, &offer); err != nil {
		return fmt.Errorf("the offer of a hand-off is unreadable: %w", err)
	}
	h, arrived := &Handoff{task: t}, time.Now()
	if offer.Transport == transfer.Local {
		loan, found := t.worker.transfers.Take(offer)
		if !found {
			return errAbandoned // only a sender that gave up takes a loan back
		}
		h.loan = loan
		t.account.report.Received = t.transferEnd(transfer.Timing{
			Transport: transfer.Local, SizeBytes: loan.SizeBytes, Busy: time.Since(arrived), Last: arrived,
		})
	} else {
		reader, err := t.worker.transfers.Accept(t.processCtx, offer)
		if err != nil {
			return err
		}
		h.reader = reader
	}
	t.input.handoff = h
	return nil
}

// releaseInput frees a hand-off that the stage did not consume. No more can arrive: the input or the task has ended.
func (t *Task) releaseInput() {
	t.mu.Lock()
	h := t.input.handoff
	t.input.handoff = nil
	t.mu.Unlock()
	if h == nil {
		return
	}
	if h.reader != nil {
		h.reader.Close()
	} else if !h.claimed {
		h.loan.Release()
	}
}
