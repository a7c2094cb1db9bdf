package stages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
)

// Task is one stage's work on one attempt at a job. Its methods are safe for concurrent use.
type Task struct {
	worker  *Worker
	pool    *pool
	key     taskKey
	task    protocol.Task
	resume  []int32
	running atomic.Bool // has its slot
	queued  atomic.Bool // a frame waits for its turn on the link

	// abort cancels both when the attempt is over. stop cancels only processCtx, when the next stage wants no more input.
	// Neither has a parent, which would cost each task a map, a channel and a lock that all tasks share.
	attemptCtx, processCtx context.Context
	endAttempt, stop       context.CancelCauseFunc

	// reportedNS is when the orchestrator was last sent a report, or else when the task started. Worker.mu guards it.
	reportedNS int64
	lastReport sync.Once

	sendMu sync.Mutex // orders the frames; taken before mu
	output output

	mu      sync.Mutex
	changed wait.Cond
	waiters int
	fetched fetched
	input   input
	unacked []pendingAck
	sending sending
	account account
	// Progress is events, which counts frames in and out, plus the function given to Watch. announced is its last reported value.
	events, announced int64
	watched           func() int64
}

func (w *Worker) newTask(first *protocol.Frame) (*Task, error) {
	t := &Task{worker: w, key: taskKey{first.Attempt, first.To}, resume: first.Resume}
	var err error
	t.pool, err = w.parseTask(first, &t.task)
	if err != nil {
		return nil, err
	}
	if !t.Last() {
		t.output.task, err = omitFields(first.Task, t.task.Route[first.To+1].Omit)
		if err != nil {
			return nil, fmt.Errorf("the first frame has no readable task: %w", err)
		}
	}
	detach(first, &t.task.Job)
	t.attemptCtx, t.endAttempt = context.WithCancelCause(context.Background())
	t.processCtx, t.stop = context.WithCancelCause(context.Background())
	t.account.report.ID, t.account.report.StartedNS = first.To, w.clock.Now()
	t.reportedNS = t.account.report.StartedNS
	t.account.wake(protocol.Wake{AtNS: t.account.report.StartedNS, SentNS: first.SentNS})
	return t, nil
}

func (t *Task) abort(cause error) {
	t.endAttempt(cause)
	t.stop(context.Cause(t.attemptCtx))
}

// detach copies what a first frame and its job share with their message, so that the encoded job is freed once it is passed on.
func detach(first *protocol.Frame, job *Job) {
	first.Task, first.Meta, first.Data = nil, bytes.Clone(first.Meta), bytes.Clone(first.Data)
	for i, report := range first.Reports {
		first.Reports[i] = bytes.Clone(report)
	}
	detachJob(job)
}

// Job is the job as it was admitted, with its id, seed and date. It may lack what [Spec].Unread names, and must not be changed.
func (t *Task) Job() *Job { return &t.task.Job }

// Origin says where the job came from.
func (t *Task) Origin() Origin { return t.task.Origin }

// Resume gives the first stage the tokens that the caller has from earlier attempts. A stage that generates tokens should
// continue from them, and send them again before its new ones.
func (t *Task) Resume() []int32 { return t.resume }

// Last reports whether the stage's output goes to the caller.
func (t *Task) Last() bool { return t.key.position == len(t.task.Route)-2 }

// SendsHidden reports whether a later stage has asked for hidden states with this one's tokens.
func (t *Task) SendsHidden() bool { return t.task.Route[t.key.position].Hidden }

// SendsToolCallDeltas reports whether every later stage has asked for the fragments of tool calls.
func (t *Task) SendsToolCallDeltas() bool { return t.task.Route[t.key.position].ToolCallDeltas }

// Watch names a number that grows while the stage is at work, so that a long computation is not
// taken for a stall. progress is called from another goroutine until Process returns, and must not block.
func (t *Task) Watch(progress func() int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watched = progress
}

func (t *Task) orchestrator() string { return t.task.Route[len(t.task.Route)-1].Inbox }
func (t *Task) now() int64           { return t.worker.clock.Now() }

// sendControl sends a frame to the hop that is this many steps further along the route.
func (t *Task) sendControl(steps int, frame protocol.Frame) {
	frame.Job, frame.Attempt, frame.To = t.task.Job.ID, t.key.attempt, t.key.position+steps
	if frame.To >= 0 {
		t.worker.sendControl(t.task.Route[frame.To].Inbox, frame)
	}
}

// run processes the task, sends its end or its failure, and frees what it held.
func (t *Task) run() {
	defer t.abort(errAbandoned)
	err := t.process()
	if err == nil {
		err = t.finish()
	}
	if cause := context.Cause(t.attemptCtx); err != nil && cause != nil {
		err = cause
	}
	if err != nil {
		t.abort(err)
		t.sendLastReport()
		t.fail(err)
	}
	t.dropFrames()
	t.releaseInput()
	t.settleLoan()
}

func (t *Task) takeSlot() (waited bool, err error) {
	select {
	case t.pool.slots <- struct{}{}:
		return false, nil
	default:
	}
	select {
	case t.pool.slots <- struct{}{}:
		return true, nil
	case <-t.attemptCtx.Done():
		return true, context.Cause(t.attemptCtx)
	}
}

// process waits for a slot and calls the stage.
func (t *Task) process() (err error) {
	queued, err := t.takeSlot()
	if err != nil {
		return err
	}
	t.running.Store(true)
	t.mu.Lock()
	t.account.begin(t.now(), queued)
	t.mu.Unlock()
	defer func() {
		if value := recover(); value != nil {
			t.worker.config.Log.Error("a stage panicked", "stage", t.pool.Name, "job", t.task.Job.ID,
				"stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", value)
		}
		t.mu.Lock()
		t.watched = nil
		t.account.report.GenMS = metrics.Milliseconds(t.now() - t.account.report.BeganNS)
		t.mu.Unlock()
		<-t.pool.slots
	}()
	if err := t.completeJob(); err != nil {
		return err
	}
	err = t.pool.Stage.Process(t.processCtx, t)
	if errors.Is(context.Cause(t.processCtx), ErrStopped) {
		return nil
	}
	return err
}

// finish sends the end. That waits for the end of the input, which brings the earlier stages' reports.
func (t *Task) finish() error {
	if err := t.sendHeld(); err != nil {
		return err
	}
	if err := t.skipInput(); err != nil {
		return err
	}
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	reports, err := t.reports(true)
	if err != nil {
		return err
	}
	return t.sendFrame(t.attemptCtx, &protocol.Frame{End: true, Reports: reports})
}

// fail tells the orchestrator why the attempt ended, unless the orchestrator itself gave it up.
func (t *Task) fail(err error) {
	if err != error(errAbandoned) { //nolint:errorlint // a stage's own error of the same code must be sent
		coded, ok := errors.AsType[*Error](err)
		if !ok && t.worker.fault() != nil {
			coded = protocol.ErrFault.Withf("%v", err)
		} else if !ok {
			coded = client.ErrStageFailed.Withf("%s: %v", t.pool.Name, err)
		}
		t.worker.sendControl(t.orchestrator(), protocol.Frame{
			Kind: protocol.KindFail, Job: t.task.Job.ID, Attempt: t.key.attempt, To: t.key.position,
			Error: coded.Withf("%s", coded.Message),
		})
	}
	// The next stage ignores the orchestrator's cancel if that arrives before our first frame. Ours arrives after it.
	if !t.Last() {
		t.sendControl(+1, protocol.Frame{Kind: protocol.KindCancel})
	}
}

// await blocks until ready. The caller holds t.mu, which is released while waiting and held for each call of ready.
func (t *Task) await(ctx context.Context, ready func() bool) (waited bool, err error) {
	for ; !ready(); waited = true {
		changed := t.changed.Changed()
		t.waiters++
		t.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-t.attemptCtx.Done():
			err = context.Cause(t.attemptCtx)
		}
		t.mu.Lock()
		t.waiters--
		if err != nil {
			return true, err
		}
	}
	return waited, nil
}

// notify wakes all that await. The caller holds t.mu.
func (t *Task) notify() {
	t.events++
	t.changed.Broadcast()
}

// activity returns a number that changes as the task progresses, and whether the task has done
// nothing but wait for another stage since the last call.
func (t *Task) activity() (progress int64, waiting bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	progress, waiting = t.events, t.waiters > 0 || t.sending.settling
	if t.watched != nil {
		progress += t.watched()
	}
	if h := t.input.handoff; h != nil && h.reader != nil && h.asked && t.account.report.Received == nil {
		// Between two reads the stage is at work, even if another of its goroutines waits for chunks.
		pieces, blocked := h.reader.Activity()
		progress, waiting = progress+pieces, blocked
	}
	queued := t.queued.Load()
	if queued {
		progress += t.worker.framesSent.Load() // a frame that waits for the link is not stalled while others leave
	}
	if writer := t.sending.writer; writer != nil {
		pieces, blocked := writer.Activity()
		progress, waiting, queued = progress+pieces, waiting || blocked, queued || writer.Queued()
	}
	waiting = waiting && !queued && progress == t.announced
	t.announced = progress
	return progress, waiting
}
