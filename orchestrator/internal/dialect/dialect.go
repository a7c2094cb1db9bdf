// Package dialect is what the HTTP APIs share: running a request's jobs, streaming, keep-alives, cancelling and failures.
// An API is a [Dialect], which only translates. All that a job means is decided in the stages.
package dialect

import (
	"context"
	"net/http"
	"time"

	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Pipeline runs jobs. An orchestrator is one.
type Pipeline interface {
	RunRequest(ctx context.Context, request *intake.Request, onEvent func(intake.Event) error) ([]intake.Answer, error)
	// Model returns an empty name while there is none.
	Model() (name string, context int)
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
}

// Reply writes an answer that is not streamed.
type Reply func(answers []intake.Answer) Object

// Events writes a streamed answer. One goroutine calls its methods, and the last call is End or Fail.
type Events interface {
	// KeepAlive sends an event that changes nothing. Clients' timers count events, and not comments.
	KeepAlive(out *Stream)
	Next(out *Stream, e intake.Event)
	End(out *Stream, answers []intake.Answer)
	// Fail need send nothing on a stream that has not started: the failure then goes out with its status.
	Fail(out *Stream, f Failure)
}

// Runner runs the requests of any dialect. Package httpapi routes to it, limits bodies, and checks tokens and origins.
type Runner struct {
	Pipeline Pipeline
	// WriteTimeout is how long a client may take to accept an answer, or one event of a stream.
	WriteTimeout time.Duration
	// KeepAlive is the longest that a stream stays silent.
	KeepAlive time.Duration
}

// Handler returns what answers a dialect's requests. A client that hangs up cancels its jobs.
func (r Runner) Handler(d Dialect) func(w http.ResponseWriter, httpRequest *http.Request, body []byte) {
	return func(w http.ResponseWriter, httpRequest *http.Request, body []byte) {
		request, err := d.Parse(body)
		if err != nil {
			d.Errors.Write(w, renamer(d.Fields.in).failure(err))
			return
		}
		out := &Stream{w: w, control: http.NewResponseController(w), timeout: r.WriteTimeout}
		out.setDeadline(false) // a job may take any time
		if request.Events != nil {
			r.stream(httpRequest.Context(), d, request, out)
			return
		}
		rename := d.renamer(request)
		answers, err := r.Pipeline.RunRequest(httpRequest.Context(), &request.Request, nil)
		out.setDeadline(true)
		if err != nil {
			d.Errors.Write(w, rename.failure(err))
			return
		}
		WriteJSON(w, request.Reply(rename.answers(answers)))
	}
}

// stream sends the headers only with the first event, so that a job that is refused at once gets its status.
func (r Runner) stream(ctx context.Context, d Dialect, request *Request, out *Stream) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answers []intake.Answer
	var err error
	events := make(chan intake.Event)
	rename := d.renamer(request)
	out.Model, _ = r.Pipeline.Model()
	out.claim = intake.CallerOf(ctx).Claim
	out.quiet, out.keepAlive = time.NewTimer(r.KeepAlive), r.KeepAlive
	defer out.quiet.Stop()
	go func() {
		defer close(events)
		answers, err = r.Pipeline.RunRequest(ctx, &request.Request, func(e intake.Event) error {
			events <- e
			return nil
		})
	}()
	for open := true; open; {
		var e intake.Event
		select {
		case <-out.quiet.C:
			request.Events.KeepAlive(out)
		case e, open = <-events:
			if open {
				out.setModel(e.Model)
				e.Warnings = rename.all(e.Warnings)
				request.Events.Next(out, e)
			}
		}
		if out.err != nil || out.refusal != nil {
			cancel()
		}
	}
	if out.refusal != nil {
		err = out.refusal
	}
	if err == nil {
		request.Events.End(out, rename.answers(answers))
	} else {
		request.Events.Fail(out, rename.failure(err))
	}
	out.setDeadline(true)
	if err != nil && !out.started {
		d.Errors.Write(out.w, rename.failure(err))
	}
}
