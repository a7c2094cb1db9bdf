package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// The routes of requests that match no pattern.
const (
	otherRoute      = "other"      // no such method and path
	connectionRoute = "connection" // answered before its request was read
)

// anthropicIDHeader is where Anthropic's clients look for a request's id.
const anthropicIDHeader = "Request-Id"

func newRequestID() string { return "req_" + wire.NewID() }

// outcome is the http.ResponseWriter of every request, and notes what became of it.
type outcome struct {
	http.ResponseWriter
	source metrics.Source
	status int
	code   string // of its error, if it had one
	// hasJobs says that the request was admitted. Its jobs' records then tell the rest.
	hasJobs atomic.Bool
}

type outcomeKey struct{}

func outcomeOf(r *http.Request) *outcome { return r.Context().Value(outcomeKey{}).(*outcome) }

// Unwrap is for http.ResponseController.
func (o *outcome) Unwrap() http.ResponseWriter { return o.ResponseWriter }

func (o *outcome) WriteHeader(status int) {
	o.status = cmp.Or(o.status, status)
	o.ResponseWriter.WriteHeader(status)
}

// NoteFailure implements dialect.Observer.
func (o *outcome) NoteFailure(f dialect.Failure) {
	o.code = f.Code
	if f.Code == dialect.CodeContextExceeded {
		o.code = client.ErrContextExceeded.Code
	}
}

// observe runs before all else. It gives each request an id, and counts it once it has been answered.
func (s *Server) observe(routes []route, next http.Handler) http.Handler {
	patterns := http.NewServeMux()
	for _, route := range routes {
		if route.exists {
			patterns.Handle(route.pattern, route.handler)
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o := &outcome{ResponseWriter: w, source: intake.SourceOf(otherRoute, r.Header)}
		if r.Method != http.MethodConnect { // for which a ServeMux may return the path as it was typed
			_, pattern := patterns.Handler(r)
			o.source.Route = cmp.Or(pattern, otherRoute)
		}
		if o.source.RequestID == "" {
			o.source.RequestID = newRequestID()
		}
		w.Header().Set(intake.RequestIDHeader, o.source.RequestID)
		if speaksMessages(r) {
			w.Header().Set(anthropicIDHeader, o.source.RequestID)
		}
		defer s.report(o) // also if the answer is cut off by a panic
		next.ServeHTTP(o, r.WithContext(context.WithValue(r.Context(), outcomeKey{}, o)))
	})
}

// report is the one place where an HTTP request is counted.
func (s *Server) report(o *outcome) {
	if s.pipeline == nil {
		return
	}
	status := cmp.Or(o.status, http.StatusOK)
	s.pipeline.Metrics().CountHTTP(o.source.Route, status)
	if o.code != "" && !o.hasJobs.Load() {
		s.pipeline.Metrics().CountRefusal(o.source.Route, o.code, status)
	}
}

// reportConnection reports a refusal that no handler has seen. id is empty if the answer had none.
func (s *Server) reportConnection(id string, f dialect.Failure) {
	o := &outcome{source: metrics.Source{Route: connectionRoute, RequestID: id}, status: f.Status}
	o.NoteFailure(f)
	s.report(o)
}
