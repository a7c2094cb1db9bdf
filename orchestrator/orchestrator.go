// Package orchestrator admits jobs, binds each to one replica of every stage, watches it, moves it when a worker
// fails, and ends it once, with its stats. It knows the stages only as a list of names.
//
// A job comes by [Orchestrator.Run], from NATS (natsFront) or from the durable queue. It waits in the waitQueue until
// the router finds it workers among the members, and then runs as an attempt. One goroutine handles all messages of
// workers and other orchestrators, and one lock guards jobs and members. Each caller waits in its own goroutine.
package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics/aggregate"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches"
	"github.com/sluice/sluice/orchestrator/internal/history"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

const (
	// inboxMessages bounds the messages that wait for the loop. NATS drops more, and their attempts are retried.
	inboxMessages = 1 << 16
	flushTimeout  = time.Second
)

// Orchestrator runs jobs on the workers of one pipeline. It is safe for concurrent use.
type Orchestrator struct {
	conn      *nats.Conn
	config    Config
	prefix    wire.Prefix
	inbox     string
	clock     wire.Clock
	front     *natsFront
	store     *resultStore
	allowance *allowance.Allowance
	metrics   *aggregate.Aggregator
	history   *history.History
	queue     *queue.Queue     // nil without Config.Queue
	batches   *batches.Service // likewise

	ctx           context.Context
	stop          context.CancelFunc
	subscriptions []*nats.Subscription
	frames        *nats.Subscription // of its inbox, which outlasts the others
	goroutines    sync.WaitGroup
	closeOnce     sync.Once

	mu       sync.Mutex
	draining bool
	changed  wait.Cond // wakes WaitForRoom and Drain when a job ends or room may be free

	jobs         map[string]*job // admitted and not ended, by id
	waiting      waitQueue
	requestCount int
	attempts     map[string]*attempt
	unsettled    map[string]*attempt // given up, and waiting for their reports
	attemptCount int
	// finishedIDs is a ring buffer of the last jobs that ended, to tell "finished" from "not_found".
	finishedIDs   [4096]string
	finishedCount int

	members
	router router
}

// Start starts an orchestrator on conn, which need not be connected yet. The caller must Close it.
func Start(conn *nats.Conn, config Config) (*Orchestrator, error) {
	o, err := newOrchestrator(conn, config)
	if err != nil {
		return nil, err
	}
	// The queue starts first, since a job without a reply subject goes straight into it.
	if err := o.startQueue(); err != nil {
		return nil, fmt.Errorf("cannot start the durable queue: %w", err)
	}
	if err := o.listen(); err != nil {
		o.Close()
		return nil, fmt.Errorf("cannot subscribe to the pipeline's subjects: %w", err)
	}
	o.startBatches()
	o.goroutines.Go(func() { o.history.Run(o.ctx) })
	return o, nil
}

func newOrchestrator(conn *nats.Conn, config Config) (*Orchestrator, error) {
	prefix := wire.Prefix(config.Prefix)
	if err := cmp.Or(prefix.Validate(), config.validate(), config.setDefaults()); err != nil {
		return nil, err
	}
	if limit := conn.MaxPayload(); limit > 0 && limit < payloadBytes {
		return nil, fmt.Errorf("this NATS server's max_payload is %d bytes: raise it to its default, 1MB", limit)
	}
	o := &Orchestrator{
		conn: conn, config: config, prefix: prefix, inbox: wire.NewID(), clock: wire.NewClock(0),
		jobs: map[string]*job{}, attempts: map[string]*attempt{}, unsettled: map[string]*attempt{},
		members: newMembers(), allowance: allowance.New(config.MemoryBytes),
	}
	o.catalog.expect(config.ExpectedModels)
	for _, name := range config.ModelNames {
		o.catalog.remember(name)
	}
	names := stageNames(config.Stages)
	o.metrics = aggregate.New(aggregate.Config{
		Stages: names, Encoder: config.Encoder, OpenJobs: o.openJobs, Readiness: o.readiness, OnFinish: config.OnFinish,
		IsTraced: config.Trace != nil, Backlogs: o.backlogs,
	})
	o.router = router{members: &o.members, stages: config.Stages, encoder: config.Encoder, prefixes: newPrefixes()}
	js, _ := jetstream.New(conn) // only options can make it fail
	o.store = &resultStore{js: js, prefix: prefix, ttl: config.ResultTTL, allowance: o.allowance, claim: o.allowance.Claim()}
	o.front, o.history = newNATSFront(o), o.newHistory()
	o.ctx, o.stop = context.WithCancel(context.Background())
	return o, nil
}

func (o *Orchestrator) listen() error {
	// One channel keeps the order between subjects: a worker's last frame comes before the news that it has gone.
	messages := make(chan *nats.Msg, inboxMessages)
	frames, err := o.conn.ChanSubscribe(o.prefix.Inbox(o.inbox), messages)
	o.frames = frames
	errs := []error{err}
	for _, subject := range []string{o.prefix.Workers(), o.prefix.Parts(), o.prefix.Orchestrators()} {
		errs = append(errs, o.own(o.conn.ChanSubscribe(subject, messages)))
	}
	for _, question := range []string{askCancel, askRunning, askStats, askHistory, askUnended} {
		errs = append(errs, o.own(o.conn.Subscribe(o.prefix.Internal(question), o.answerPeer)))
	}
	if err := cmp.Or(append(errs, o.startDivider(), o.front.subscribe())...); err != nil {
		return err
	}
	o.sendBeat(protocol.Beat{Hello: true})
	o.goroutines.Go(func() { o.loop(messages) })
	if o.conn.IsConnected() {
		_ = o.conn.FlushTimeout(flushTimeout) // so that a job sent right after Start finds a listener
	}
	return nil
}

// own records a new subscription, so that Close ends it. It takes the two results of Subscribe, and returns the error.
func (o *Orchestrator) own(subscription *nats.Subscription, err error) error {
	if err == nil {
		o.subscriptions = append(o.subscriptions, subscription)
	}
	return err
}

// addGoroutine makes Close wait for a goroutine that calls goroutines.Done. It fails once Close has begun.
func (o *Orchestrator) addGoroutine() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil {
		return false
	}
	o.goroutines.Add(1)
	return true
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
				o.handleWorker(message.Data)
			case parts:
				o.handlePart(message.Data)
			case orchestrators:
				o.handleBeat(message.Data)
			default:
				o.handleFrame(message.Data)
			}
		case <-ticker.C:
			if o.conn.IsConnected() {
				o.sendBeat(protocol.Beat{Hello: offline > 0})
				offline = 0
				continue
			}
			offline += wire.BeatInterval
			if offline > o.config.NoWorkerTimeout {
				o.failDirectJobs(client.ErrNoWorker.Withf("NATS has been out of reach for over %v", o.config.NoWorkerTimeout))
			}
		case <-o.ctx.Done():
			return
		}
	}
}

// Health is an orchestrator's state.
type Health struct {
	// Serving says that a job would run: every stage has a worker, or a model is expected.
	Serving bool
	// Degraded says that the durable queue cannot work at present. Direct jobs go on.
	Degraded bool
	// Message says why no job would run, or which parts of a split model cannot serve, and what is wrong with the queue.
	Message string
}

// Health returns the present state.
func (o *Orchestrator) Health() Health {
	o.mu.Lock()
	health := Health{Serving: !o.draining && o.conn.IsConnected(), Message: o.faultsOfParts()}
	if len(o.router.served()) == 0 {
		health.Serving = health.Serving && len(o.config.ExpectedModels) > 0
		health.Message = o.whyNothingIsServed()
	}
	o.mu.Unlock()
	if o.queue == nil {
		return health
	}
	fault := o.queue.Err()
	if diskErr := o.config.Queue.DiskErr; diskErr != nil {
		fault = cmp.Or(diskErr(), fault)
	}
	if fault != nil {
		health.Degraded = !errors.Is(fault, queue.ErrNoJetStream)
		health.Message = strings.TrimPrefix(health.Message+"; "+fault.Error(), "; ")
	}
	return health
}

// Metrics sums up this orchestrator's own jobs, and is its prometheus.Collector.
func (o *Orchestrator) Metrics() *aggregate.Aggregator { return o.metrics }

// Drain takes no new jobs, waits until its jobs or ctx end, and closes the orchestrator.
func (o *Orchestrator) Drain(ctx context.Context) {
	defer o.Close()
	o.batches.Close()
	if o.queue != nil {
		var draining sync.WaitGroup
		draining.Go(func() { o.queue.Drain(ctx) })
		defer draining.Wait()
	}
	o.front.drain(ctx)
	o.mu.Lock()
	o.draining = true
	o.changed.Broadcast()
	o.mu.Unlock()
	_ = o.changed.Until(ctx, &o.mu, func() bool { return len(o.jobs) == 0 }) // Close ends those that are left
}

// Close ends every job with the retryable code "shutdown", hands the queued ones back to the queue, and stops.
func (o *Orchestrator) Close() {
	o.closeOnce.Do(func() {
		o.batches.Close()
		for _, subscription := range o.subscriptions {
			_ = subscription.Unsubscribe() // fails only if it is closed already
		}
		o.mu.Lock()
		o.draining = true
		for _, j := range o.jobs {
			o.fail(j, errShutdown)
		}
		o.changed.Broadcast()
		o.mu.Unlock()
		_ = o.changed.Until(o.ctx, &o.mu, func() bool { return len(o.unsettled) == 0 }) // for reportTimeout at most
		_ = o.frames.Unsubscribe()
		o.mu.Lock()
		o.stop()
		o.mu.Unlock()
		o.goroutines.Wait()
		if o.queue != nil {
			o.queue.Close()
		}
		o.history.Close()
		if o.conn.IsConnected() {
			o.sendBeat(protocol.Beat{Gone: true})
			_ = o.conn.FlushTimeout(flushTimeout) // the last results
		}
	})
}

// send publishes a frame, and sets its SentNS if that is zero. The workers' announcements reveal a frame that is lost.
func (o *Orchestrator) send(inbox string, frame protocol.Frame) error {
	frame.SentNS = cmp.Or(frame.SentNS, o.clock.Now())
	_, err := frame.Publish(o.conn, o.prefix.Inbox(inbox))
	return err
}
