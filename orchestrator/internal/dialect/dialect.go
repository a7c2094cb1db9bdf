// Package dialect is what the HTTP APIs share: running a request's jobs, streaming, keep-alives, cancelling and failures.
// An API is a [Dialect], which only translates. All that a job means is decided in the stages.
package dialect

import (
	"context"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Pipeline runs jobs. An orchestrator is one.
type Pipeline interface {
	// RunRequest returns with an error the answer of the job that failed, if that was admitted.
	RunRequest(ctx context.Context, request *intake.Request, onEvent func(intake.Event) error) ([]intake.Answer, error)
	// FindModel returns the model that would now run a job with this name and need.
	FindModel(name string, ability client.Ability) (client.Model, error)
}

// Dialect is one route of an API.
type Dialect struct {
	// Parse translates a body. What it returns must not keep the body in memory, except as Request.KeptBytes says.
	Parse  func(body []byte) (*Request, error)
	Errors ErrorForm
	// Fields has the API's own name for each field of a job that it calls otherwise. Messages of errors use them.
	Fields Names
}

// Request is the jobs that a body asks for, and how to answer.
type Request struct {
	intake.Request
	Reply Reply
	// Events is nil unless the answer is streamed.
	Events Events
	// Rename may be nil. It is to this request what Dialect.Fields is to all, and comes first.
	Rename func(message string) string

	warnings []string
}

// Reply writes an answer that is not streamed. Here and in Events, each answer has a Usage.
type Reply func(answers []intake.Answer) Object

// Events writes a streamed answer. One goroutine calls its methods, and the last call is End or Fail.
type Events interface {
	// KeepAlive sends an event that changes nothing. Clients' timers count events, and not comments.
	KeepAlive(out *Stream)
	Next(out *Stream, e intake.Event)
	// End and Fail put out.Timings on their last event.
	End(out *Stream, answers []intake.Answer)
	// Fail need send nothing on a stream that has not started: the failure then goes out with its status.
	Fail(out *Stream, f Failure)
}
