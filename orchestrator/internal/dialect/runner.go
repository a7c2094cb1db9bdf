package dialect

import (
	"context"
	"net/http"
	"time"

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
		x, err := d.Read(body)
		if err != nil {
			d.Errors.Write(w, x.Failure(err))
			return
		}
		out := &Stream{w: w, control: http.NewResponseController(w), timeout: r.WriteTimeout}
		out.setDeadline(false) // a job may take any time
		if x.Events != nil {
			r.stream(httpRequest.Context(), x, out)
			return
		}
		onlyTokenizes := x.Prompts[0].Tokenize
		answers, err := r.Pipeline.RunRequest(httpRequest.Context(), &x.Request.Request, nil)
		out.setDeadline(true)
		timings := timingsOf(answers)
		if err != nil {
			f := x.Failure(err)
			f.Timings = timings
			d.Errors.Write(w, f)
			return
		}
		timings.setHeader(w.Header())
		answer := x.Answer(answers)
		if !onlyTokenizes {
			timings.AddTo(answer)
		}
		WriteJSON(w, answer)
	}
}

// stream sends the headers only with the first event, so that a job that is refused at once gets its status.
func (r Runner) stream(ctx context.Context, x Exchange, out *Stream) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var answers []intake.Answer
	var err error
	events := make(chan intake.Event)
	model, _ := r.Pipeline.FindModel(x.Prompts[0].Model, x.Prompts[0].Needs()) // the request itself gets the error
	out.Model = model.Name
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
					e.Warnings = x.Warnings(e.Warnings)
				}
				x.Events.Next(out, e)
			}
		}
		if out.refusal != nil {
			cancel(intake.Interruption{Cause: out.refusal})
		} else if out.err != nil {
			cancel(nil)
		}
	}
	if out.refusal != nil {
		err = out.refusal
	}
	out.Timings = timingsOf(answers)
	if err == nil {
		x.Events.End(out, x.complete(answers))
		out.setDeadline(true)
		return
	}
	f := x.Failure(err)
	f.Timings = out.Timings
	Note(out.w, f)
	x.Events.Fail(out, f)
	out.setDeadline(true)
	if !out.started {
		x.Errors.Write(out.w, f)
	}
}
