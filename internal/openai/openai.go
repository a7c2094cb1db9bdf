// Package openai serves OpenAI's chat completions, completions and models routes. It is a thin front: each choice of a
// request is one job, and all that a job means is decided in the stages.
package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/wire"
)

// Pipeline runs jobs. An orchestrator is one.
type Pipeline interface {
	Run(ctx context.Context, job wire.Job, onDelta func(wire.Delta) error) wire.Result
	// Model returns an empty name while there is none.
	Model() (name string, context int)
}

// Front holds the routes. The server around it limits bodies, and checks tokens and origins.
type Front struct {
	Pipeline Pipeline
	// WriteTimeout is how long a client may take to accept an answer, or one event of a stream.
	WriteTimeout time.Duration
	// KeepAlive is how long a stream stays silent before a comment is sent.
	KeepAlive time.Duration
}

// Register adds the routes to mux.
func (f Front) Register(mux *http.ServeMux) {
	started := time.Now().Unix()
	mux.HandleFunc("POST /v1/chat/completions", f.completions(parseChat))
	mux.HandleFunc("POST /v1/completions", f.completions(parseCompletion))
	models := func(w http.ResponseWriter, r *http.Request) {
		name, context := f.Pipeline.Model()
		if name == "" {
			writeFailure(w, wire.ErrNoWorker.Withf("no worker has loaded a model yet"))
			return
		}
		// Clients look for the context under either name.
		model := object{"id": name, "object": "model", "created": started, "owned_by": "sluice", "context_length": context, "max_model_len": context}
		if r.PathValue("name") == "" {
			model = object{"object": "list", "data": []object{model}}
		}
		writeJSON(w, http.StatusOK, model)
	}
	mux.HandleFunc("GET /v1/models", models)
	mux.HandleFunc("GET /v1/models/{name...}", models)
}

func (f Front) completions(parse func(body []byte) (*request, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
			WriteError(w, http.StatusRequestEntityTooLarge, "too_large", fmt.Sprintf("a body may have %d bytes at most", tooLarge.Limit))
			return
		} else if err != nil {
			writeFailure(w, wire.ErrInvalidJob.Withf("the body did not arrive whole"))
			return
		}
		request, err := parse(body)
		if err != nil {
			writeFailure(w, err)
			return
		}
		reply := newReply(request, func() string {
			name, _ := f.Pipeline.Model()
			return cmp.Or(name, request.model)
		})
		out := &output{w: w, control: http.NewResponseController(w), timeout: f.WriteTimeout}
		out.limit(false) // a job may take any time
		if request.stream {
			f.stream(r.Context(), out, reply)
			return
		}
		results, err := f.run(r.Context(), request.jobs, nil)
		if out.limit(true); err != nil {
			writeFailure(w, err)
			return
		}
		writeJSON(w, http.StatusOK, reply.whole(results))
	}
}

// event is a delta of one choice, or its end.
type event struct {
	choice       int
	delta        wire.Delta
	finishReason string
}

// run runs the jobs together, and tells events if it is not nil. The first failure cancels the others.
func (f Front) run(ctx context.Context, jobs []wire.Job, events chan<- event) ([]wire.Result, error) {
	results := make([]wire.Result, len(jobs))
	group, ctx := errgroup.WithContext(ctx)
	tell := func(e event) error {
		select {
		case events <- e:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for i, job := range jobs {
		var onDelta func(wire.Delta) error
		if events != nil {
			onDelta = func(delta wire.Delta) error { return tell(event{choice: i, delta: delta}) }
		}
		group.Go(func() error {
			if results[i] = f.Pipeline.Run(ctx, job, onDelta); results[i].Error != nil || events == nil {
				return results[i].Err()
			}
			return tell(event{choice: i, finishReason: results[i].FinishReason})
		})
	}
	return results, group.Wait()
}

// stream sends the headers only with the first event or comment, so that a job that is refused gets its status.
func (f Front) stream(ctx context.Context, out *output, reply *reply) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var results []wire.Result
	var err error
	events := make(chan event)
	go func() {
		defer close(events)
		results, err = f.run(ctx, reply.jobs, events)
	}()
	quiet := time.NewTimer(f.KeepAlive)
	defer quiet.Stop()
	for open := true; open; quiet.Reset(f.KeepAlive) {
		var e event
		select {
		case <-quiet.C:
			out.send(": keep-alive")
		case e, open = <-events:
			if open {
				out.sendJSON(reply.chunk(e))
			}
		}
		if out.err != nil {
			cancel()
		}
	}
	switch {
	case err != nil && !out.started:
		out.limit(true)
		writeFailure(out.w, err)
	case err != nil:
		status, code, message := describe(err)
		out.sendJSON(errorBody(status, code, message))
	case reply.includeUsage:
		out.sendJSON(reply.usageChunk(results))
		fallthrough
	default:
		out.send("data: [DONE]")
	}
	out.limit(true)
}

// output writes server-sent events. After an error it writes no more.
type output struct {
	w       http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	started bool
	err     error
}

// limit starts the time that a write may take, or lifts it.
func (o *output) limit(on bool) {
	var deadline time.Time
	if on {
		deadline = time.Now().Add(o.timeout)
	}
	_ = o.control.SetWriteDeadline(deadline) // if the connection is gone, the write tells
}

func (o *output) send(line string) {
	if o.err != nil {
		return
	}
	if !o.started {
		o.started = true
		o.w.Header().Set("Content-Type", "text/event-stream")
		o.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold tokens back
	}
	o.limit(true)
	if _, o.err = io.WriteString(o.w, line+"\n\n"); o.err == nil {
		o.err = o.control.Flush()
	}
	o.limit(false)
}

func (o *output) sendJSON(body object) {
	encoded, err := json.Marshal(body)
	o.err = cmp.Or(o.err, err)
	o.send("data: " + string(encoded))
}
