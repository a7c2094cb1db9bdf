package tracing

import (
	"context"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
)

// maxErrorBytes of an error are logged. It may quote the whole of a collector's answer.
const maxErrorBytes = 500

// exporter gives the spans of workers their own resources. It logs its errors, which the SDK would hand to a global.
type exporter struct {
	sdktrace.SpanExporter
	warnings *limitlog.Log
}

func (e *exporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	spans = slices.Clone(spans)
	workers := map[string]*resource.Resource{}
	for i, span := range spans {
		if process := workerProcess(span); process != "" {
			if workers[process] == nil {
				workers[process] = workerResource(span.Resource(), process)
			}
			spans[i] = workerSpan{span, workers[process]}
		}
	}
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.warnings.Warn("export", "cannot send traces to the collector", "spans", len(spans), "error", wire.Clip(err.Error(), maxErrorBytes))
	}
	return nil
}

type workerSpan struct {
	sdktrace.ReadOnlySpan
	resource *resource.Resource
}

func (s workerSpan) Resource() *resource.Resource { return s.resource }

// workerProcess is empty for a span of the orchestrator's own work.
func workerProcess(span sdktrace.ReadOnlySpan) string {
	for _, a := range span.Attributes() {
		if a.Key == replicaKey {
			process, _, _ := strings.Cut(a.Value.AsString(), "/") // with several models, a replica is PROCESS/MODEL
			return process
		}
	}
	return ""
}

// ownResource describes this process. Later options override earlier ones.
func ownResource() (*resource.Resource, error) {
	return resource.New(context.Background(), resource.WithService(), resource.WithAttributes(semconv.ServiceName("sluice")),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
}

// workerResource has the orchestrator's attributes, except those that say where a process runs.
func workerResource(orchestrator *resource.Resource, process string) *resource.Resource {
	attributes := slices.DeleteFunc(orchestrator.Attributes(), func(a attribute.KeyValue) bool {
		namespace, _, _ := strings.Cut(string(a.Key), ".")
		return slices.Contains([]string{"host", "os", "process", "container", "k8s"}, namespace)
	})
	return resource.NewWithAttributes(orchestrator.SchemaURL(), append(attributes, semconv.ServiceInstanceID(process))...)
}
