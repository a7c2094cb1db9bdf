package experts

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine/experts/trace"
)

// withLoop has layers 1 and 2 run twice. Only the second has experts, whose keys start at 8.
func withLoop(t *testing.T) *fixture {
	f := newFixture(t, 1)
	f.shape.Loop = Loop{First: 1, End: 3, Visits: 2}
	return f
}

// passThroughLoop has a token use expert 2 of the loop at both visits.
func (f *fixture) passThroughLoop(t *testing.T, c *Cache, job *Job, decode bool) {
	again := route(job, decode, 2, 2, 4)
	again.Visit = 1
	for _, r := range []Routing{route(job, decode, 0, 0, 1), route(job, decode, 2, 2, 3), again, route(job, decode, 3, 6, 7)} {
		must(t, f.drain(t, c.Fetch(r), r))
	}
	c.EndStep(again.Rows)
}

func TestVisitsShareTheirExpertsAndAreTracedApart(t *testing.T) {
	f := withLoop(t)
	c := f.open(t, 12*f.slot, Options{})
	var out bytes.Buffer
	stop, err := c.Record(&out)
	must(t, err)
	job := c.NewJob()
	f.passThroughLoop(t, c, job, true)
	must(t, stop())
	if got := job.TakeUsage(); got.Hits != 1 || got.Misses != 7 {
		t.Errorf("got %+v", got)
	}
	for _, want := range []string{`"version":2`, `"loop":{"first":1,"end":2,"visits":2}`, `"experts":[[0,1],[2,3],[2,4],[6,7]]`} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the trace lacks %s:\n%s", want, &out)
		}
	}
	read, err := trace.Read(&out)
	must(t, err)
	if got := read.Tokens[0].Keys; !slices.Equal(got, []int32{0, 1, 10, 11, 10, 12, 22, 23}) {
		t.Errorf("read the keys %v", got)
	}
}

func TestAPromptsVisitsAddUp(t *testing.T) {
	f := withLoop(t)
	c := f.open(t, 12*f.slot, Options{})
	job := c.NewJob()
	f.passThroughLoop(t, c, job, false)
	if scores := c.ram.policy.Scores(); scores[10] != 2*scores[0] || scores[11] != scores[0] || scores[12] != scores[0] || scores[0] == 0 {
		t.Errorf("the scores are %v", scores)
	}
	if got := job.predictor.Forecast(); got.Tokens != 1 || !slices.Equal(got.Rates[10:13], []float64{2, 1, 1}) {
		t.Errorf("the forecast is %+v", got)
	}
	receiver := c.NewJob()
	must(t, receiver.ReadSummary(job.AppendSummary(nil)))
	if got := receiver.predictor.Forecast().Rates[10:13]; !slices.Equal(got, []float64{1, 1, 1}) {
		t.Errorf("after a hand-off, the rates are %v", got)
	}
}
