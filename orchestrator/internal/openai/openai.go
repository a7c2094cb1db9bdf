// Package openai serves OpenAI's chat completions, completions and models routes. It only translates: each choice of a
// request is one job, and all that a job means is decided in the stages.
package openai

import (
	"context"
	"net/http"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Pipeline runs jobs. An orchestrator is one.
type Pipeline interface {
	RunRequest(ctx context.Context, request *intake.Request, onEvent func(intake.Event) error) ([]intake.Answer, error)
	// Model returns an empty name while there is none.
	Model() (name string, context int)
}

// API has the handlers. Package httpapi routes to them, limits bodies, and checks tokens and origins.
type API struct {
	Pipeline Pipeline
	// Started is given as the time at which the model was created.
	Started time.Time
	// WriteTimeout is how long a client may take to accept an answer, or one event of a stream.
	WriteTimeout time.Duration
	// KeepAlive is how long a stream stays silent before a comment is sent.
	KeepAlive time.Duration
}

// Models answers with the list of models, or with the one whose name is in the path.
func (a API) Models(w http.ResponseWriter, r *http.Request) {
	name, context := a.Pipeline.Model()
	if name == "" {
		WriteFailure(w, client.ErrNoWorker.Withf("no worker has loaded a model yet"))
		return
	}
	model := object{"id": name, "object": "model", "created": a.Started.Unix(), "owned_by": "sluice"}
	model["context_length"], model["max_model_len"] = context, context // clients look for either name
	if r.PathValue("name") == "" {
		model = object{"object": "list", "data": []object{model}}
	}
	writeJSON(w, model)
}

func (a API) ChatCompletions(w http.ResponseWriter, r *http.Request, body []byte) {
	a.run(w, r, body, parseChat)
}

func (a API) Completions(w http.ResponseWriter, r *http.Request, body []byte) {
	a.run(w, r, body, parseCompletion)
}

func (a API) run(w http.ResponseWriter, r *http.Request, body []byte, parse func(body []byte) (*request, error)) {
	request, err := parse(body)
	if err != nil {
		WriteFailure(w, err)
		return
	}
	reply := newReply(request)
	out := &eventWriter{w: w, control: http.NewResponseController(w), timeout: a.WriteTimeout}
	out.setDeadline(false) // a job may take any time
	if request.stream {
		a.stream(r.Context(), out, reply)
		return
	}
	answers, err := a.Pipeline.RunRequest(r.Context(), &request.Request, nil)
	out.setDeadline(true)
	if err != nil {
		WriteFailure(w, err)
		return
	}
	writeJSON(w, reply.whole(answers))
}

// stream sends the headers only with the first event or comment, so that a job that is refused gets its status.
func (a API) stream(ctx context.Context, out *eventWriter, reply *reply) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answers []intake.Answer
	var err error
	events := make(chan intake.Event)
	go func() {
		defer close(events)
		answers, err = a.Pipeline.RunRequest(ctx, &reply.Request, func(e intake.Event) error {
			events <- e
			return nil
		})
	}()
	quiet := time.NewTimer(a.KeepAlive)
	defer quiet.Stop()
	for open := true; open; quiet.Reset(a.KeepAlive) {
		var e intake.Event
		select {
		case <-quiet.C:
			out.send(": keep-alive", nil)
		case e, open = <-events:
			if open {
				out.send("data: ", reply.chunk(e))
			}
		}
		if out.err != nil {
			cancel()
		}
	}
	switch {
	case err != nil && !out.started:
		out.setDeadline(true)
		WriteFailure(out.w, err)
	case err != nil:
		status, code, message := describe(err)
		out.send("data: ", errorBody(status, code, message))
	case reply.includeUsage:
		out.send("data: ", reply.usageChunk(answers))
		fallthrough
	default:
		out.send("data: [DONE]", nil)
	}
	out.setDeadline(true)
}
