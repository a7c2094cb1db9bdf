// Package batches has the files and batches of OpenAI's API, and runs the batches through the durable queue.
//
// All state is in package store, so any orchestrator answers for any batch. One at a time runs it: that one sends the lines of
// the input file to the queue, appends their results to the output files in order, and notes in the batch's record how far it
// is. If it stops renewing that record, another goes on from there.
package batches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// Config describes a Service.
type Config struct {
	Prefix    wire.Prefix
	Allowance *allowance.Allowance
	// FreeBytes, if set, tells the room on JetStream's disk.
	FreeBytes func() (bytes int64, known bool)
	// Tick is how often a batch's progress is noted, and all other periods are multiples of it. Zero is a second.
	Tick time.Duration
	Log  *slog.Logger
}

// In ticks:
const (
	renewTicks    = 3  // between writes of a record that has not changed
	takeOverTicks = 10 // without a write, after which a batch's runner counts as dead
	maxPauseTicks = 60 // between attempts that fail
	sweepTicks    = 600
)

// Service is safe for concurrent use. Each of its methods takes an owner, a word in hex, and knows only what that owner has made.
type Service struct {
	config Config
	conn   *nats.Conn
	store  *store.Store
	queue  *client.Client
	log    *limitlog.Log

	// One batch at a time checks its file, and one at a time has lines on their way to the queue. That bounds their memory.
	checking, sending *semaphore.Weighted

	wake       chan struct{} // has the watcher look at once
	stop       context.CancelFunc
	goroutines sync.WaitGroup
}

// Start takes part in running batches until Close.
func Start(conn *nats.Conn, config Config) *Service {
	config.Tick = cmp.Or(config.Tick, time.Second)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	ctx, stop := context.WithCancel(context.Background())
	s := &Service{
		config: config, conn: conn, store: store.New(conn, config.Prefix), queue: client.New(conn, string(config.Prefix)),
		log: limitlog.New(config.Log), checking: semaphore.NewWeighted(1), sending: semaphore.NewWeighted(1),
		wake: make(chan struct{}, 1), stop: stop,
	}
	s.goroutines.Go(func() { s.watch(ctx) })
	s.goroutines.Go(func() { s.keepSweeping(ctx) })
	return s
}

// Close leaves the batches that run here to other orchestrators, or to the next start. It may be repeated, and s may be nil.
func (s *Service) Close() {
	if s == nil {
		return
	}
	s.stop()
	s.goroutines.Wait()
}

func (s *Service) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// TransferBytes is the memory of an upload or a download.
const TransferBytes = store.TransferBytes

// ErrNoJetStream is the answer of a server that cannot have files or batches.
var ErrNoJetStream = dialect.Failure{
	Status: http.StatusServiceUnavailable, Code: "no_storage",
	Message: "files and batches are kept with the durable queue, which this server lacks: turn JetStream on in its NATS server",
}

// FailureOf describes an error of a Service's method.
func FailureOf(err error) dialect.Failure {
	switch {
	case errors.As(err, new(dialect.Failure)), errors.As(err, new(*client.Error)):
		return dialect.FailureOf(err)
	case jserror.IsDisabled(err):
		return ErrNoJetStream
	case errors.Is(err, store.ErrFull):
		message := err.Error() + "; delete files, or wait until files and batches expire"
		return dialect.Failure{Status: http.StatusTooManyRequests, Code: "storage_full", Message: message}
	}
	message := "the storage for files and batches does not work at present: " + err.Error()
	return dialect.Failure{Status: http.StatusServiceUnavailable, Code: "no_storage", Message: message, Retryable: true}
}

func notFound(kind, id string) error {
	message := fmt.Sprintf("there is no %s %.80q. It is seen only with the API key that made it, and without --token only by that user", kind, id)
	return dialect.Failure{Status: http.StatusNotFound, Code: "not_found", Message: message}
}
