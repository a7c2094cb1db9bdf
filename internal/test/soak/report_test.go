//go:build integration && linux

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
)

// The report counts by name under each of these headings.
const (
	finished   = "Jobs that finished during the faults"
	directEnds = "Direct jobs that ended without an answer, which their callers must send again"
	retries    = "Attempts that were retried"
	paths      = "Answers that had"
	warnings   = "Warnings and errors in Sluice's logs"
	failures   = "Failures"
)

// report gathers what happened. It is safe for concurrent use.
type report struct {
	t *testing.T

	mu           sync.Mutex
	counts       map[string]map[string]int
	faults       map[Class]map[Kind]int
	total        int // of the faults that were applied
	long, missed int
	began, ended time.Time              // the faults
	answers      map[string][]time.Time // during the faults, by way
}

func newReport(t *testing.T) *report {
	r := &report{t: t, counts: map[string]map[string]int{}, faults: map[Class]map[Kind]int{}, answers: map[string][]time.Time{}}
	for _, class := range Classes() {
		r.faults[class] = map[Kind]int{}
	}
	return r
}

func (r *report) count(heading, name string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts[heading] == nil {
		r.counts[heading] = map[string]int{}
	}
	r.counts[heading][name]++
	return r.counts[heading][name]
}

// fail lets the test go on, and shows the first few failures of each kind.
func (r *report) fail(kind, format string, args ...any) {
	const shown = 5
	if r.count(failures, kind) <= shown {
		r.t.Errorf("%s %s: %s", time.Now().Format("15:04:05.000"), kind, fmt.Sprintf(format, args...))
	}
}

func (r *report) countFault(f Fault, isApplied bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !isApplied {
		r.missed++
		return
	}
	r.faults[f.Target.Class][f.Kind]++
	r.total++
	if f.IsLong() {
		r.long++
	}
	if r.total%500 == 0 {
		r.t.Logf("%.0f s: %d faults, and the answers %v", time.Since(r.began).Seconds(), r.total, r.counts[finished])
	}
}

func (r *report) applied() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.total
}

// during runs the faults, and notes their time.
func (r *report) during(disturb func()) {
	mark := func(moment *time.Time) {
		r.mu.Lock()
		defer r.mu.Unlock()
		*moment = time.Now()
	}
	mark(&r.began)
	disturb()
	mark(&r.ended)
}

func (r *report) countAnswer(way string) {
	r.mu.Lock()
	isDuring := !r.began.IsZero() && r.ended.IsZero()
	if isDuring {
		r.answers[way] = append(r.answers[way], time.Now())
	}
	r.mu.Unlock()
	if isDuring {
		r.count(finished, way)
	}
}

// demand fails the test unless each of the names was counted.
func (r *report) demand(heading string, names ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		if r.counts[heading][name] == 0 {
			r.t.Errorf("the run shows too little. %s: none under %q", heading, name)
		}
	}
}

func (r *report) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var text strings.Builder
	fmt.Fprintf(&text, "%d faults in %.0f s, of which %d lasted %v or more. %d more met nothing, and are not counted.\n%s\n",
		r.total, r.ended.Sub(r.began).Seconds(), r.long, leastLong, r.missed, r.faultTable())
	for _, way := range slices.Sorted(maps.Keys(r.answers)) {
		seconds, longest, last := map[time.Duration]bool{}, time.Duration(0), r.began
		for _, at := range r.answers[way] {
			seconds[at.Sub(r.began)/time.Second], longest, last = true, max(longest, at.Sub(last)), at
		}
		fmt.Fprintf(&text, "Answers to %s jobs came in %d of those seconds. The longest time without one was %.1f s.\n",
			way, len(seconds), max(longest, r.ended.Sub(last)).Seconds())
	}
	for _, heading := range []string{finished, paths, retries, directEnds, warnings, failures} {
		if counts := r.counts[heading]; counts != nil {
			fmt.Fprintf(&text, "%s:\n", heading)
			for _, name := range slices.Sorted(maps.Keys(counts)) {
				fmt.Fprintf(&text, "%8d %s\n", counts[name], name)
			}
		}
	}
	return text.String()
}

func (r *report) faultTable() string {
	writer, header := table.NewWriter(), table.Row{""}
	for _, kind := range Kinds() {
		header = append(header, kind)
	}
	writer.AppendHeader(header)
	for _, class := range Classes() {
		row := table.Row{class}
		for _, kind := range Kinds() {
			row = append(row, r.faults[class][kind])
		}
		writer.AppendRow(row)
	}
	return writer.Render()
}
