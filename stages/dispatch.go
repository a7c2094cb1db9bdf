package stages

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// dispatch handles one message to the worker's inbox.
func (w *Worker) dispatch(message []byte) {
	frame, err := protocol.DecodeFrame(message)
	if err != nil {
		w.config.Log.Warn("dropped a message", "error", err)
		return
	}
	if frame.Kind == protocol.KindClock {
		w.onClock(frame)
		return
	}
	if frame.Kind == protocol.KindPrefixes {
		w.repeatPrefixes()
		return
	}
	w.mu.Lock()
	task := w.tasks[taskKey{frame.Attempt, frame.To}]
	w.mu.Unlock()
	switch {
	case task == nil && frame.Kind == protocol.KindData && frame.Seq == 0:
		if err := w.open(frame); err != nil {
			w.config.Log.Warn("dropped a task", "error", err)
		}
	case frame.Kind == protocol.KindCancel:
		w.cancel(task, frame)
	case task == nil:
		return // the attempt is over, or its first frame was lost, which the orchestrator will notice
	case frame.Kind == protocol.KindData:
		task.deliver(frame)
	case frame.Kind == protocol.KindPiece:
		task.deliverPiece(frame)
	case frame.Kind == protocol.KindAck:
		task.onAck(frame.Seq)
	case frame.Kind == protocol.KindStop:
		task.stop(ErrStopped)
	}
}

// open starts the task that a first frame carries.
func (w *Worker) open(frame *protocol.Frame) error {
	task, err := w.newTask(frame)
	if err != nil {
		return err
	}
	if !w.admit(task) {
		task.abort(errAbandoned)
		task.fail(protocol.ErrBusy.Withf("stage %s of %s is full", task.pool.Name, w.config.Replica))
		return nil
	}
	task.deliver(frame)
	w.goroutines.Go(func() {
		wire.GrowStack()
		task.run()
		task.keepReport()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.tasks, task.key)
		task.pool.held--
		task.pool.done++
	})
	return nil
}

// admit registers a task, unless its stage is far over its capacity.
func (w *Worker) admit(task *Task) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Each orchestrator goes by the last announcement, so several together may exceed the capacity. Allow them a margin.
	if task.pool.held >= 2*task.pool.capacity()+2+task.pool.maxPaused() {
		return false
	}
	task.pool.held++
	w.tasks[task.key] = task
	w.lastHeard[task.orchestrator()] = w.beats
	return true
}

func isMalformed(hop protocol.RouteStep) bool {
	return !wire.ValidID(hop.Inbox) || hop.FetchBytes > maxFetchBytes
}

// parseTask reads a first frame's task, and returns the stage that it is for.
func (w *Worker) parseTask(frame *protocol.Frame, task *protocol.Task) (p *pool, err error) {
	task.Route = make([]protocol.RouteStep, 0, 4) // the usual length, where the codec would make room for ten
	if err := wire.DecodeJSON(frame.Task, task); err != nil {
		return nil, fmt.Errorf("the first frame has no readable task: %w", err)
	}
	if frame.To < 0 || frame.To >= len(task.Route)-1 ||
		slices.ContainsFunc(task.Route, isMalformed) {
		return nil, errors.New("the route is malformed")
	}
	p = w.pool(task.Route[frame.To].Stage)
	if p == nil {
		return nil, fmt.Errorf("this worker has no stage %q", wire.Clip(task.Route[frame.To].Stage, wire.MaxIDBytes))
	}
	return p, nil
}
