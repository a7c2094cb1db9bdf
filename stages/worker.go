package stages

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

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/peercache"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/pace"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/transfer"
)

// Config describes a worker. Its zero value works.
type Config struct {
	// Prefix starts the pipeline's subjects. Empty means "sluice".
	Prefix string
	// Replica names the worker in stats. Empty means the host's name and the process id.
	Replica string
	// Transfer is how hand-offs travel: "auto" or empty, or "shm" or "nats" even inside this worker.
	Transfer string
	// SegmentDir holds shared memory. Empty means /dev/shm on Linux, and the temporary folder elsewhere.
	SegmentDir string
	// MemoryBytes bounds the memory of the jobs that orchestrators bind to the worker. Zero is no limit.
	MemoryBytes int64
	Log         *slog.Logger

	// Models says what the models of this process can do, in the order in which they are preferred. Only a worker with a model's
	// first stage lists it. Without the list, the Spec.Model of the pipeline's first stage that has one is taken to generate text.
	Models []client.Model
	// VectorLengths has, by name, the length of the vectors of each model that embeds. With it, a job whose vectors could never
	// fit in an orchestrator's memory is refused before any is computed.
	VectorLengths map[string]int
	// KeepsJobs keeps a job on this worker for each next stage that it has. It is for a worker whose jobs may wait for the jobs
	// of another worker in its process, since two such processes could otherwise wait for each other.
	KeepsJobs bool

	// ID names this run of the worker in subjects, and must be new at each start. Empty means a random one.
	ID string
	// Status, if set, is asked at each heartbeat, and must not block. While it returns an error the worker
	// gets no new jobs, and the jobs that fail on it move to other workers.
	Status func() error
	// Engine, if set, is asked every two seconds for the memory figures that stats show for the worker.
	Engine func() *metrics.Engine
	// Prefixes joins the prefix cache of the built-in stages to those of other workers. A custom worker leaves it nil.
	Prefixes *peercache.Member
	// ClockOffset sets the worker's clock ahead of the host's, to test how a pipeline copes.
	ClockOffset time.Duration
}

const (
	defaultQueue = 64
	// maxPausedJobs may be bound to a ranked stage beyond its capacity.
	maxPausedJobs = 4096
	// inboxMessages bounds the messages that wait for the loop. NATS drops more, and their attempts are retried. Their bytes are
	// bounded too, because a sender's window opens only when the loop answers its probes.
	inboxMessages = 1 << 15
	flushTimeout  = time.Second
)

// Worker runs the stages of one process.
type Worker struct {
	conn      *nats.Conn
	config    Config
	prefix    wire.Prefix
	inbox     string
	host      string
	clock     wire.Clock
	transfers *transfer.Endpoint
	peers     *peercache.Exchange // nil without Config.Prefixes
	pools     []*pool
	ended     *lru.Cache[taskKey, *protocol.Report] // of the last tasks that finished
	engine    atomic.Pointer[metrics.Engine]        // not yet announced

	windows    *pace.Windows // for data frames, by inbox
	room       *pace.Room    // for the input of all tasks
	framesSent atomic.Int64
	longMu     sync.Mutex // lets a heartbeat follow each long frame before the next is sent

	ctx           context.Context
	stop          context.CancelCauseFunc
	subscriptions []*nats.Subscription
	loopDone      chan struct{}
	goroutines    sync.WaitGroup
	closeOnce     sync.Once

	mu        sync.Mutex
	tasks     map[taskKey]*Task
	draining  bool
	beats     int            // heartbeats sent, the unit in which silence is measured
	lastHeard map[string]int // the beat at which each orchestrator was last heard
}

// pool is one stage of a worker, with the slots that limit its concurrent calls.
type pool struct {
	Spec  // Worker.mu guards what setLimits changes
	slots chan struct{}
	held  int   // tasks running or queued; Worker.mu guards this and the next
	done  int64 // tasks that have ended

	tokensIn, tokensOut, sentBytes atomic.Int64
}

func (p *pool) capacity() int { return p.Concurrency + p.Queue }

func (p *pool) queuedCapacity() int { return min(max(0, p.QueuedCapacity), p.maxPaused()) }

// maxPaused is how many jobs the stage takes beyond its slots and its capacity.
func (p *pool) maxPaused() int {
	if p.Ranked {
		return maxPausedJobs
	}
	return 0
}

type taskKey struct {
	attempt  string
	position int
}

// Start starts a worker on conn, which need not be connected yet. The caller must Close it.
func Start(conn *nats.Conn, config Config, specs ...Spec) (*Worker, error) {
	replica, host, err := protocol.NameWorker(config.Replica)
	if err != nil {
		return nil, err
	}
	config.Replica = replica
	config.Transfer = cmp.Or(config.Transfer, "auto")
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	w := &Worker{
		conn: conn, config: config, prefix: wire.Prefix(config.Prefix), inbox: cmp.Or(config.ID, wire.NewID()), host: host,
		clock: wire.NewClock(config.ClockOffset),
		transfers: transfer.New(conn, transfer.Config{
			Prefix: config.Prefix, NoSharedMemory: config.Transfer == transfer.NATS, SegmentDir: config.SegmentDir,
		}),
		loopDone: make(chan struct{}), tasks: map[taskKey]*Task{}, lastHeard: map[string]int{},
	}
	w.ended, _ = lru.New[taskKey, *protocol.Report](endedReports) // only a size of zero fails
	w.windows, w.room = pace.NewWindows(w.sendProbe), pace.NewRoom(inputBytes)
	if err := w.prefix.Validate(); err != nil {
		return nil, err
	}
	if !wire.ValidID(w.inbox) {
		return nil, fmt.Errorf("a worker's ID must be 1 to %d of A-Z, a-z, 0-9, _ and - (found %q)", wire.MaxIDBytes, w.inbox)
	}
	if !slices.Contains([]string{"auto", transfer.SHM, transfer.NATS}, config.Transfer) {
		return nil, fmt.Errorf("the transfer must be auto, shm or nats (found %q)", config.Transfer)
	}
	if err := w.addPools(specs); err != nil {
		return nil, err
	}
	messages := make(chan *nats.Msg, inboxMessages)
	for _, subject := range []string{w.prefix.Inbox(w.inbox), w.prefix.Orchestrators(), w.echoSubject()} {
		subscription, err := conn.ChanSubscribe(subject, messages)
		if err != nil {
			w.unsubscribe()
			return nil, fmt.Errorf("cannot subscribe to %s: %w", subject, err)
		}
		w.subscriptions = append(w.subscriptions, subscription)
	}
	w.ctx, w.stop = context.WithCancelCause(context.Background())
	w.mu.Lock() // a peer's request may have the worker announce itself
	err = w.sharePrefixes()
	w.mu.Unlock()
	if err != nil {
		w.unsubscribe()
		return nil, err
	}
	if w.config.Engine != nil {
		w.engine.Store(w.config.Engine()) // the first job's advice needs it
	}
	w.announce()
	go w.loop(messages)
	w.goroutines.Go(w.housekeep)
	w.goroutines.Go(w.reportLongTasks)
	return w, nil
}

func (w *Worker) addPools(specs []Spec) error {
	if len(specs) == 0 {
		return errors.New("a worker needs at least one stage")
	}
	for _, spec := range specs {
		switch {
		case !wire.ValidID(spec.Name):
			return fmt.Errorf("a stage's name must be 1 to %d of A-Z, a-z, 0-9, _ and - (found %q)", wire.MaxIDBytes, spec.Name)
		case w.pool(spec.Name) != nil:
			return fmt.Errorf("stage %s is given twice", spec.Name)
		case spec.Stage == nil:
			return fmt.Errorf("stage %s has no Stage to run", spec.Name)
		}
		spec.Concurrency, spec.Queue = max(spec.Concurrency, 1), max(cmp.Or(spec.Queue, defaultQueue), 0)
		p := &pool{Spec: spec}
		p.slots = make(chan struct{}, p.Concurrency+p.maxPaused())
		w.pools = append(w.pools, p)
	}
	return nil
}

func (w *Worker) pool(stage string) *pool {
	for _, p := range w.pools {
		if p.Name == stage {
			return p
		}
	}
	return nil
}

// loop never waits for a stage, so a busy worker still announces itself.
func (w *Worker) loop(messages <-chan *nats.Msg) {
	defer close(w.loopDone)
	ticker := time.NewTicker(wire.BeatInterval)
	defer ticker.Stop()
	beats, echoes := w.prefix.Orchestrators(), w.echoSubject()
	echoed := true
	for {
		select {
		case message := <-messages:
			switch message.Subject {
			case beats:
				w.onHeartbeat(message.Data)
			case echoes:
				echoed = true
			default:
				w.dispatch(message.Data)
			}
		case <-ticker.C:
			// The worker sends itself an echo at each beat. While a slow link delays that, it delays the orchestrators'
			// heartbeats too, so the beat does not count as silence.
			if echoed || !w.conn.IsConnected() {
				w.dropOrphans()
			}
			echoed = false
			w.sendEcho()
			w.announce()
		case <-w.ctx.Done():
			return
		}
	}
}

// housekeep removes stale shared memory and reads the engine's figures. Both may be too slow for the loop.
func (w *Worker) housekeep() {
	for err := error(nil); err == nil; err = wait.Sleep(w.ctx, 2*time.Second) {
		w.transfers.Sweep()
		w.readEngine()
	}
}

// Drain asks for no new jobs, waits until the worker's jobs have ended and its prefixes are passed on, or ctx ends, and closes the worker.
func (w *Worker) Drain(ctx context.Context) {
	defer w.Close()
	w.mu.Lock()
	w.draining = true
	w.mu.Unlock()
	w.announce()
	defer w.passOnPrefixes(ctx)()
	// One poll would miss a job that is on its way to this worker, or between two of its stages.
	for idlePolls := 0; idlePolls < 2 && wait.Sleep(ctx, 25*time.Millisecond) == nil; {
		w.mu.Lock()
		idlePolls++
		if len(w.tasks) > 0 {
			idlePolls = 0
		}
		w.mu.Unlock()
	}
}

// Close stops the worker now. Its jobs move to other workers, which does not count against their
// attempts. Close returns when every call of Process has.
func (w *Worker) Close() {
	w.closeOnce.Do(func() {
		w.stop(errAbandoned)
		<-w.loopDone
		w.mu.Lock()
		for _, task := range w.tasks {
			task.abort(errAbandoned)
		}
		w.mu.Unlock()
		if w.peers != nil {
			w.peers.Close()
		}
		w.unsubscribe()
		w.announce()
		if w.conn.IsConnected() {
			_ = w.conn.FlushTimeout(flushTimeout) // if the announcement is lost, the missing heartbeats tell
		}
		w.goroutines.Wait()
		w.transfers.Close()
	})
}

func (w *Worker) unsubscribe() {
	for _, subscription := range w.subscriptions {
		_ = subscription.Unsubscribe() // fails only on a closed connection
	}
}

// publish sends a frame to an inbox, and returns the message's size.
func (w *Worker) publish(inbox string, frame *protocol.Frame) (sizeBytes int, err error) {
	frame.SentNS = w.clock.Now()
	sizeBytes, err = frame.Publish(w.conn, w.prefix.Inbox(inbox))
	switch {
	case errors.Is(err, nats.ErrMaxPayload), errors.Is(err, protocol.ErrUnencodable):
		return 0, err
	case err != nil:
		return 0, protocol.ErrLost.Withf("%v", err)
	}
	return sizeBytes, nil
}

// sendControl sends a frame without output. It ignores errors, since orchestrators notice a loss from the announcements.
func (w *Worker) sendControl(inbox string, frame protocol.Frame) { _, _ = w.publish(inbox, &frame) }
