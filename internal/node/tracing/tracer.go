// Package tracing exports the record of each job as an OpenTelemetry trace.
//
// All spans are made when the job has ended, from the times in its record. So workers need no settings, their clocks are already
// corrected, and a trace agrees with its ledger.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/metrics"
)

const (
	// maxWaitingJobs wait for a collector that is behind. The next gets no trace, so none is sent in part.
	maxWaitingJobs = 1024
	// flushTimeout is how long Close waits for the collector.
	flushTimeout = 3 * time.Second
	scopeName    = "github.com/sluice/sluice"
)

// Tracer sends the traces of one orchestrator. It is safe for concurrent use.
type Tracer struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
	exporter *exporter
	warnings *limitlog.Log

	mu       sync.Mutex
	isClosed bool
	waiting  chan job
	done     chan struct{} // closed when all that waited is with the SDK
}

// Start returns a tracer that follows OpenTelemetry's environment variables, or nil if they ask for no traces.
func Start(log *slog.Logger) (*Tracer, error) {
	if isWanted, err := readSettings(); err != nil || !isWanted {
		return nil, err
	}
	process, err := ownResource()
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES must be KEY=VALUE pairs with commas between: %w", err)
	}
	otlp, err := otlptracehttp.New(context.Background(), exporterOptions()...)
	if err != nil {
		return nil, fmt.Errorf("cannot export traces: %w", err)
	}
	t := &Tracer{warnings: limitlog.New(log), waiting: make(chan job, maxWaitingJobs), done: make(chan struct{})}
	t.exporter = &exporter{SpanExporter: otlp, warnings: t.warnings}
	// A full queue of spans blocks only the goroutine below. Otherwise the SDK would drop single spans, and not say so.
	t.provider = sdktrace.NewTracerProvider(sdktrace.WithResource(process), sdktrace.WithBatcher(t.exporter, sdktrace.WithBlocking()))
	t.tracer = t.provider.Tracer(scopeName)
	go func() {
		defer close(t.done)
		for j := range t.waiting {
			j.writeSpans(t.tracer)
		}
	}()
	return t, nil
}

// Trace exports the record of a job that has ended, and returns its trace's id. That is empty if the trace is not sampled, or the
// collector is too far behind. Trace does not block. Nobody may change r's maps and slices afterwards.
func (t *Tracer) Trace(r metrics.Request) (traceID string) {
	carrier := propagation.MapCarrier{"traceparent": r.Source.Trace.Parent, "tracestate": r.Source.Trace.State}
	caller := propagation.TraceContext{}.Extract(context.Background(), carrier)
	_, span := t.tracer.Start(caller, spanName(&r), trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(r.Admitted))
	if !span.SpanContext().IsSampled() {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isClosed {
		return ""
	}
	select {
	case t.waiting <- newJob(span, r):
		return span.SpanContext().TraceID().String()
	default:
		t.warnings.Warn("behind", "a job has no trace, since the collector is behind", "job", r.ID)
		return ""
	}
}

// Close sends the spans that are left, unless that takes more than flushTimeout.
func (t *Tracer) Close() {
	t.mu.Lock()
	if !t.isClosed {
		t.isClosed = true
		close(t.waiting)
	}
	t.mu.Unlock()
	// An exporter that is shut down fails its request under way, and all later ones. Neither shutdown fails without a deadline.
	giveUp := time.AfterFunc(flushTimeout, func() { _ = t.exporter.Shutdown(context.Background()) })
	defer giveUp.Stop()
	<-t.done
	_ = t.provider.Shutdown(context.Background())
}
