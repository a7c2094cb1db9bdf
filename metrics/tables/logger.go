// Package tables shows stats to people: as tables that fit 100 columns, or as log
// records with the same figures. No text from a job or a stage reaches a table
// unescaped.
package tables

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
)

// Mode says how much is logged. It is the value of --log-stats.
type Mode string

// The modes, from least to most.
const (
	Off     Mode = "off"
	Brief   Mode = "brief" // one compact table
	Summary Mode = "summary"
	Request Mode = "request" // each job, and the summary
)

// Options say what a [Logger] writes, and where.
type Options struct {
	Mode Mode
	Out  io.Writer // takes the tables
	// Records, if set, takes the figures as records, and Out takes nothing.
	Records *slog.Logger
}

// Logger writes stats to the log. It is safe for concurrent use.
type Logger struct {
	options Options
	mu      sync.Mutex // keeps each job's tables together
}

// NewLogger returns a logger.
func NewLogger(options Options) *Logger { return &Logger{options: options} }

// Request logs a job that has ended. It suits orchestrator.Config.OnFinish.
func (l *Logger) Request(r metrics.Request) {
	if l.options.Mode != Request {
		return
	}
	if l.options.Records != nil {
		l.options.Records.Info("request stats", "request", r)
	} else {
		l.write(requestTables(r))
	}
}

// Summary logs a summary.
func (l *Logger) Summary(s metrics.Summary) {
	if l.options.Mode == Off {
		return
	}
	if l.options.Mode == Brief {
		l.logBrief(briefOfSummary(s), brief.table)
		return
	}
	if l.options.Records != nil {
		l.options.Records.Info("summary", "summary", withoutBulk(s))
	} else {
		l.write(SummaryTables(s))
	}
}

// withoutBulk drops what only the page draws.
func withoutBulk(s metrics.Summary) metrics.Summary {
	s.Recent, s.Workers = nil, slices.Clone(s.Workers)
	for i, w := range s.Workers {
		s.Workers[i].Engine = w.Engine.WithoutHeat()
	}
	return s
}

func (l *Logger) write(tables string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = io.WriteString(l.options.Out, tables) // a broken log has nowhere to complain
}

// Watch logs the summary after each interval in which there was work or a refusal, until ctx
// ends. An interval of zero logs nothing.
func (l *Logger) Watch(ctx context.Context, interval time.Duration, summary func() metrics.Summary) {
	if l.options.Mode == Off || interval <= 0 {
		return
	}
	var endedBefore int64
	for wait.Sleep(ctx, interval) == nil {
		s := summary()
		ended := s.Requests
		for _, failed := range s.Failed {
			ended += failed
		}
		for _, refusal := range s.Refused {
			ended += refusal.Count
		}
		if ended != endedBefore || s.Running+s.Waiting > 0 {
			l.Summary(s)
		}
		endedBefore = ended
	}
}
