// Package openai serves OpenAI's chat completions, completions and models routes. It is a thin front: each choice of a
// request is one job, and all that a job means is decided in the stages.
package openai

import (
	"context"
	"net/http"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Pipeline runs jobs. An orchestrator is one.
type Pipeline interface {
	RunRequest(ctx context.Context, request *intake.Request, onEvent func(intake.Event) error) ([]intake.Answer, error)
	// Model returns an empty name while there is none.
	Model() (name string, context int)
	// Allowance is the memory that the server around the routes counts connections and bodies against.
	Allowance() *allowance.Allowance
}

// BodyHandler answers a request whose body has been read.
type BodyHandler func(w http.ResponseWriter, r *http.Request, body []byte)

// Front holds the routes. The server around it limits bodies, and checks tokens and origins.
type Front struct {
	Pipeline Pipeline
	// WithBody reads the body for a handler.
	WithBody func(BodyHandler) http.Handler
	// WriteTimeout is how long a client may take to accept an answer, or one event of a stream.
	WriteTimeout time.Duration
	// KeepAlive is how long a stream stays silent before a comment is sent.
	KeepAlive time.Duration
}

// Register adds the routes to mux.
func (f Front) Register(mux *http.ServeMux) {
	started := time.Now().Unix()
	mux.Handle("POST /v1/chat/completions", f.WithBody(f.completions(parseChat)))
	mux.Handle("POST /v1/completions", f.WithBody(f.completions(parseCompletion)))
	models := func(w http.ResponseWriter, r *http.Request) {
		name, context := f.Pipeline.Model()
		if name == "" {
			WriteFailure(w, client.ErrNoWorker.Withf("no worker has loaded a model yet"))
			return
		}
		// Clients look for the context under either name.
		model := object{"id": name, "object": "model", "created": started, "owned_by": "sluice", "context_length": context, "max_model_len": context}
		if r.PathValue("name") == "" {
			model = object{"object": "list", "data": []object{model}}
		}
		writeJSON(w, model)
	}
	mux.HandleFunc("GET /v1/models", models)
	mux.HandleFunc("GET /v1/models/{name...}", models)
}

func (f Front) completions(parse func(body []byte) (*request, error)) BodyHandler {
	return func(w http.ResponseWriter, r *http.Request, body []byte) {
		request, err := parse(body)
		if err != nil {
			WriteFailure(w, err)
			return
		}
		reply := newReply(request)
		out := &output{w: w, control: http.NewResponseController(w), timeout: f.WriteTimeout}
		out.limit(false) // a job may take any time
		if request.stream {
			f.stream(r.Context(), out, reply)
			return
		}
		answers, err := f.Pipeline.RunRequest(r.Context(), &request.Request, nil)
		out.limit(true)
		if err != nil {
			WriteFailure(w, err)
			return
		}
		writeJSON(w, reply.whole(answers))
	}
}

// stream sends the headers only with the first event or comment, so that a job that is refused gets its status.
func (f Front) stream(ctx context.Context, out *output, reply *reply) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answers []intake.Answer
	var err error
	events := make(chan intake.Event)
	go func() {
		defer close(events)
		answers, err = f.Pipeline.RunRequest(ctx, &reply.Request, func(e intake.Event) error {
			events <- e
			return nil
		})
	}()
	quiet := time.NewTimer(f.KeepAlive)
	defer quiet.Stop()
	for open := true; open; quiet.Reset(f.KeepAlive) {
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
		out.limit(true)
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
	out.limit(true)
}
