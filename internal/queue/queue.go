// Package queue runs durable jobs: JetStream keeps each until it has exactly one stored result.
//
// Every orchestrator runs a Queue, and they share one consumer. A job goes from the subscriber
// through a Watermill router (poison queue, retry, recovery, correlation) to the handler, which
// runs it, stores its result by compare-and-set, and announces it. Only then is it acked. Whoever
// gets the job again after a crash finds the result, and only announces and acks.
//
// Beside that way, the index knows the waiting jobs by id, the journal keeps those ids on disk, and
// the upkeep compares both with the stream, so that no job vanishes in silence.
//
// [Submitter] is the other side: it needs nothing but the public subjects.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/hooks"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// Config sizes a queue. Orchestrators that share one should agree, since the last to start wins.
type Config struct {
	Prefix      string
	QueueBytes  int64         // for waiting jobs; 1 GiB if zero
	ResultBytes int64         // for stored results; 1 GiB if zero
	ResultTTL   time.Duration // 7 days if zero
	Replicas    int           // 3 on a cluster, else 1, if zero
	Concurrency int           // most jobs that this process holds; 128 if zero
	AckWait     time.Duration // after which a silent orchestrator's jobs go to another; 10 s if zero

	// FreeBytes tells the room on JetStream's disk, if that is known. It may be nil.
	FreeBytes func() (bytes int64, known bool)
	OnBacklog func(metrics.Backlog) // called every second; may be nil
	Log       *slog.Logger
}

// Queue is one orchestrator's share in running the durable queue.
type Queue struct {
	config   Config
	prefix   wire.Prefix
	conn     *nats.Conn
	js       jetstream.JetStream
	pipeline hooks.Pipeline

	storage     atomic.Pointer[storage] // nil until JetStream has answered
	noJetStream atomic.Bool             // as of the last try to prepare the storage
	index       index
	journal     journal
	echo        *nats.Subscription
	echoConn    *nats.Conn
	held        *heldJobs
	reading     *semaphore.Weighted // of results
	suspect     chan struct{}       // holds a token while a job that has seen several crashes runs
	unstored    atomic.Int32        // results that wait for space, or for NATS
	troubles    sync.Map            // the errors of the operations that keep failing

	ctx        context.Context // ends at Close
	stop       context.CancelFunc
	stopIntake context.CancelFunc
	intakeDone chan struct{}
	running    sync.WaitGroup
}

// Start makes the streams, takes jobs from them, and becomes the pipeline's backlog. If JetStream does not
// answer yet, Start returns all the same, and the queue keeps trying.
func Start(conn *nats.Conn, pipeline hooks.Pipeline, config Config) (*Queue, error) {
	config.QueueBytes = cmp.Or(config.QueueBytes, 1<<30)
	config.ResultBytes = cmp.Or(config.ResultBytes, 1<<30)
	config.ResultTTL = cmp.Or(config.ResultTTL, 7*24*time.Hour)
	config.Concurrency = cmp.Or(config.Concurrency, 128)
	config.AckWait = cmp.Or(config.AckWait, 10*time.Second)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	q := &Queue{
		config: config, prefix: wire.Prefix(config.Prefix), conn: conn, js: js, pipeline: pipeline,
		held: newHeldJobs(), suspect: make(chan struct{}, 1), intakeDone: make(chan struct{}),
		reading: semaphore.NewWeighted(resultReads),
	}
	q.ctx, q.stop = context.WithCancel(context.Background())
	intake, stopIntake := context.WithCancel(q.ctx)
	q.stopIntake = stopIntake
	router, err := q.newRouter(&subscriber{q, intake})
	if err == nil {
		err = q.subscribeToEcho()
	}
	if err != nil {
		q.stop()
		return nil, err
	}
	if conn.IsConnected() {
		_ = q.prepareStorage(q.ctx) // a job sent before this is lost; the upkeep retries and reports
	}
	q.running.Go(func() {
		if err := router.Run(q.ctx); err != nil {
			config.Log.Error("the queue's router stopped", "error", err)
		}
	})
	<-router.Running()
	q.running.Go((&upkeep{Queue: q}).run)
	q.running.Go(q.readMissed)
	q.running.Go(q.keepJournal)
	pipeline.SetBacklog(q)
	return q, nil
}

// Drain takes no more jobs, and returns when those it holds are acked, or ctx has ended.
func (q *Queue) Drain(ctx context.Context) {
	q.stopIntake()
	<-q.intakeDone
	select {
	case <-q.held.none():
	case <-ctx.Done():
	}
}

// Close hands the unfinished jobs back to the queue. Call it before closing the pipeline.
func (q *Queue) Close() {
	q.stop()
	q.echoConn.Close()
	q.running.Wait()
	if q.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		q.flushJournal(ctx)
		_ = q.conn.FlushTimeout(time.Second) // or the jobs come back after AckWait
	}
}

// ErrNoJetStream says that NATS has never offered JetStream, as where the queue is not wanted.
var ErrNoJetStream = errors.New("there is no durable queue, because NATS has no JetStream")

// Err says why the queue cannot work at present, if it cannot.
func (q *Queue) Err() error {
	if q.storage.Load() == nil && q.noJetStream.Load() {
		return ErrNoJetStream
	}
	for _, trouble := range q.troubles.Range {
		return trouble.(error)
	}
	if q.storage.Load() == nil {
		return errNoStorage
	}
	return nil
}

const (
	firstPause = 20 * time.Millisecond
	// An operation that has failed for troubleAfter is logged, again at each reminder, and shown by Err.
	troubleAfter    = 500 * time.Millisecond
	troubleReminder = 10 * time.Minute
)

// patiently repeats an operation on JetStream until it succeeds or ctx ends, so that an outage
// delays a job and never fails it.
func (q *Queue) patiently(ctx context.Context, what string, try func(context.Context) error) error {
	key := &what
	defer q.troubles.Delete(key)
	troubled := time.Now().Add(troubleAfter)
	nextWarning := troubled
	for pause := firstPause; ; pause = min(2*pause, time.Second) {
		tryCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		err := try(tryCtx)
		cancel()
		if err == nil {
			return nil
		}
		now := time.Now()
		if now.After(troubled) {
			q.troubles.Store(key, fmt.Errorf("the queue cannot %s: %w", what, err))
		}
		if now.After(nextWarning) && ctx.Err() == nil {
			nextWarning = now.Add(troubleReminder)
			q.config.Log.Warn("the queue cannot "+what+", and keeps trying", "error", err)
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// The codes of JetStream's errors that nats.go has no name for.
const (
	codeStoreFailed      jetstream.ErrorCode = 10077 // a stream is full
	codeNoResources      jetstream.ErrorCode = 10023 // the server's disk is
	codeNotClustered     jetstream.ErrorCode = 10074 // so a stream can have only one replica
	codeTooManyRequests  jetstream.ErrorCode = 10167 // messages come faster than the disk takes them
	codeWrongLastInGroup jetstream.ErrorCode = 10164 // a cluster's form of a failed compare-and-set
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}
