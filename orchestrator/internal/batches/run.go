package batches

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
)

// The ways in which an attempt ends that are no fault.
var (
	errEnded     = errors.New("the batch has ended")
	errTaken     = errors.New("another orchestrator runs the batch")
	errCancelled = errors.New("the batch was cancelled")
)

// run is one orchestrator's hold on a batch. It makes attempts, each of which goes on from what the record says. So whatever goes
// wrong is mended as a crash is.
type run struct {
	*Service
	key, name string
}

// run takes a batch whose record still has that revision. It returns why it no longer runs it, such as errEnded.
func (s *Service) run(ctx context.Context, key string, revision uint64) error {
	r := run{s, key, wire.NewID()}
	_, err := s.update(ctx, key, func(b *Batch, record store.Record) (bool, error) {
		if record.Revision != revision {
			return false, errTaken
		}
		b.Runner = r.name
		return true, nil
	})
	if err != nil {
		return err
	}
	claim := s.config.Allowance.Claim()
	defer claim.Release()
	claim.Adjust(runBytes) // the number of runs bounds it
	for pauseTicks := 1; ; {
		began := time.Now()
		err := r.attempt(ctx)
		switch {
		case errors.Is(err, errEnded), errors.Is(err, errTaken), errors.Is(err, store.ErrNotFound):
			return err
		case ctx.Err() != nil:
			r.release(ctx)
			return err
		case !errors.Is(err, errCancelled):
			if time.Since(began) > maxPauseTicks*s.config.Tick {
				pauseTicks = 1
			}
			pauseTicks = min(2*pauseTicks, maxPauseTicks) // since each attempt reads the whole input
			r.pause(ctx, err, pauseTicks)
		}
	}
}

// change updates the record, unless another run has taken it.
func (r run) change(ctx context.Context, edit func(*Batch)) (*Batch, error) {
	return r.changeIf(ctx, func(b *Batch) bool {
		edit(b)
		return true
	})
}

func (r run) changeIf(ctx context.Context, edit func(*Batch) (isChanged bool)) (*Batch, error) {
	return r.update(ctx, r.key, func(b *Batch, _ store.Record) (bool, error) {
		if b.Runner != r.name {
			return false, errTaken
		}
		return edit(b), nil
	})
}

func (r run) read(ctx context.Context) (*Batch, error) {
	return r.changeIf(ctx, func(*Batch) bool { return false })
}

// release spares the next runner its wait.
func (r run) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if r.conn.IsConnected() {
		_, _ = r.change(ctx, func(b *Batch) { b.Runner = "" }) // or else it waits
	}
}

const delayed = "delayed" // the code of a notice that ends with the next progress

// pause tells the operator and the owner why an attempt failed, and waits before the next.
func (r run) pause(ctx context.Context, cause error, ticks int) {
	r.log.Warn(delayed, "a batch of /v1/batches is delayed", "error", cause)
	b, err := r.change(ctx, func(b *Batch) {
		if b.Notice == nil || b.Notice.Code == delayed {
			b.Notice = &problem{delayed, "the batch goes on when it can: " + cause.Error()}
		}
	})
	ctx, cancel := context.WithTimeout(ctx, time.Duration(ticks)*r.config.Tick)
	defer cancel()
	_ = r.renew(ctx, err == nil && b.isCancelled()) // the next attempt meets whatever ends this early
}

// attempt never returns nil.
func (r run) attempt(ctx context.Context) error {
	b, err := r.read(ctx)
	if err != nil {
		return err
	}
	if b.hasEnded() {
		return errEnded
	}
	if err := r.noticeOperator(ctx, b); err != nil { // before any job is sent again
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.renew(groupCtx, b.isCancelled()) })
	group.Go(func() error {
		if b.Finalizing.IsZero() {
			return r.work(groupCtx, b)
		}
		return r.finish(groupCtx, b)
	})
	if err = group.Wait(); errors.Is(err, errEnded) {
		r.dropIfUnused(ctx, b.Owner, b.InputID, b.Input)
	}
	return err
}

// renew keeps the batch this run's, and ends the attempt once the batch is cancelled.
func (r run) renew(ctx context.Context, wasCancelled bool) error {
	for tick := 1; ; tick++ {
		if err := wait.Sleep(ctx, r.config.Tick); err != nil {
			return err
		}
		b, err := r.changeIf(ctx, func(*Batch) bool { return tick%renewTicks == 0 })
		if err != nil {
			return err
		}
		if b.isCancelled() != wasCancelled {
			return errCancelled
		}
		if err := r.noticeOperator(ctx, b); err != nil {
			return err
		}
	}
}

// work gives each request its outcome, and finishes the batch.
func (r run) work(ctx context.Context, b *Batch) error {
	err := r.answerAll(ctx, b)
	fault, _ := errors.AsType[*problem](err)
	if err != nil && fault == nil {
		return err
	}
	b, err = r.change(ctx, func(b *Batch) {
		b.Finalizing, b.Fault = time.Now(), fault
		b.OutputID, b.ErrorsID = idFor(b.Progress.Output, b.Finalizing), idFor(b.Progress.Errors, b.Finalizing)
	})
	if err != nil {
		return err
	}
	return r.finish(ctx, b)
}

// idFor returns no id for an empty file, which is not made.
func idFor(content store.Content, created time.Time) string {
	if len(content) == 0 {
		return ""
	}
	return newFileID(created)
}

// finish makes the output files, frees the queue's storage, and ends the batch. Each step may be repeated.
func (r run) finish(ctx context.Context, b *Batch) error {
	for _, file := range []File{
		{ID: b.OutputID, Name: b.ID + "_output.jsonl", Content: b.Progress.Output},
		{ID: b.ErrorsID, Name: b.ID + "_error.jsonl", Content: b.Progress.Errors},
	} {
		if file.ID == "" {
			continue
		}
		file.Purpose, file.Created = forOutput, time.Now()
		file.Expires = file.Created.Add(b.Lifetime)
		if err := r.store.Put(ctx, fileKey(b.Owner, file.ID), file, 0); err != nil && !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
	if err := askQueue(ctx, r.queue.ForgetBatch, b.ID); err != nil {
		return err
	}
	_, err := r.change(ctx, func(b *Batch) {
		b.Ended = time.Now()
		b.clearDelay()
	})
	if err != nil {
		return err
	}
	return errEnded
}

func (b *Batch) clearDelay() {
	if b.Notice != nil && b.Notice.Code == delayed {
		b.Notice = nil
	}
}
