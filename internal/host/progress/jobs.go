package progress

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"
)

const (
	drawInterval = 200 * time.Millisecond
	// The pause between log lines doubles from the first to the last, so that a night's log stays short.
	firstLogPause, lastLogPause = 2 * time.Second, time.Minute
)

// Tally counts the jobs that have ended.
type Tally struct {
	Reused int64 // answers of an earlier run
	New    int64
	Failed int64
}

// Add counts more.
func (t *Tally) Add(more Tally) {
	t.Reused += more.Reused
	t.New += more.New
	t.Failed += more.Failed
}

// Done is the sum.
func (t *Tally) Done() int64 { return t.Reused + t.New + t.Failed }

// Jobs shows how far a batch has come, also while no job ends. It is safe for concurrent use.
type Jobs struct {
	to            Reporter
	total         int64
	started       time.Time
	stop, stopped chan struct{}

	mu    sync.Mutex
	tally Tally
	ran   int64 // the jobs that took time, from which the rate comes
}

// Jobs starts a task that is measured in jobs. The caller must End it.
func (r Reporter) Jobs(total int64) *Jobs {
	j := &Jobs{to: r, total: total, started: time.Now(), stop: make(chan struct{}), stopped: make(chan struct{})}
	go j.show()
	return j
}

// Add counts jobs that have ended. ran says how many of them took the pipeline's time.
func (j *Jobs) Add(ended Tally, ran int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally.Add(ended)
	j.ran += ran
}

// End leaves the terminal on a fresh line.
func (j *Jobs) End() {
	close(j.stop)
	<-j.stopped
}

func (j *Jobs) show() {
	defer close(j.stopped)
	pause := firstLogPause
	if j.to.terminal != nil {
		pause = drawInterval
	}
	for width := 0; ; {
		select {
		case <-time.After(pause):
		case <-j.stop:
			if width > 0 {
				fmt.Fprintf(j.to.terminal, "\r%-*s\n", width, j.bar())
			}
			return
		}
		if j.to.terminal != nil {
			bar := j.bar()
			width = max(width, len(bar))
			fmt.Fprintf(j.to.terminal, "%-*s\r", width, bar) // so that a log line overwrites it
		} else {
			j.log()
			pause = min(2*pause, lastLogPause)
		}
	}
}

// measure returns a rate of 0 until a job has run.
func (j *Jobs) measure() (tally Tally, perSecond float64, left time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ran > 0 {
		perSecond = float64(j.ran) / time.Since(j.started).Seconds()
		left = time.Duration(float64(j.total-j.tally.Done()) / perSecond * float64(time.Second)).Round(time.Second)
	}
	return j.tally, perSecond, left
}

func (j *Jobs) log() {
	if j.to.log == nil {
		return
	}
	tally, perSecond, left := j.measure()
	fields := []any{"done", tally.Done(), "of", j.total, "reused", tally.Reused, "failed", tally.Failed}
	if perSecond > 0 {
		fields = append(fields, "per_minute", math.Round(60*perSecond*100)/100, "left", left.String())
	}
	j.to.log.Info("progress", fields...)
}

func (j *Jobs) bar() string {
	const width = 20
	tally, perSecond, left := j.measure()
	filled := strings.Repeat("#", int(min(width, width*tally.Done()/max(1, j.total))))
	bar := fmt.Sprintf("[%-*s] %d/%d, %d failed", width, filled, tally.Done(), j.total, tally.Failed)
	if perSecond > 0 {
		bar += fmt.Sprintf(", %.1f/min, %s left", 60*perSecond, left)
	}
	return bar
}
