package httpapi

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// submit runs the body as a job, and answers with what its reply subject would
// get, one message to a line. A client that hangs up cancels the job.
func (s *Server) submit(w http.ResponseWriter, r *http.Request, body []byte) {
	control, started := http.NewResponseController(w), false
	send := func(event any) error {
		line, err := wire.Marshal(event)
		if err != nil {
			return err
		}
		started = true
		_ = control.SetWriteDeadline(time.Now().Add(s.limits.write))
		_, err = w.Write(append(line, '\n'))
		return errors.Join(err, control.Flush(), control.SetWriteDeadline(time.Time{}))
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	_ = control.SetWriteDeadline(time.Time{}) // a job may take any time, and only each write has a limit
	job, err := parse.Job(body)
	var result client.Result
	switch {
	case err != nil:
		s.pipeline.Metrics().CountUnadmitted(client.ErrInvalidJob.Code)
		result = protocol.Failure(job.ID, err)
		result.Batch, result.Metadata = job.Batch, job.Metadata
	case job.Stream:
		result = s.pipeline.Run(r.Context(), job, func(delta client.Delta) error { return send(delta) })
	default:
		result = s.pipeline.Run(r.Context(), job, nil)
	}
	if result.Error != nil {
		dialect.Note(w, dialect.FailureOf(result.Error))
	}
	err = send(result)
	_ = control.SetWriteDeadline(time.Now().Add(s.limits.write))
	if err != nil && started {
		panic(http.ErrAbortHandler) // net/http's way to cut a stream off, so that it does not look whole
	}
	if err != nil {
		writeError(w, r, http.StatusServiceUnavailable, "unavailable", err.Error())
	}
}

// prometheus serves the series of the Go runtime, and those of the orchestrator if there is one.
func (s *Server) prometheus() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gauge := func(name, help string, value func() float64) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value))
	}
	if s.pipeline != nil {
		registry.MustRegister(s.pipeline.Metrics())
		gauge("sluice_request_memory_used_bytes", "Memory that connections, bodies, jobs and answers have claimed.",
			func() float64 { used, _ := s.allowance.Bytes(); return float64(used) })
		gauge("sluice_request_memory_limit_bytes", "The most that they may claim.",
			func() float64 { _, limit := s.allowance.Bytes(); return float64(limit) })
	}
	log := slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn)
	// Of the text formats only OpenMetrics has exemplars. It writes le="1" as le="1.0", so it is not offered without need.
	hasExemplars := s.pipeline != nil && s.pipeline.Metrics().HasExemplars()
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: log, ErrorHandling: promhttp.ContinueOnError, EnableOpenMetrics: hasExemplars,
	})
}

// Health is the state of the process.
type Health struct {
	// Status is loading, ok, degraded or error.
	Status string
	// Serving says that a job would run now.
	Serving bool
	// IsOutage says that the error is another program's, so that restarting this one would not mend it.
	IsOutage bool
	// Message is the progress while loading, or else what is wrong.
	Message string
}

// health answers 200 while the process lives or loads, so that a supervisor does
// not kill a long download. With ?ready it answers 200 only if a job would run.
// With ?live it answers 200 also during an outage, or a supervisor would restart the whole fleet.
func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	health := s.config.Health()
	body := struct {
		Status      string `json:"status"`
		Maintenance string `json:"maintenance,omitempty"`
		Message     string `json:"message,omitempty"`
		NeedsToken  bool   `json:"needs_token,omitempty"` // so that the page can ask for it without being refused first
	}{Status: health.Status, NeedsToken: s.config.Token != ""}
	if health.Serving {
		body.Maintenance = "serving"
	}
	if s.hasToken(r) { // it may name files and hosts
		body.Message = health.Message
	}
	status := http.StatusOK
	isExcused := health.IsOutage && r.URL.Query().Has("live")
	if health.Status == "error" && !isExcused || r.URL.Query().Has("ready") && !health.Serving {
		status = http.StatusServiceUnavailable
	}
	writeJSON(w, r, status, body)
}

func (s *Server) stats(w http.ResponseWriter, r *http.Request) {
	summary, err := s.pipeline.Summary(r.Context())
	if err != nil {
		writeError(w, r, http.StatusServiceUnavailable, "unavailable", err.Error())
		return
	}
	writeJSON(w, r, http.StatusOK, summary)
}

func writeJSON(w http.ResponseWriter, r *http.Request, status int, body any) {
	data, err := json.Marshal(body)
	if err != nil {
		writeError(w, r, http.StatusInternalServerError, "internal", err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // fails only if the client has gone
}
