package client

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sluice/sluice/internal/wire"
)

// Modify hands edit a copy of each stream's KV, and gives the stream what it returns: as many tokens, or fewer.
// Calls for different streams run at the same time. The token that was sampled last has no KV yet, and stays.
//
// A stream stays as it was if edit fails, if the KV has a wrong shape or a value that is not finite (ErrInvalidEdit),
// or if it all, with the transfers, takes longer than timeout (ErrDeadline). Then edit's context ends, and nothing
// waits for it. Telling the worker takes two more seconds at most. If it does not answer in them, and has applied
// the edit all the same, the stream's next pass gives ErrStreamLost.
func (b *Batch) Modify(
	ctx context.Context, selection Selection, timeout time.Duration, edit func(ctx context.Context, id string, kv KV) (KV, error),
) (Report, error) {
	return b.run(ctx, wire.PassModify, selection, func(s *stream) (Result, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, ErrDeadline.Withf("the edit ran past its timeout of %v", timeout))
		defer cancel()
		kv, model, err := b.download(ctx, s)
		if err != nil {
			return Result{}, err
		}
		id := s.ID // edit may outlive the pass
		edited, err := callWithin(ctx, func() (KV, error) { return edit(ctx, id, kv) })
		if err != nil {
			return Result{}, err
		}
		if err := edited.checkShape(model); err != nil {
			return Result{}, err
		}
		return b.upload(ctx, s, wire.OpReplace, edited.Positions, edited.write)
	})
}

// Keep is Modify for an edit that only drops tokens, and moves no KV to the caller. choose gets the number of a
// stream's positions, and returns those to keep, in rising order.
func (b *Batch) Keep(ctx context.Context, selection Selection, choose func(id string, positions int) []int) (Report, error) {
	return b.run(ctx, wire.PassModify, selection, func(s *stream) (Result, error) {
		var positions []int
		if err := catchPanic(func() error { positions = choose(s.ID, s.Positions); return nil }); err != nil {
			return Result{}, err
		}
		return b.upload(ctx, s, wire.OpKeep, positions, func(io.Writer) error { return nil })
	})
}

// catchPanic makes a panic of the caller's function the error of one stream. The caller cannot recover in our goroutine.
func catchPanic(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the pass's function panicked: %v", cause)
		}
	}()
	return call()
}

// callWithin gives up on edit when ctx ends.
func callWithin(ctx context.Context, edit func() (KV, error)) (KV, error) {
	var kv KV
	done := make(chan error, 1)
	go func() {
		done <- catchPanic(func() (err error) { kv, err = edit(); return err })
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return kv, err
		}
	case <-ctx.Done():
	}
	return KV{}, context.Cause(ctx)
}

func (b *Batch) download(ctx context.Context, s *stream) (kv KV, model wire.LeaseState, err error) {
	if b.transfers.Acquire(ctx, 1) != nil {
		return kv, model, context.Cause(ctx)
	}
	defer b.transfers.Release(1)
	model, err = s.lease.begin(ctx, wire.OpRead)
	if err != nil {
		return kv, model, err
	}
	kv = newKV(model.Layers, s.Positions, model.Heads, model.Dim)
	// A read that is left unfinished holds no memory, and the stream's next use ends it.
	return kv, model, kv.read(&leaseIO{ctx: ctx, lease: s.lease})
}

// upload pushes an edit, and has a job apply it.
func (b *Batch) upload(ctx context.Context, s *stream, op string, positions []int, rest func(io.Writer) error) (Result, error) {
	head := append(make([]int32, 0, 1+len(positions)), int32(len(positions)))
	for _, position := range positions {
		if position < 0 || position >= s.Positions {
			return Result{}, ErrInvalidEdit.Withf("the edit names position %d, and the stream's last is %d", position, s.Positions-1)
		}
		head = append(head, int32(position))
	}
	if b.transfers.Acquire(ctx, 1) != nil {
		return Result{}, context.Cause(ctx)
	}
	defer b.transfers.Release(1)

	var result Result
	_, err := s.lease.begin(ctx, op)
	if err == nil {
		w := bufio.NewWriterSize(&leaseIO{ctx: ctx, lease: s.lease}, wire.LeasePieceBytes)
		_ = binary.Write(w, binary.LittleEndian, head) // w keeps its first error
		_ = rest(w)
		err = w.Flush()
	}
	if err == nil {
		commit := Job{FinalStage: wire.LeaseStage, Lease: new(s.lease.Lease)}
		commit.Lease.Pass = wire.PassModify
		result, err = b.client.Submit(ctx, commit)
	}
	if err != nil {
		// The edit may have been applied all the same, just as its job was given up.
		if state, abortErr := s.lease.abort(ctx); abortErr != nil || state.Edits != s.lease.Edits+1 || errors.Is(err, ErrStreamLost) {
			return Result{}, err
		}
		result = Result{Type: wire.TypeResult, ID: result.ID, Lossy: []string{wire.LossyEdited}}
	}
	s.lease.Edits++
	s.Positions, s.lease.Positions = len(positions), len(positions)
	return result, nil
}
