// Package limitlog writes warnings at a bounded rate.
package limitlog

import (
	"log/slog"
	"sync"
	"time"
)

const (
	period       = time.Minute
	defaultLines = 5  // of a kind, in a period
	maxKinds     = 32 // in a period
)

// Log gives each kind of warning its own limit, so that a flood of one hides no other.
type Log struct {
	log          *slog.Logger
	linesPerKind int // in a period

	mu          sync.Mutex
	periodStart time.Time
	lines       map[string]int // in this period, by kind
	suppressed  int            // since the last line
	flush       *time.Timer    // set while logSuppressed is due
}

// New returns a Log that writes to log.
func New(log *slog.Logger) *Log { return NewWithLimit(log, defaultLines) }

// NewWithLimit is New with so many lines of each kind in a minute.
func NewWithLimit(log *slog.Logger, lines int) *Log { return &Log{log: log, linesPerKind: lines} }

// Warn logs a warning unless its kind has had its lines for now. The next line that is logged counts those left out.
// If none comes within a period, the count gets a line of its own.
func (l *Log) Warn(kind, message string, attributes ...any) {
	suppressed, allowed := l.take(kind)
	if !allowed {
		return
	}
	if suppressed > 0 {
		attributes = append(attributes, "earlier_warnings_suppressed", suppressed)
	}
	l.log.Warn(message, attributes...)
}

func (l *Log) take(kind string) (suppressed int, allowed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.periodStart) >= period {
		l.periodStart, l.lines = time.Now(), map[string]int{}
	}
	if l.lines[kind] == l.linesPerKind || l.lines[kind] == 0 && len(l.lines) == maxKinds {
		l.suppressed++
		if l.flush == nil {
			l.flush = time.AfterFunc(period, l.logSuppressed)
		}
		return 0, false
	}
	l.lines[kind]++
	suppressed, l.suppressed = l.suppressed, 0
	return suppressed, true
}

func (l *Log) logSuppressed() {
	l.mu.Lock()
	suppressed := l.suppressed
	l.suppressed, l.flush = 0, nil
	l.mu.Unlock()
	if suppressed > 0 {
		l.log.Warn("repeated warnings were left out", "earlier_warnings_suppressed", suppressed)
	}
}
