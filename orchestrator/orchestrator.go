// Package orchestrator admits jobs, binds each to one replica of every stage, watches it, moves it
// when a worker fails, and ends it once, with its stats. It knows the stages only as a list of names.
//
// One goroutine hears all that workers and other orchestrators say, and one lock guards the jobs and
// the workers. Callers wait in goroutines of their own, so a slow one holds up nobody.
package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/hooks"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics/aggregate"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

// The defaults of Config.
const (
	DefaultQueueLimit      = 1024
	DefaultNoWorkerTimeout = 30 * time.Second
	DefaultStallTimeout    = 2 * time.Minute
	DefaultMaxAttempts     = 5
	DefaultResultTTL       = 7 * 24 * time.Hour
)

// Config describes an orchestrator. Only Stages is needed.
type Config struct {
	// Prefix starts the pipeline's subjects. Empty means "sluice".
	Prefix string
	Stages []Stage
	// QueueLimit is how many jobs may wait for a worker. The next is refused as overloaded.
	QueueLimit int
	// NoWorkerTimeout is how long a job waits while some stage has no worker at all.
	NoWorkerTimeout time.Duration
	// StallTimeout is how long an attempt may go without progress.
	StallTimeout time.Duration
	// MaxAttempts is how many of a job's attempts may end in a dead or stalled worker.
	MaxAttempts int
	// ResultTTL is how long the bulk of a queued job's result is kept.
	ResultTTL time.Duration
	// MemoryBytes bounds the memory of all that requests bring or produce here. Zero means 256 MiB.
	MemoryBytes int64
	Log         *slog.Logger

	// Metrics and Hooks are for the sluice program. Leave them nil.
	Metrics *aggregate.Aggregator
	Hooks   *hooks.Orchestrator
}

// The types that callers share with package client.
type (
	// Job is a request.
	Job = wire.Job
	// Delta is the next piece of a streamed answer.
	Delta = wire.Delta
	// Result is how a job ended.
	Result = wire.Result
)

const (
	// inboxMessages may wait for the loop. NATS drops more, and the attempts concerned are repeated.
	inboxMessages = 1 << 16
	flushTimeout  = time.Second

	defaultMemoryBytes = 256 << 20
	// maxQueuedInLine jobs from the durable queue may wait for a model or for memory before the queue waits too.
	maxQueuedInLine = 4
)

// Orchestrator runs jobs on the workers of one pipeline. It is safe for concurrent use.
type Orchestrator struct {
	conn      *nats.Conn
	config    Config
	prefix    wire.Prefix
	inbox     string
	clock     wire.Clock
	store     *store
	allowance *allowance.Allowance

	ctx           context.Context
	stop          context.CancelFunc
	intake        *nats.Subscription            // of new jobs
	lastAdmitted  atomic.Pointer[chan struct{}] // closed when the latest job from intake is admitted or refused
	subscriptions []*nats.Subscription
	querySlots    chan struct{}
	goroutines    sync.WaitGroup
	closeOnce     sync.Once

	mu       sync.Mutex
	backlog  hooks.Backlog
	draining bool
	changed  chan struct{} // closed when room or the last job's end may have come; nil while nobody waits

	jobs         map[string]*job // admitted and not ended, by id
	line         line
	requestCount int
	attempts     map[string]*attempt
	attemptCount int
	finished     recentIDs

	workers  []*worker
	parts    []*part
	prefixes prefixes
	peers    map[string]int // the tick at which each other orchestrator was last heard
	// ticks counts the orchestrator's own beats that came back through NATS. Silence is measured in
	// ticks, so an outage of NATS or a pause of this process is not taken for the workers' death.
	ticks    int
	lastTick time.Time
}

// Start starts an orchestrator on conn, which need not be connected yet. The caller must Close it.
func Start(conn *nats.Conn, config Config) (*Orchestrator, error) {
	prefix := wire.Prefix(config.Prefix)
	if err := cmp.Or(prefix.Validate(), validateStages(config.Stages), config.setDefaults()); err != nil {
		return nil, err
	}
	if limit := conn.MaxPayload(); limit > 0 && limit < payloadBytes {
		return nil, fmt.Errorf("this NATS server's max_payload is %d bytes: raise it to its default, 1MB", limit)
	}
	o := &Orchestrator{
		conn: conn, config: config, prefix: prefix, inbox: wire.NewID(), clock: wire.NewClock(0),
		store: &store{conn: conn, prefix: prefix, resultTTL: config.ResultTTL}, querySlots: make(chan struct{}, maxQueries),
		jobs: map[string]*job{}, attempts: map[string]*attempt{}, prefixes: newPrefixes(), peers: map[string]int{},
		allowance: allowance.New(config.MemoryBytes),
	}
	o.store.claim = o.allowance.Claim()
	nothingToAdmit := make(chan struct{})
	close(nothingToAdmit)
	o.lastAdmitted.Store(&nothingToAdmit)
	o.ctx, o.stop = context.WithCancel(context.Background())
	// One channel keeps the order between subjects: a worker's last frame comes before its farewell.
	messages := make(chan *nats.Msg, inboxMessages)
	if err := o.subscribe(messages); err != nil {
		o.Close()
		return nil, fmt.Errorf("cannot subscribe to the pipeline's subjects: %w", err)
	}
	o.beat(wire.Beat{Hello: true})
	o.goroutines.Go(func() { o.loop(messages) })
	if conn.IsConnected() {
		_ = conn.FlushTimeout(flushTimeout) // so that a job sent right after Start finds a listener
	}
	if config.Hooks != nil {
		config.Hooks.Pipeline = forQueue{o}
	}
	return o, nil
}

func (c *Config) setDefaults() error {
	if c.QueueLimit < 0 || c.NoWorkerTimeout < 0 || c.StallTimeout < 0 || c.MaxAttempts < 0 || c.ResultTTL < 0 {
		return errors.New("the orchestrator's limits and timeouts cannot be negative")
	}
	c.QueueLimit = cmp.Or(c.QueueLimit, DefaultQueueLimit)
	c.NoWorkerTimeout = cmp.Or(c.NoWorkerTimeout, DefaultNoWorkerTimeout)
	c.StallTimeout = cmp.Or(c.StallTimeout, DefaultStallTimeout)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, DefaultMaxAttempts)
	c.ResultTTL = cmp.Or(c.ResultTTL, DefaultResultTTL)
	c.MemoryBytes = cmp.Or(c.MemoryBytes, defaultMemoryBytes)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if c.Metrics == nil {
		c.Metrics = aggregate.New(aggregate.Config{Stages: stageNames(c.Stages)})
	}
	return nil
}

func (o *Orchestrator) loop(messages <-chan *nats.Msg) {
	ticker := time.NewTicker(wire.BeatInterval)
	defer ticker.Stop()
	workers, parts, orchestrators := o.prefix.Workers(), o.prefix.Parts(), o.prefix.Orchestrators()
	var offline time.Duration
	for {
		select {
		case message := <-messages:
			switch message.Subject {
			case workers:
				o.hearWorker(message.Data)
			case parts:
				o.hearPart(message.Data)
			case orchestrators:
				o.hearBeat(message.Data)
			default:
				o.hearFrame(message.Data)
			}
		case <-ticker.C:
			if o.conn.IsConnected() {
				o.beat(wire.Beat{Hello: offline > 0})
				offline = 0
			} else if offline += wire.BeatInterval; offline > o.config.NoWorkerTimeout {
				o.endDirectJobs(wire.ErrNoWorker.Withf("NATS has been out of reach for over %v", o.config.NoWorkerTimeout))
			}
		case <-o.ctx.Done():
			return
		}
	}
}

// Ready reports whether every stage has a worker, so that a job would run.
func (o *Orchestrator) Ready() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, outcome := o.route(o.wholePipeline())
	return outcome != noWorker && !o.draining && o.conn.IsConnected()
}

// Trouble says why no job would run, or else which parts of a split model cannot serve. It is empty if all is well.
func (o *Orchestrator) Trouble() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, outcome := o.route(o.wholePipeline()); outcome == noWorker {
		return o.whyNoRoute(o.wholePipeline())
	}
	return o.faultsOfParts()
}

// WaitForRoom returns when workers and memory have room for a job. It reserves nothing. It fails if ctx ends or
// the orchestrator stops taking jobs.
func (o *Orchestrator) WaitForRoom(ctx context.Context) error {
	stopped := false
	err := o.await(ctx, func() bool {
		if stopped = o.draining; stopped {
			return true
		}
		_, outcome := o.route(o.wholePipeline())
		usedBytes, limitBytes := o.allowance.Bytes()
		return outcome == routed && o.line.queued < maxQueuedInLine && usedBytes < limitBytes/2
	})
	if stopped {
		return errShutdown
	}
	return err
}

// await blocks until ready, which it calls with o.mu held.
func (o *Orchestrator) await(ctx context.Context, ready func() bool) error {
	for {
		o.mu.Lock()
		if ready() {
			o.mu.Unlock()
			return nil
		}
		if o.changed == nil {
			o.changed = make(chan struct{})
		}
		changed := o.changed
		o.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (o *Orchestrator) notify() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}

// Drain takes no new jobs, waits until its jobs or ctx end, and closes the orchestrator.
func (o *Orchestrator) Drain(ctx context.Context) {
	defer o.Close()
	// Jobs that NATS has already sent this way are still taken, since no other orchestrator gets them.
	closed := o.intake.StatusChanged(nats.SubscriptionClosed)
	if o.conn.IsConnected() && o.intake.Drain() == nil {
		select {
		case <-closed:
		case <-ctx.Done():
		}
	}
	<-*o.lastAdmitted.Load()
	o.mu.Lock()
	o.draining = true
	o.notify()
	o.mu.Unlock()
	_ = o.await(ctx, func() bool { return len(o.jobs) == 0 }) // Close ends those that are left
}

// Close ends every job with the retryable code "shutdown", and stops.
func (o *Orchestrator) Close() {
	o.closeOnce.Do(func() {
		for _, subscription := range o.subscriptions {
			_ = subscription.Unsubscribe() // fails only if it is closed already
		}
		o.mu.Lock()
		o.draining = true
		o.stop()
		for _, j := range o.jobs {
			o.end(j, errShutdown)
		}
		o.notify()
		o.mu.Unlock()
		o.goroutines.Wait()
		if o.conn.IsConnected() {
			o.beat(wire.Beat{Gone: true})
			_ = o.conn.FlushTimeout(flushTimeout) // the last results
		}
	})
}

// send publishes a frame, with the time unless it has one. Announcements bring its loss to light.
func (o *Orchestrator) send(inbox string, frame wire.Frame) error {
	frame.SentNS = cmp.Or(frame.SentNS, o.clock.Now())
	message, err := frame.Encode()
	if err != nil {
		return err
	}
	return o.conn.Publish(o.prefix.Inbox(inbox), message)
}
