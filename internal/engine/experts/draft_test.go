package experts

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/host/progress"
)

// withHead makes the fixture's last layer a prediction head.
func (f *fixture) withHead() *fixture {
	f.shape.Layers, f.shape.Draft = f.shape.Layers[:3], f.shape.Layers[3]
	return f
}

func TestFilesAreTheSameWithAndWithoutAPredictionHead(t *testing.T) {
	f, dir := newFixture(t, 1).withHead(), t.TempDir()
	head := f.shape.Draft
	opts := Options{Pack: filepath.Join(dir, "pack"), Profile: filepath.Join(dir, "profile")}
	f.shape.Draft = nil
	must(t, WritePack(t.Context(), f.file, f.shape, opts.Pack, profile.Unclustered(2, 8), progress.Reporter{}))

	var outcomes [][]byte
	for _, f.shape.Draft = range [][]Matrix{nil, head} {
		var log, trace bytes.Buffer
		c := f.openLogging(t, 10*f.slot, opts, &log)
		stop, err := c.Record(&trace)
		must(t, err)
		job := c.NewJob()
		job.id, c.recorder.origin = jobID{}, 0
		if f.shape.Draft != nil {
			r := route(job, true, 3, 1, 6, 7, 0)
			must(t, f.drain(t, c.Fetch(r), r))
		}
		f.step(t, c, route(job, true, 2, 4, 5))
		must(t, stop())
		if s := c.Snapshot(); !s.Packed || s.Hits+s.Misses != 2 || strings.Contains(log.String(), "WARN") {
			t.Errorf("packed: %v, look-ups: %+v, log: %s", s.Packed, s.Experts, &log)
		}
		must(t, c.Close())
		saved, err := os.ReadFile(opts.Profile)
		must(t, err)
		must(t, os.Remove(opts.Profile))
		outcomes = append(outcomes, job.AppendSummary(append(trace.Bytes(), saved...)))
	}
	if !bytes.Equal(outcomes[0], outcomes[1]) {
		t.Errorf("the trace, profile and summary differ:\n%q\n%q", outcomes[0], outcomes[1])
	}
}

func TestTheFirstPartOfASplitModelHoldsThePredictionHead(t *testing.T) {
	f := newFixture(t, 1).withHead()
	f.shape = f.shape.Part(0, 1)
	c := f.open(t, f.shape.Sizes(Options{}).All, Options{})
	want := []int{0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23}
	if got := presentKeys(c); !c.fits() || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
