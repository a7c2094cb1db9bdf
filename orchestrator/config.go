package orchestrator

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/requestlog"
)

// Config describes an orchestrator. Only Stages is needed: a limit of zero stands for that of [DefaultConfig].
type Config struct {
	// Prefix starts the pipeline's subjects. Empty means "sluice".
	Prefix string
	Stages []Stage
	// Encoder names a stage beside those. A job with images goes through it first, and one that embeds or reranks through it
	// alone. Its number in stats follows theirs. Without it such jobs are refused.
	Encoder string
	// ModelNames are reserved from the start: a job with one of them waits for that model, even before it has had a worker.
	ModelNames []string
	// ExpectedModels have workers that are started on demand. They are listed and take jobs while they have none. Each has the
	// abilities generate, generate and see, embed, or rerank.
	ExpectedModels []client.Model
	// ColdStartTimeout takes the place of NoWorkerTimeout for their jobs.
	ColdStartTimeout time.Duration
	// RetiredModels lose the place that they had, before a restart, among the models that embed or rerank.
	RetiredModels []string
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
	// Trace, if set, is called before OnFinish, under the same rules. It returns the id of the job's trace, if it exports one.
	Trace func(metrics.Request) (traceID string)
	// RequestLog, if set, gets a line for each job, and for each refusal over NATS.
	RequestLog *requestlog.Log
	// QuietWorkers logs the workers that join, and that leave in good order, at the debug level.
	QuietWorkers bool
	Log          *slog.Logger
}

// QueueConfig sizes the durable queue. Orchestrators that share one should agree, since the last to start wins.
type QueueConfig struct {
	QueueBytes  int64 // for waiting jobs; 1 GiB if zero
	ResultBytes int64 // for stored results; if zero, 16 GiB with FreeBytes, and else 1 GiB
	Replicas    int   // 3 on a NATS cluster, else 1, if zero
	// FreeBytes and DiskErr, if set, tell the room on JetStream's disk, and why it cannot be written.
	FreeBytes func() (bytes int64, known bool)
	DiskErr   func() error
}

// DefaultConfig has the default limits and timeouts.
func DefaultConfig() Config {
	return Config{
		QueueLimit: 1024, NoWorkerTimeout: 30 * time.Second, StallTimeout: 2 * time.Minute, MaxAttempts: 5,
		ResultTTL: 7 * 24 * time.Hour, MemoryBytes: 256 << 20, ColdStartTimeout: 10 * time.Minute,
	}
}

func (c *Config) setDefaults() error {
	if c.QueueLimit < 0 || c.NoWorkerTimeout < 0 || c.StallTimeout < 0 || c.MaxAttempts < 0 || c.ResultTTL < 0 || c.ColdStartTimeout < 0 {
		return errors.New("the orchestrator's limits and timeouts cannot be negative")
	}
	defaults := DefaultConfig()
	c.QueueLimit = cmp.Or(c.QueueLimit, defaults.QueueLimit)
	c.NoWorkerTimeout = cmp.Or(c.NoWorkerTimeout, defaults.NoWorkerTimeout)
	c.ColdStartTimeout = cmp.Or(c.ColdStartTimeout, defaults.ColdStartTimeout)
	c.StallTimeout = cmp.Or(c.StallTimeout, defaults.StallTimeout)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, defaults.MaxAttempts)
	c.ResultTTL = cmp.Or(c.ResultTTL, defaults.ResultTTL)
	c.MemoryBytes = cmp.Or(c.MemoryBytes, defaults.MemoryBytes)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	return nil
}

// Stage is one step of a pipeline.
type Stage struct {
	Name string
	// Output is text, audio, image or bytes. Empty means text.
	Output string
	// Stream says that output moves on as it is made. Otherwise it moves when the stage ends.
	Stream bool
	// HiddenStates asks for the model's last hidden state with each token of the stage's input.
	HiddenStates bool
	// ToolCallDeltas asks for the fragments of tool calls, which the stage must pass on. Without it the stage sees each call
	// whole before the caller sees any of it.
	ToolCallDeltas bool
}

const (
	maxStages         = 16
	defaultOutputType = "text"
)

// allStages lists the stages by their numbers in stats.
func (c *Config) allStages() []Stage {
	if c.Encoder == "" {
		return c.Stages
	}
	return append(slices.Clip(c.Stages), Stage{Name: c.Encoder, Stream: true})
}

func (c *Config) validate() error {
	if err := cmp.Or(validateStages(c.Stages), validateExpected(c.ExpectedModels)); err != nil || c.Encoder == "" {
		return err
	}
	return validateStage(Stage{Name: c.Encoder}, c.Stages)
}

func stageNames(stages []Stage) []string {
	names := make([]string, len(stages))
	for i, stage := range stages {
		names[i] = stage.Name
	}
	return names
}

func validateStages(stages []Stage) error {
	if len(stages) == 0 || len(stages) > maxStages {
		return fmt.Errorf("a pipeline has 1 to %d stages (found %d)", maxStages, len(stages))
	}
	for i := range stages {
		if err := validateStage(stages[i], stages[:i]); err != nil {
			return err
		}
	}
	return nil
}

func validateStage(stage Stage, earlier []Stage) error {
	_, notNumber := strconv.Atoi(stage.Name)
	switch {
	case !wire.ValidID(stage.Name) || notNumber == nil:
		return fmt.Errorf("stage %d needs a name of 1 to %d of A-Z, a-z, 0-9, _ and - that is not a number (found %q)",
			len(earlier), wire.MaxIDBytes, wire.Clip(stage.Name, 80))
	case slices.Contains(metrics.LedgerEntries(), stage.Name):
		return fmt.Errorf("a stage cannot be named %s, which is an entry of the ledger", stage.Name)
	case stage.Name == metrics.FollowerStage:
		return fmt.Errorf("a stage cannot be named %s, which stands for the parts of a split model", stage.Name)
	case slices.Contains(stageNames(earlier), stage.Name):
		return fmt.Errorf("stage %s is listed twice", stage.Name)
	case !slices.Contains([]string{"", "text", "audio", "image", "bytes"}, stage.Output):
		return fmt.Errorf("stage %s: output must be text, audio, image or bytes (found %q)",
			stage.Name, wire.Clip(stage.Output, 40))
	case stage.HiddenStates && len(earlier) == 0:
		return fmt.Errorf("stage %s asks for hidden_states, and no stage comes before it", stage.Name)
	}
	return nil
}

// stageCount is how many stages a job passes through.
func stageCount(stages []Stage, final client.StageRef) (int, error) {
	if final == "" {
		return len(stages), nil
	}
	for i, stage := range stages {
		if string(final) == stage.Name || string(final) == strconv.Itoa(i) {
			return i + 1, nil
		}
	}
	return 0, client.ErrInvalidJob.Withf("final_stage must be one of %s, or 0 to %d (found %q)",
		strings.Join(stageNames(stages), ", "), len(stages)-1, wire.Clip(string(final), 80))
}
