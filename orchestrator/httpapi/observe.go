package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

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

const explainRoute = "GET /v1/requests/{id...}"

// anthropicIDHeader is where Anthropic's clients look for a request's id.
const anthropicIDHeader = "Request-Id"

func newRequestID() string { return "req_" + wire.NewID() }

// outcome is the http.ResponseWriter of every request, and notes what became of it.
type outcome struct {
	http.ResponseWriter
	source metrics.Source
	began  time.Time
	// isLogged says that the request gets a line even if it succeeds without a job.
	isLogged bool
	status   int
	code     string // of its error, if it had one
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

// isPolled reports whether a route is one that monitors and the page call all day.
func isPolled(pattern string) bool {
	return pattern == "GET /metrics" || pattern == "GET /v1/stats" || strings.HasPrefix(pattern, "GET /v1/requests")
}

// observe runs before all else. It gives each request an id, and reports it once it has been answered.
func (s *Server) observe(routes []route, next http.Handler) http.Handler {
	patterns, isLogged := http.NewServeMux(), map[string]bool{}
	for _, route := range routes {
		if route.exists {
			patterns.Handle(route.pattern, route.handler)
			isLogged[route.pattern] = !route.isPublic && !isPolled(route.pattern)
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o := &outcome{ResponseWriter: w, source: intake.SourceOf(otherRoute, r.Header), began: time.Now()}
		_, pattern := patterns.Handler(r) // which for a redirect may be the path as it was typed
		if logs, isRoute := isLogged[pattern]; isRoute {
			o.source.Route, o.isLogged = pattern, logs
		}
		if o.source.RequestID == "" {
			o.source.RequestID, o.source.IsRequestIDGenerated = newRequestID(), true
		}
		w.Header().Set(intake.RequestIDHeader, o.source.RequestID)
		if speaksMessages(r) {
			w.Header().Set(anthropicIDHeader, o.source.RequestID)
		}
		defer s.report(o) // also if the answer is cut off by a panic
		next.ServeHTTP(o, r.WithContext(context.WithValue(r.Context(), outcomeKey{}, o)))
	})
}

// report is the one place where an HTTP request is counted and logged.
func (s *Server) report(o *outcome) {
	status, hasJobs := cmp.Or(o.status, http.StatusOK), o.hasJobs.Load()
	// That the history has no such job, or not yet, is an answer, as it is on NATS.
	hasNoRecord := o.source.Route == explainRoute && status == http.StatusNotFound
	isRefused := o.code != "" && !hasJobs && !hasNoRecord
	if s.pipeline != nil {
		s.pipeline.Metrics().CountHTTP(o.source.Route, status)
		if isRefused {
			s.pipeline.Metrics().CountRefusal(o.source.Route, o.code, status)
		}
	}
	if isRefused {
		s.config.RequestLog.Refusal(o.source, "", o.code, status)
	} else if !hasJobs && o.isLogged && status == http.StatusOK { // a redirect needs no token, and could flood the log
		s.config.RequestLog.Answer(o.source, status, time.Since(o.began))
	}
}

// reportConnection reports a refusal that no handler has seen. id is empty if the answer had none.
func (s *Server) reportConnection(id string, f dialect.Failure) {
	o := &outcome{source: metrics.Source{Route: connectionRoute, RequestID: id}, status: f.Status}
	o.NoteFailure(f)
	s.report(o)
}
