package metrics

import (
	"container/list"
	"slices"
	"sync"
	"time"
)

// Config describes the pipeline that an aggregator watches.
type Config struct {
	// Stages are the names of the pipeline's stages, in order.
	Stages []string
	// OnFinish, if set, gets each job that ends. It must not block.
	OnFinish func(Request)
}

// Request is a job that has ended.
type Request struct {
	ID        string `json:"id"`
	ErrorCode string `json:"error,omitempty"`
	Stats     Stats  `json:"stats"`
}

// Aggregator sums up the jobs of one orchestrator. It is safe for concurrent
// use, starts no goroutine, and its memory does not grow with the jobs it has seen.
type Aggregator struct {
	stages   []string
	onFinish func(Request)
	now      func() time.Time

	mu   sync.Mutex
	jobs list.List
}

// NewAggregator returns an aggregator that has seen nothing.
func NewAggregator(config Config) *Aggregator {
	return &Aggregator{stages: slices.Clone(config.Stages), onFinish: config.OnFinish, now: time.Now}
}

// Admit starts the record of a job, which counts as waiting until its Start.
func (a *Aggregator) Admit(id string) *Job {
	return &Job{aggregator: a, id: id, admitted: a.now()}
}

func (a *Aggregator) hasStage(id int) bool { return id >= 0 && id < len(a.stages) }

func (a *Aggregator) hear(j *Job, running bool, tokens int) time.Time { return a.now() }
func (a *Aggregator) countRetry(reason string)                        {}
func (a *Aggregator) finish(j *Job, outcome Outcome)                  {}
