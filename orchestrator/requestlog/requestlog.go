// Package requestlog logs one line for each request. A line has names and figures, and never a prompt, an answer, a path or an
// error's message, which may quote any of those.
package requestlog

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// Mode says which requests are logged. It is the value of --log-requests.
type Mode string

// The modes, from most to least.
const (
	All    Mode = "all"
	Direct Mode = "direct" // all but the jobs of the durable queue that succeed
	Failed Mode = "failed" // those that fail, are cancelled or are refused
	Off    Mode = "off"
)

const (
	// refusalLines is how many refusals of one route and code are logged in a minute.
	refusalLines = 20
	// maxOutcomeBytes bounds an error code or a finish reason, which a custom stage may invent.
	maxOutcomeBytes = 32
)

// Log is safe for concurrent use. A nil Log logs nothing.
type Log struct {
	mode     Mode
	log      *slog.Logger
	refusals *limitlog.Log
}

// New returns a Log that writes to log. A handler that blocks holds up the answers, but not the jobs that run.
func New(log *slog.Logger, mode Mode) *Log {
	if mode == Off {
		return nil
	}
	return &Log{mode: mode, log: log, refusals: limitlog.NewWithLimit(log, refusalLines)}
}

// Job logs a job that has ended. One that failed is a warning, unless its caller gave it up.
func (l *Log) Job(r metrics.Request) {
	if l == nil || r.ErrorCode == "" && (l.mode == Failed || l.mode == Direct && r.Source.Route == metrics.RouteQueue) {
		return
	}
	level := slog.LevelInfo
	if r.ErrorCode != "" && r.ErrorCode != client.ErrCancelled.Code {
		level = slog.LevelWarn
	}
	e2e := r.Stats.E2E
	l.write(level, present(
		slog.String("id", r.ID), slog.String("batch", r.Batch), slog.String("given_id", r.GivenID),
		slog.String("request_id", r.Source.RequestID), slog.String("route", r.Source.Route),
		slog.String("model", r.Model), slog.String("outcome", wire.Clip(cmp.Or(r.ErrorCode, r.FinishReason), maxOutcomeBytes)),
		slog.Int("prompt_tokens", r.PromptTokens), slog.Int("cached_tokens", e2e.CachedTokens),
		slog.Int("completion_tokens", r.CompletionTokens), figure("backlog_ms", e2e.BacklogMS),
		figure("total_ms", e2e.TotalMS), figure("ttft_ms", e2e.TTFTMS), figure("tokens_per_s", e2e.TokensPerSecond(r.CompletionTokens)),
		slog.String("bottleneck", r.Stats.Bottleneck), figure("bottleneck_ms", r.Stats.Ledger[r.Stats.Bottleneck]),
		slog.Int("retries", e2e.Retries), slog.String("trace_id", r.TraceID),
	))
}

// Answer logs an HTTP request that has succeeded without a job.
func (l *Log) Answer(source metrics.Source, status int, took time.Duration) {
	if l == nil || l.mode == Failed {
		return
	}
	l.write(slog.LevelInfo, present(
		slog.String("request_id", source.RequestID), slog.String("route", source.Route), slog.Int("status", status),
		figure("total_ms", metrics.Milliseconds(took)),
	))
}

// Refusal logs a request that was turned away, unless many like it have just been. id is that under which its job would have
// run, and may be empty. status is zero over NATS.
func (l *Log) Refusal(source metrics.Source, id, code string, status int) {
	if l == nil {
		return
	}
	line := present(
		slog.String("id", id), slog.String("request_id", source.RequestID), slog.String("route", source.Route),
		slog.Int("status", status), slog.String("code", code),
	)
	l.refusals.Warn(source.Route+" "+code, "refused", slog.Attr{Value: slog.GroupValue(line...)}) // a group without a name is inlined
}

func (l *Log) write(level slog.Level, line []slog.Attr) {
	l.log.LogAttrs(context.Background(), level, "request", line...)
}

// figure keeps two decimals.
func figure(key string, value float64) slog.Attr { return slog.Float64(key, math.Round(value*100)/100) }

// present leaves out what is empty or was not measured.
func present(line ...slog.Attr) []slog.Attr {
	return slices.DeleteFunc(line, func(a slog.Attr) bool {
		return a.Value.Equal(slog.StringValue("")) || a.Value.Equal(slog.IntValue(0)) || a.Value.Equal(slog.Float64Value(0))
	})
}
