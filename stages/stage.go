// Package stages runs stages of a pipeline in a worker.
//
// Each call of a [Stage] handles one [Task]: it receives the previous stage's chunks and sends
// its own. The [Worker] does the rest: announcing itself, ordering and flow control, cancelling,
// timing, and turning panics into errors. A stage need not know of failover. After one it gets its
// whole input again, and the orchestrator drops the output that the caller already has.
package stages

import (
	"context"
	"errors"

	"github.com/sluice/sluice/client"
)

// Stage is one step of a pipeline.
type Stage interface {
	// Process does the stage's work on one job. Calls for different jobs run at the same time.
	// It must return soon after ctx ends, and nothing may use task afterwards.
	//
	// Returning nil before the input has ended stops the earlier stages. An error fails the job:
	// under its own code if it wraps an *Error, and otherwise as stage_failed.
	Process(ctx context.Context, task *Task) error
}

// Func makes a Stage of a function.
type Func func(ctx context.Context, task *Task) error

// Process implements Stage.
func (f Func) Process(ctx context.Context, task *Task) error { return f(ctx, task) }

// Spec describes one stage of a worker.
type Spec struct {
	// Name is the stage's name in the pipeline.
	Name  string
	Stage Stage
	// Concurrency is how many calls of Process run at once. Zero means 1.
	Concurrency int
	// Queue is how many more jobs may be bound to the stage. A job is bound to all its stages from its
	// start to its end, so a brief stage needs a long queue. Zero means 64, and less than zero none.
	Queue int
	// Ranked says that the stage itself works on the Concurrency jobs of best rank, and pauses the others. Process is
	// then called at once for every job, and a job that outranks another is bound even when the stage is full.
	Ranked bool
	// QueuedCapacity is how many jobs may be bound to a Ranked stage for it to take one more from the durable queue, if
	// that is more than for other jobs. It suits a stage that is more efficient, but slower for each job, the more it has.
	QueuedCapacity int
	// Unread has the large fields of a job that the stage does not read, such as [UnreadMessages]. They are then not sent to
	// it, unless they are on their way to a later stage. By default a stage gets the whole job.
	Unread []string

	// Model is the name that results give, and by which a job chooses among the models of a pipeline.
	Model string
	// Context is how many tokens a prompt and its answer may have together. Zero is no limit.
	Context int
	// Fingerprint identifies the weights. Stages whose fingerprints differ never share a job, except that
	// "a" goes with any "a+b": a stage that needs only the vocabulary may know only that much of its model.
	Fingerprint string
	// ImageFingerprint identifies the image encoder's weights. It is part of Fingerprint for jobs with images, and for no others.
	ImageFingerprint string
	// Numerics names the arithmetic, such as "cpu" or "cuda". A job whose workers differ in it is marked lossy.
	Numerics string
	// Part is the id of the first part of a split model, if the stage runs on it. A custom stage leaves it empty.
	Part string
}

// The types that stages share with clients. Package client defines them, so `go doc client.Job` lists the fields.
type (
	// Job is a request. Its fields are at [client.Job].
	Job = client.Job
	// Origin says where a job came from. Its fields are at [client.Origin].
	Origin = client.Origin
	// Message is one turn of a chat. Its fields are at [client.Message].
	Message = client.Message
	// Chunk is a piece of a stage's output: Text, Tokens with their Logprobs and Hidden states, Reasoning, ToolCalls,
	// ToolCallDeltas or Data. Meta is JSON for the next stage alone. See [client.Output].
	Chunk = client.Output
	// Logprob is a token's log-probability. Its fields are at [client.Logprob].
	Logprob = client.Logprob
	// Usage counts a job's tokens. Its fields are at [client.Usage].
	Usage = client.Usage
	// Error is a failure with a code. Its fields are at [client.Error].
	Error = client.Error
)

// Errors for a stage to return, with a message from their Withf.
var (
	ErrInvalidJob      = client.ErrInvalidJob
	ErrContextExceeded = client.ErrContextExceeded
	ErrOverloaded      = client.ErrOverloaded
)

// ErrStopped is the context.Cause when the next stage wants no more input. The job goes on, whatever
// Process then returns, and the stage's Report still counts.
var ErrStopped = errors.New("the next stage has all that it needs")

// errAbandoned is the cause when nobody waits for an attempt any more.
var errAbandoned = client.ErrCancelled.Withf("the attempt was given up")
