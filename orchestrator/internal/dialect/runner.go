package dialect

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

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
		x := exchange{d, request}
		if err != nil {
			d.Errors.Write(w, x.failure(err))
			return
		}
		out := &Stream{w: w, control: http.NewResponseController(w), timeout: r.WriteTimeout}
		out.setDeadline(false) // a job may take any time
		if request.Events != nil {
			r.stream(httpRequest.Context(), x, out)
			return
		}
		answers, err := r.Pipeline.RunRequest(httpRequest.Context(), &request.Request, nil)
		out.setDeadline(true)
		if err != nil {
			d.Errors.Write(w, x.failure(err))
			return
		}
		WriteJSON(w, request.Reply(x.complete(answers)))
	}
}

// stream sends the headers only with the first event, so that a job that is refused at once gets its status.
func (r Runner) stream(ctx context.Context, x exchange, out *Stream) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answers []intake.Answer
	var err error
	events := make(chan intake.Event)
	out.Model, _ = r.Pipeline.Model()
	out.claim = intake.CallerOf(ctx).Claim
	out.quiet, out.keepAlive = time.NewTimer(r.KeepAlive), r.KeepAlive
	defer out.quiet.Stop()
	go func() {
		defer close(events)
		answers, err = r.Pipeline.RunRequest(ctx, &x.Request.Request, func(e intake.Event) error {
			events <- e
			return nil
		})
	}()
	for open := true; open; {
		var e intake.Event
		select {
		case <-out.quiet.C:
			x.Events.KeepAlive(out)
		case e, open = <-events:
			if open {
				out.setModel(e.Model)
				if e.FinishReason != "" {
					e.Warnings = x.allWarnings(e.Warnings)
				}
				x.Events.Next(out, e)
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
		x.Events.End(out, x.complete(answers))
	} else {
		x.Events.Fail(out, x.failure(err))
	}
	out.setDeadline(true)
	if err != nil && !out.started {
		x.Errors.Write(out.w, x.failure(err))
	}
}

// exchange is a request in its dialect.
type exchange struct {
	Dialect
	*Request // nil if the body could not be read
}

// inOwnTerms renames the field that a message starts with.
func (x exchange) inOwnTerms(message string) string {
	if x.Request != nil && x.Rename != nil {
		message = x.Rename(message)
	}
	return x.Fields.Rename(message)
}

func (x exchange) failure(err error) Failure {
	f := FailureOf(err)
	if f.Code == client.ErrInvalidJob.Code {
		f.Message = x.inOwnTerms(f.Message)
	}
	return f
}

// allWarnings returns those of the body, and then those of a job.
func (x exchange) allWarnings(ofJob []string) []string {
	all := slices.Clone(x.warnings)
	for _, warning := range ofJob {
		all = append(all, x.inOwnTerms(warning))
	}
	return all
}

// complete gives each answer all its warnings, and a Usage even if the pipeline has no model.
func (x exchange) complete(answers []intake.Answer) []intake.Answer {
	for i := range answers {
		answers[i].Usage = cmp.Or(answers[i].Usage, &client.Usage{})
		answers[i].Warnings = x.allWarnings(answers[i].Warnings)
	}
	return answers
}
