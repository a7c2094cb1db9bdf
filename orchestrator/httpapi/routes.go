package httpapi

import (
	"embed"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice/orchestrator/internal/openai"
)

//go:embed page
var pageFiles embed.FS

// routes puts whatever is not named as public behind the token.
func (s *Server) routes() (http.Handler, error) {
	private := http.NewServeMux()
	if s.config.Collector != nil {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		registry.MustRegister(s.memoryGauges()...)
		if err := registry.Register(s.config.Collector); err != nil {
			return nil, fmt.Errorf("register the metrics: %w", err)
		}
		private.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
			ErrorLog:      slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
			ErrorHandling: promhttp.ContinueOnError,
		}))
	}
	if s.config.Submit != nil {
		private.Handle("POST /v1/jobs", s.withBody(s.submit))
	}
	if s.config.Pipeline != nil {
		openai.Front{Pipeline: s.config.Pipeline, WithBody: s.withBody, WriteTimeout: s.limits.write, KeepAlive: s.limits.keepAlive}.Register(private)
	}

	public := http.NewServeMux()
	public.Handle("/", s.requireToken(withJSONErrors(private)))
	if s.config.Health != nil {
		public.HandleFunc("GET /health", s.health)
	}
	if s.config.Summary != nil {
		private.HandleFunc("GET /v1/stats", s.stats)
		public.Handle("GET /{$}", pageFile("index.html", "text/html"))
		public.Handle("GET /page.css", pageFile("page.css", "text/css"))
		public.Handle("GET /page.js", pageFile("page.js", "text/javascript"))
	}
	return public, nil
}

// memoryGauges show the allowance of this process's orchestrator, if it has one.
func (s *Server) memoryGauges() []prometheus.Collector {
	if s.config.Pipeline == nil {
		return nil
	}
	return []prometheus.Collector{
		prometheus.NewGaugeFunc(
			prometheus.GaugeOpts{Name: "sluice_request_memory_used_bytes", Help: "Memory that connections, bodies, jobs and answers have claimed."},
			func() float64 { used, _ := s.allowance.Bytes(); return float64(used) }),
		prometheus.NewGaugeFunc(
			prometheus.GaugeOpts{Name: "sluice_request_memory_limit_bytes", Help: "The most that they may claim."},
			func() float64 { _, limit := s.allowance.Bytes(); return float64(limit) }),
	}
}

// withJSONErrors answers a request that has no route in the shape of all other errors.
func withJSONErrors(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		has := func(method string) bool {
			_, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL, Host: r.Host})
			return pattern != ""
		}
		if has(r.Method) {
			mux.ServeHTTP(w, r)
			return
		}
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if has(method) {
				w.Header().Set("Allow", method)
				writeError(w, http.StatusMethodNotAllowed, "method_not_allowed", "this route takes "+method)
				return
			}
		}
		writeError(w, http.StatusNotFound, "not_found", "there is no such route; a client's base URL must end in /v1")
	})
}

// Health is the state of the process.
type Health struct {
	// Status is loading, ok, degraded or error.
	Status string
	// Serving says that a job would run now.
	Serving bool
	// Message is the progress while loading, or else what is amiss.
	Message string
}

// health answers 200 while the process lives or loads, so that a supervisor does
// not kill a long download. With ?ready it answers 200 only if a job would run.
func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	health := s.config.Health()
	body := struct {
		Status      string `json:"status"`
		Maintenance string `json:"maintenance,omitempty"`
		Message     string `json:"message,omitempty"`
	}{Status: health.Status}
	if health.Serving {
		body.Maintenance = "serving"
	}
	if s.hasToken(r) { // it may name files and hosts
		body.Message = health.Message
	}
	status := http.StatusOK
	if health.Status == "error" || r.URL.Query().Has("ready") && !health.Serving {
		status = http.StatusServiceUnavailable
	}
	writeJSON(w, status, body)
}

func (s *Server) stats(w http.ResponseWriter, r *http.Request) {
	summary, err := s.config.Summary(r.Context())
	if err != nil {
		writeError(w, http.StatusServiceUnavailable, "unavailable", err.Error())
		return
	}
	writeJSON(w, http.StatusOK, summary)
}

// pageFile names the type itself, because Windows would take it from its registry.
func pageFile(name, contentType string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType+"; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "+
			"img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		http.ServeFileFS(w, r, pageFiles, "page/"+name)
	})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	data, err := json.Marshal(body)
	if err != nil {
		writeError(w, http.StatusInternalServerError, "internal", err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // fails only if the client has gone
}

func writeError(w http.ResponseWriter, status int, code, message string) {
	openai.WriteError(w, status, code, message)
}
