// Package hooks has the settings of public packages that only the sluice program and its tests may use.
package hooks

import (
	"context"

	"github.com/sluice/sluice/internal/wire"
)

// Orchestrator is what orchestrator.Start fills in for the sluice program.
type Orchestrator struct {
	Pipeline Pipeline
}

// Pipeline is an orchestrator as the durable queue sees it.
type Pipeline interface {
	// SetBacklog attaches the queue.
	SetBacklog(backlog Backlog)
	// WaitForRoom returns once workers and memory have room for a job.
	WaitForRoom(ctx context.Context) error
	// AdmitQueued takes a job whether or not there is room, and counts its memory and its result's until release.
	// wait waits for workers without limit. A result with the code "shutdown" means that the job did not run to its end.
	AdmitQueued(job wire.Job) (wait func(context.Context) wire.Result, release func())
	// Serves reports whether a job could now run on a model, which is told by its fingerprint, or by
	// its name if that is empty. That is not known while no job could run at all.
	Serves(model, fingerprint string) (serves, known bool)
	// Model returns the name of the model that is served, and its context in tokens. Either is zero if unknown.
	Model() (name string, context int)
	// MemoryBytes is the allowance for all that requests bring or produce.
	MemoryBytes() int64
	// Encode returns a result as JSON that fits in a message. The bulk of a larger one goes to
	// JetStream's object store, and a Ref takes its place.
	Encode(ctx context.Context, result wire.Result) ([]byte, error)
}

// Backlog is the durable queue as an orchestrator sees it.
type Backlog interface {
	// Enqueue stores a job that came with no reply subject.
	Enqueue(ctx context.Context, body []byte) error
	// Lookup returns the answer to a request for a job's result: the result, or its status.
	Lookup(ctx context.Context, id string) (reply []byte, err error)
	// Cancel cancels a job that runs on no orchestrator, and returns "cancelled", "finished" or "not_found".
	Cancel(ctx context.Context, id string) (status string, err error)
}
