package orchestrator

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice/metrics"
)

// Config describes an orchestrator. Only Stages is needed: a limit of zero stands for that of [DefaultConfig].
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
	// ResultTTL is how long a queued job's result is kept.
	ResultTTL time.Duration
	// MemoryBytes bounds the memory of all that requests bring or produce here.
	MemoryBytes int64
	// Queue, if set, makes the orchestrator take part in running the durable queue.
	Queue *QueueConfig
	// OnFinish, if set, is called with each job that ends. It must neither block nor call the orchestrator.
	OnFinish func(metrics.Request)
	Log      *slog.Logger
}

// QueueConfig sizes the durable queue. Orchestrators that share one should agree, since the last to start wins.
type QueueConfig struct {
	QueueBytes  int64 // for waiting jobs; 1 GiB if zero
	ResultBytes int64 // for stored results; 1 GiB if zero
	Replicas    int   // 3 on a NATS cluster, else 1, if zero
	// FreeBytes and DiskErr, if set, tell the room on JetStream's disk, and why it cannot be written.
	FreeBytes func() (bytes int64, known bool)
	DiskErr   func() error
}

// DefaultConfig has the default limits and timeouts.
func DefaultConfig() Config {
	return Config{
		QueueLimit: 1024, NoWorkerTimeout: 30 * time.Second, StallTimeout: 2 * time.Minute, MaxAttempts: 5,
		ResultTTL: 7 * 24 * time.Hour, MemoryBytes: 256 << 20,
	}
}

func (c *Config) setDefaults() error {
	if c.QueueLimit < 0 || c.NoWorkerTimeout < 0 || c.StallTimeout < 0 || c.MaxAttempts < 0 || c.ResultTTL < 0 {
		return errors.New("the orchestrator's limits and timeouts cannot be negative")
	}
	defaults := DefaultConfig()
	c.QueueLimit = cmp.Or(c.QueueLimit, defaults.QueueLimit)
	c.NoWorkerTimeout = cmp.Or(c.NoWorkerTimeout, defaults.NoWorkerTimeout)
	c.StallTimeout = cmp.Or(c.StallTimeout, defaults.StallTimeout)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, defaults.MaxAttempts)
	c.ResultTTL = cmp.Or(c.ResultTTL, defaults.ResultTTL)
	c.MemoryBytes = cmp.Or(c.MemoryBytes, defaults.MemoryBytes)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	return nil
}
