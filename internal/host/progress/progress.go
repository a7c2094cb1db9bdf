// Package progress shows how far long work has come: as a bar on a terminal, and as an occasional
// log line anywhere else.
package progress

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const logInterval = 5 * time.Second

// Reporter starts tasks. The zero value shows nothing.
type Reporter struct {
	terminal io.Writer
	log      *slog.Logger
	// Watch, if set, is told each step in words, and "" when a task ends.
	Watch func(status string)
}

// To returns a reporter that draws on out if that is a terminal, and otherwise writes to log.
func To(out io.Writer, log *slog.Logger) Reporter {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return Reporter{terminal: out}
	}
	return Reporter{log: log}
}

// Task is one piece of work. It is safe for concurrent use.
type Task struct {
	to     Reporter
	bar    *progressbar.ProgressBar
	label  string
	total  int64
	format func(int64) string

	mu     sync.Mutex
	logged time.Time
}

// Bytes starts a task that is measured in bytes.
func (r Reporter) Bytes(label string, total int64) *Task {
	format := func(n int64) string { return humanize.IBytes(uint64(n)) }
	return r.start(label, total, format, progressbar.OptionShowBytes(true))
}

// Count starts a task that is measured in items.
func (r Reporter) Count(label string, total int64) *Task {
	format := func(n int64) string { return strconv.FormatInt(n, 10) }
	return r.start(label, total, format, progressbar.OptionShowIts())
}

func (r Reporter) start(label string, total int64, format func(int64) string, rate progressbar.Option) *Task {
	t := &Task{to: r, label: label, total: total, format: format}
	if r.terminal != nil && total > 0 {
		t.bar = progressbar.NewOptions64(total, rate,
			progressbar.OptionSetWriter(r.terminal),
			progressbar.OptionSetDescription(label),
			progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(),
			progressbar.OptionUseIECUnits(true),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionOnCompletion(func() { fmt.Fprintln(r.terminal) }))
	}
	return t
}

// Set says how much is done.
func (t *Task) Set(done int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.to.Watch != nil {
		t.to.Watch(t.label + ": " + t.format(done) + " of " + t.format(t.total))
	}
	switch {
	case t.bar != nil:
		_ = t.bar.Set64(done) // a bar that cannot be drawn is no reason to stop the work
	case t.to.log != nil && time.Since(t.logged) >= logInterval:
		t.logged = time.Now()
		t.to.log.Info(t.label, "done", t.format(done), "of", t.format(t.total))
	}
}

// End leaves the terminal on a fresh line, whether the work was finished or not.
func (t *Task) End() {
	if t.to.Watch != nil {
		t.to.Watch("")
	}
	if t.bar != nil && !t.bar.IsFinished() {
		_ = t.bar.Exit()
	}
}
