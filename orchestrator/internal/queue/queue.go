// Package queue runs durable jobs: JetStream keeps each until it has exactly one stored result.
//
// Every orchestrator runs a Queue, and they share one consumer. A job passes through a Watermill router:
//
//	subscriber -> poison queue, retry, recovery -> handler -> publisher -> ack
//
// The handler runs the job and returns its result as a message. The publisher stores that by compare-and-set, and
// announces it. Whoever gets the job again after a crash finds the result, and only announces and acks.
//
// Beside the router, the index knows the waiting jobs by key, the journal keeps those keys on disk, and
// the monitor compares both with the stream, so that no job vanishes in silence. Each batch has a record, which says how far it
// was cancelled.
//
// A job whose model is busy or absent is parked, so that the jobs behind it get to their own models.
//
// Without a batch, an id belongs to the first job that is sent with it. In a batch it belongs to the last: an earlier job that
// has not started is dropped, and one that has started ends before the last one is looked at.
//
// Package client has the submitting side.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
)

// Pipeline is what the queue needs of its orchestrator.
type Pipeline interface {
	// WaitForRoom returns once workers and memory have room for a job. It fails once the orchestrator takes no jobs.
	WaitForRoom(ctx context.Context) error
	// Admit takes a job whether or not there is room, and counts its memory and its result's until release.
	// run waits for workers without limit. A result with the code "shutdown" means that the job did not run to its end.
	Admit(job client.Job, queuedAt time.Time, trace wire.Trace) (run func(context.Context) client.Result, release func())
	// Refused takes the result of a job that the queue has ended itself, because it cannot run.
	Refused(result client.Result)
	// ReadLarge waits for the memory to parse a job of so many bytes, reads it from what open returns, and counts it until release.
	ReadLarge(ctx context.Context, sizeBytes int64, open func() io.Reader) (body []byte, release func(), err error)
	// Serves reports whether a job could now run on the model with this fingerprint, or with this name if the fingerprint is
	// empty. known is false while no job could run at all.
	Serves(model, fingerprint string) (serves, known bool)
	// Context returns a model's context in tokens, or zero if that is unknown.
	Context(model string) int
	// Resolve gives a choice the name of the model that its job would run on, or wait for.
	Resolve(choice parse.Choice) parse.Choice
	// WouldBlock reports whether enough jobs wait with a resolved choice, so that more of them would only hold up those of another
	// model, or of another ability of that model.
	WouldBlock(choice parse.Choice) bool
	// ShareNames takes names of models that were stored earlier, and returns those that should be stored.
	ShareNames(stored []string) (all []string)
	// ShareOrder does the same for the order of the models that embed or rerank.
	ShareOrder(stored map[client.Ability][]string) map[client.Ability][]string
	// HasPeers reports whether other orchestrators are running.
	HasPeers() bool
	// MemoryBytes is the allowance for all that requests bring or produce.
	MemoryBytes() int64
	// Encode returns a result as JSON that fits in a message. The bulk of a larger one goes to an object store.
	Encode(ctx context.Context, result client.Result) ([]byte, error)
}

// Config sizes a queue.
type Config struct {
	Prefix      string
	QueueBytes  int64 // for waiting jobs; 1 GiB if zero
	ResultBytes int64 // for stored results; if zero, 16 GiB with FreeBytes, and else 1 GiB
	ResultTTL   time.Duration
	Replicas    int           // 3 on a cluster, else 1, if zero
	Concurrency int           // most jobs that this process holds; 1024 if zero
	AckWait     time.Duration // after which a silent orchestrator's jobs go to another; 10 s if zero
	OrphanTime  time.Duration // after which the pieces of a job that is not in the queue are removed; 2 minutes if zero

	// FreeBytes tells the room on JetStream's disk, if that is known. It may be nil.
	FreeBytes func() (bytes int64, known bool)
	OnBacklog func(metrics.Backlog) // called every second
	Log       *slog.Logger

	journalBytes int64
}

// Queue is one orchestrator's share in running the durable queue.
type Queue struct {
	config   Config
	prefix   wire.Prefix
	conn     *nats.Conn
	js       jetstream.JetStream
	pipeline Pipeline

	storage       atomic.Pointer[storage] // nil until JetStream has answered
	noJetStream   atomic.Bool             // as of the last try to prepare the storage
	index         index
	journal       journal
	records       records
	warnings      *limitlog.Log
	echo          *nats.Subscription
	echoConn      *nats.Conn
	held          heldJobs
	parked        parkedJobs
	reading       *semaphore.Weighted // of results
	asking        *semaphore.Weighted // held by the callers that read one, or are next
	storingPieces *semaphore.Weighted // held while a large job is stored
	suspect       chan struct{}       // holds a token while a job that has seen several crashes runs
	storeFailures atomic.Int32        // failed tries of the results that still wait for space, or for NATS
	faults        sync.Map            // the errors of the operations that keep failing

	ctx        context.Context // ends at Close
	stop       context.CancelFunc
	stopIntake context.CancelFunc
	intakeDone chan struct{}
	running    sync.WaitGroup
}

// Start makes the streams and takes jobs from them. If JetStream does not answer yet, the queue keeps trying.
func Start(conn *nats.Conn, pipeline Pipeline, config Config) (*Queue, error) {
	config.QueueBytes = cmp.Or(config.QueueBytes, 1<<30)
	if config.FreeBytes != nil { // the embedded server, on which a limit reserves nothing
		config.ResultBytes, config.journalBytes = cmp.Or(config.ResultBytes, 16<<30), 256<<20
	} else {
		config.ResultBytes, config.journalBytes = cmp.Or(config.ResultBytes, 1<<30), 24<<20
	}
	config.Concurrency = cmp.Or(config.Concurrency, 1024)
	config.AckWait = cmp.Or(config.AckWait, 10*time.Second)
	config.OrphanTime = cmp.Or(config.OrphanTime, orphanTime)
	js, _ := jetstream.New(conn) // only options can make it fail
	q := &Queue{
		config: config, prefix: wire.Prefix(config.Prefix), conn: conn, js: resendingJetStream{js}, pipeline: pipeline,
		held:    heldJobs{sequences: map[uint64]bool{}, arriving: map[uint64]int{}},
		suspect: make(chan struct{}, 1), intakeDone: make(chan struct{}),
		reading: semaphore.NewWeighted(resultReads), asking: semaphore.NewWeighted(resultReads),
		storingPieces: semaphore.NewWeighted(1), records: records{running: map[uint64]runningJob{}}, warnings: limitlog.New(config.Log),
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
	prepared := make(chan struct{})
	q.running.Go(func() {
		if conn.IsConnected() {
			_ = q.prepareStorage(q.ctx) // the monitor retries and reports
		}
		close(prepared)
		(&monitor{Queue: q}).run()
	})
	select {
	case <-prepared: // a job sent before this is lost
	case <-time.After(prepareTimeout): // the streams are made or have failed, and a long journal need not hold up direct jobs
	}
	q.running.Go(func() {
		if err := router.Run(q.ctx); err != nil {
			config.Log.Error("the queue's router stopped", "error", err)
		}
	})
	<-router.Running()
	q.running.Go(q.readMissed)
	q.running.Go(q.recallParked)
	q.running.Go(q.writeJournal)
	return q, nil
}

// Drain takes no more jobs, and returns when those it holds are acked, or ctx has ended.
func (q *Queue) Drain(ctx context.Context) {
	q.stopIntake()
	<-q.intakeDone
	q.held.awaitNone(ctx)
}

// Close hands the unfinished jobs back to the queue.
func (q *Queue) Close() {
	q.stop()
	q.echoConn.Close()
	q.running.Wait()
	if q.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		q.flushJournal(ctx)
		for _, choice := range q.parked.choices() {
			for q.recall(choice) {
			}
		}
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
	for _, fault := range q.faults.Range {
		return fault.(error)
	}
	if q.storage.Load() == nil {
		return errNoStorage
	}
	return nil
}

// An operation that has failed for warnAfter is shown by Err, and logged then and at each warnInterval.
const (
	warnAfter    = 500 * time.Millisecond
	warnInterval = 10 * time.Minute
)

// retry repeats an operation on JetStream until it succeeds or ctx ends, so that an outage delays a job and never fails it.
func (q *Queue) retry(ctx context.Context, what string, try func(context.Context) error) error {
	defer q.faults.Delete(&what)
	firstWarning := time.Now().Add(warnAfter)
	nextWarning := firstWarning
	return wait.Retry(ctx, func() bool {
		tryCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := try(tryCtx)
		now := time.Now()
		if err == nil || now.Before(firstWarning) {
			return err == nil
		}
		q.faults.Store(&what, fmt.Errorf("the queue cannot %s: %w", what, err))
		if now.After(nextWarning) && ctx.Err() == nil {
			nextWarning = now.Add(warnInterval)
			q.warnings.Warn(what, "the queue cannot "+what+", and keeps trying", "error", err) // each job has operations of its own
		}
		return false
	})
}
