package queue

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// index finds waiting jobs by id, which JetStream cannot, since they all have one subject. Each
// process keeps its own, from the stream's echo, and reads from the stream what it has missed.
// A list of ids in JetStream was rejected: it would cost two more synced writes for each job, and
// lag behind the ack that says a job is stored.
type index struct {
	turn  chan struct{} // holds a token while someone reads the stream
	reads atomic.Uint64 // how many reads have begun
	atEnd uint64        // the number of the last read that found nothing more; guarded by turn

	mu        sync.Mutex
	last      uint64              // all up to this sequence have been seen
	sequences map[string][]uint64 // by id, rising; some may have been acked since
}

// hear takes the stream's echo of a job.
func (x *index) hear(msg *nats.Msg) {
	if sequence, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64); err == nil && sequence == x.position()+1 {
		x.add(readJob(sequence, msg.Data), sequence)
	}
}

// catchUp reads the stream up to sequence, or to its end. It gives up its turn after each
// message, so that a job at the front need not wait for the whole backlog to be read.
func (x *index) catchUp(ctx context.Context, jobs jetstream.Stream, subject string, sequence uint64) (err error) {
	before := x.reads.Load()
	for done := false; !done && err == nil && x.position() < sequence; {
		select {
		case x.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		if next := x.position() + 1; x.atEnd <= before && next <= sequence {
			err = x.read(ctx, jobs, subject, next)
		}
		done = x.atEnd > before // any read that began after this call will do
		<-x.turn
	}
	return err
}

// read adds the first job at or after from. The caller has the turn.
func (x *index) read(ctx context.Context, jobs jetstream.Stream, subject string, from uint64) error {
	number := x.reads.Add(1)
	msg, err := jobs.GetMsg(ctx, from, jetstream.WithGetMsgSubject(subject))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		x.atEnd = number
		return nil
	}
	if err == nil {
		x.add(readJob(msg.Sequence, msg.Data), from)
	}
	return err
}

func (x *index) position() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.last
}

// add takes the first job at or after from, unless it is known or would leave a gap.
func (x *index) add(j queued, from uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if j.receipt.Sequence <= x.last || from > x.last+1 {
		return
	}
	if x.sequences == nil {
		x.sequences = map[string][]uint64{}
	}
	x.last = j.receipt.Sequence
	x.sequences[j.job.ID] = append(x.sequences[j.job.ID], x.last)
}

// forgetBefore drops the sequences that the stream no longer starts with.
func (x *index) forgetBefore(first uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for id, sequences := range x.sequences {
		switch gone, _ := slices.BinarySearch(sequences, first); {
		case gone == len(sequences):
			delete(x.sequences, id)
		case gone > 0:
			x.sequences[id] = sequences[gone:]
		}
	}
}

// reset starts again, for a stream that may have been made anew.
func (x *index) reset() {
	x.turn <- struct{}{}
	defer func() { <-x.turn }()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.last, x.sequences = 0, nil
}

func (x *index) of(id string) []uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Clone(x.sequences[id])
}

// firstWaiting returns the first job with id that is still in the queue, among the sequences from
// low to high.
func (q *Queue) firstWaiting(ctx context.Context, id string, low, high uint64) (j queued, found bool, err error) {
	s := q.storage.Load()
	if s == nil {
		return j, false, errNoStorage
	}
	if err := q.index.catchUp(ctx, s.jobs, q.prefix.Queue(), high); err != nil {
		return j, false, err
	}
	for _, sequence := range q.index.of(id) {
		if sequence < low || sequence > high {
			continue
		}
		msg, err := s.jobs.GetMsg(ctx, sequence)
		if err == nil {
			return readJob(sequence, msg.Data), true, nil
		}
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return j, false, err
		}
	}
	return j, false, nil
}
