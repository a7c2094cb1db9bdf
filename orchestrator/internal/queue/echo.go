package queue

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
)

// The index follows the stream by its echo (JetStream's republish), and reads from the stream only what was not echoed.
// JetStream keeps the file of a job that was read in memory for ten seconds, so a fast sender would fill the heap.

// echoBytes bounds the echoes that wait to be indexed. NATS drops more, and those jobs are then read from the stream.
const echoBytes = 4 << 20

// pageTime bounds the reading of one page, for which the jobs at its start wait.
const pageTime = 250 * time.Millisecond

// subscribeToEcho uses a connection of its own, because a flood of jobs can make the server drop it. The index recovers from
// that, whereas the running jobs on the orchestrator's connection would lose messages.
func (q *Queue) subscribeToEcho() (err error) {
	options := q.conn.Opts
	options.Name += " (queue index)"
	options.RetryOnFailedConnect = true
	options.ConnectedCB, options.DisconnectedErrCB, options.ClosedCB = nil, nil, nil
	options.ReconnectedCB, options.ReconnectErrCB = nil, nil
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {}
	q.echoConn, err = options.Connect()
	if err != nil {
		return err
	}
	q.echo, err = q.echoConn.Subscribe(q.echoSubject(), q.handleEcho)
	if err != nil {
		q.echoConn.Close()
		return err
	}
	if q.echoConn.IsConnected() {
		_ = q.echoConn.FlushTimeout(requestTimeout) // or the first jobs are read from the stream
	}
	return q.echo.SetPendingLimits(nats.DefaultSubPendingMsgsLimit, echoBytes)
}

func (q *Queue) handleEcho(msg *nats.Msg) {
	sequence, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
	if err != nil {
		return
	}
	q.index.add(entryFor(sequence, msg.Data))
	q.index.miss(sequence) // echoes come in order, so an earlier one that is absent was dropped
}

func entryFor(sequence uint64, body []byte) entry {
	return entry{sequence: sequence, key: keyOf(sequence, body), checksum: wire.Checksum(body), demand: demandIn(body, readStub(body))}
}

// readMissed fills the index's gaps, until the queue closes.
func (q *Queue) readMissed() {
	for {
		first, last, err := q.index.awaitGap(q.ctx)
		if err == nil && q.storage.Load() == nil {
			err = wait.Sleep(q.ctx, 100*time.Millisecond) // the monitor prepares it, and reports if it cannot
		} else if err == nil {
			err = q.retry(q.ctx, "read its jobs", func(ctx context.Context) error { return q.readPage(ctx, first, last) })
		}
		if err != nil {
			return
		}
	}
}

// readPage indexes the first jobs from the sequence first to last.
func (q *Queue) readPage(ctx context.Context, first, last uint64) error {
	s := q.storage.Load()
	var jobs []entry
	next := first
	for start := time.Now(); next <= last && len(jobs) < pageEntries && time.Since(start) < pageTime; {
		msg, err := s.jobs.GetMsg(ctx, next, jetstream.WithGetMsgSubject(q.prefix.Queue()))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			next = last + 1
			break
		}
		if err != nil {
			return err
		}
		jobs = append(jobs, entryFor(msg.Sequence, msg.Data))
		next = msg.Sequence + 1
	}
	q.index.fill(first, next-1, jobs)
	return nil
}

// firstWaiting reads the first of these jobs that is still in the queue.
func (q *Queue) firstWaiting(ctx context.Context, entries []entry) (j queued, found bool, err error) {
	for _, e := range entries {
		if !e.seen {
			continue
		}
		msg, err := q.storage.Load().jobs.GetMsg(ctx, e.sequence)
		if err == nil {
			return readJob(e.sequence, msg.Data), true, nil
		}
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return j, false, err
		}
	}
	return j, false, nil
}
