package tracing

import (
	"cmp"
	"context"
	"path"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/metrics"
)

// job is a trace that has been started, and what its spans need of the record.
type job struct {
	span     trace.Span
	record   metrics.Request
	timeline []metrics.Interval
	workers  [][]string // by attempt; one that died may have no span
}

// newJob leaves out what may be large, such as the gaps between tokens, since a job may wait long for the collector.
func newJob(span trace.Span, r metrics.Request) job {
	timeline := r.Stats.Timeline()
	for i := range timeline {
		if timeline[i].Stage != nil {
			stage := *timeline[i].Stage
			stage.GapsMS, stage.Figures = nil, nil
			timeline[i].Stage = &stage
		}
	}
	attempts := r.Stats.AllAttempts()
	workers := make([][]string, len(attempts))
	for i, attempt := range attempts {
		for _, stage := range attempt.Stages {
			workers[i] = append(workers[i], stage.Name+"="+stage.Replica)
		}
	}
	r.Stats.Stages, r.Stats.Attempts, r.Stats.Parts, r.ErrorMessage = nil, nil, nil, ""
	return job{span, r, timeline, workers}
}

// writeSpans ends the job's own span last. Waits and attempts are its children, and stages and edges those of their attempt.
func (j *job) writeSpans(tracer trace.Tracer) {
	ofJob := trace.ContextWithSpan(context.Background(), j.span)
	ofAttempt := ofJob
	for _, interval := range j.timeline {
		parent := ofJob
		if interval.Stage != nil || interval.Edge != nil {
			parent = ofAttempt
		}
		ctx, span := tracer.Start(parent, interval.Name, trace.WithTimestamp(j.at(interval.StartMS)))
		span.SetAttributes(intervalAttributes(interval)...)
		if interval.Kind == metrics.IntervalAttempt {
			ofAttempt = ctx
			span.SetAttributes(attribute.StringSlice("sluice.workers", j.workers[interval.Attempt-1]))
			markFailed(span, cmp.Or(interval.RetryReason, j.record.ErrorCode))
		}
		span.End(trace.WithTimestamp(j.at(interval.EndMS)))
	}
	j.span.SetAttributes(jobAttributes(&j.record)...)
	markFailed(j.span, j.record.ErrorCode)
	j.span.End(trace.WithTimestamp(j.at(j.record.Stats.E2E.TotalMS)))
}

func (j *job) at(ms float64) time.Time {
	return j.record.Admitted.Add(time.Duration(ms * float64(time.Millisecond)))
}

// markFailed does nothing for an empty code. An error's message is never exported, since it may quote the job.
func markFailed(span trace.Span, code string) {
	if code != "" {
		span.SetStatus(codes.Error, code)
		span.SetAttributes(semconv.ErrorTypeKey.String(code))
	}
}

// spanName follows the conventions for generative AI: the operation, and then the model.
func spanName(r *metrics.Request) string {
	return strings.TrimSpace(operation(r.Source.Route) + " " + r.Model)
}

func operation(route string) string {
	switch name := path.Base(route); {
	case strings.HasSuffix(route, "/chat/completions"), name == "responses", name == "messages":
		return "chat"
	case name == "completions":
		return "text_completion"
	case name == "embeddings", name == "rerank", name == "tokenize", name == "count_tokens":
		return name
	}
	return "job"
}
