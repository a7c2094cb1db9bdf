package experts

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/metrics"
)

func TestLookaheadTurnsMissesIntoHits(t *testing.T) {
	f := newFixture(t, 1)
	c := f.open(t, 12*f.slot, Options{Prefetch: PrefetchLayer})
	job := c.NewJob()
	if !c.WantsLookahead(nil) {
		t.Fatal("the cache wants no lookahead")
	}
	c.Lookahead(route(job, true, 2, 4, 5))
	awaitIdle(c)
	f.step(t, c, route(job, true, 2, 4, 6))
	if got := job.TakeUsage(); got.Hits != 1 || got.Misses != 1 || got.Prefetched != 2 || got.PrefetchUsed != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestDemandDoesNotWaitForPrefetch(t *testing.T) {
	f := newFixture(t, 1)
	prefetchFrom, gate, started := f.shape.Layers[2][0].Offset-4096, make(chan struct{}), make(chan struct{}, 64)
	c := f.open(t, 12*f.slot,
		Options{Prefetch: PrefetchLayer, WrapReader: intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
			if offset > prefetchFrom {
				started <- struct{}{}
				<-gate
			}
			return file.ReadAt(p, offset)
		})})
	defer close(gate)
	job := c.NewJob()
	c.Lookahead(route(job, true, 2, 4, 5))
	for range busyReads {
		<-started
	}
	f.step(t, c, route(job, true, 0, 0, 1)) // It would hang behind the stuck prefetch.
}

func TestPrefetchWaitsWhileDemandKeepsTheDriveBusy(t *testing.T) {
	f := newFixture(t, 1)
	prefetched := make(chan struct{}, 64)
	prefetchFrom, gate, started := f.shape.Layers[2][0].Offset-4096, make(chan struct{}), make(chan struct{}, 64)
	c := f.open(t, 12*f.slot,
		Options{Prefetch: PrefetchLayer, WrapReader: intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
			if offset > prefetchFrom {
				prefetched <- struct{}{}
			} else {
				started <- struct{}{}
				<-gate
			}
			return file.ReadAt(p, offset)
		})})
	job := c.NewJob()
	r := route(job, true, 0, 0, 1)
	fetch := c.Fetch(r)
	c.Lookahead(route(job, true, 2, 4, 5))
	for range 6 {
		<-started
	}
	for range 6 - busyReads { // Readers come free, while enough demand reads are still under way.
		gate <- struct{}{}
	}
	c.mu.Lock()
	next := c.ram.nextLoad()
	c.mu.Unlock()
	if next != none || len(prefetched) > 0 {
		t.Error("a prefetch was read from a busy drive")
	}
	gate <- struct{}{}
	<-prefetched
	close(gate)
	must(t, f.drain(t, fetch, r))
}

func TestSkipMasksAndLoadsInTheBackground(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	c := f.open(t, 4*f.slot, Options{OnMiss: OnMissSkip})
	job, absent := c.NewJob(), make([]bool, 8)
	if c.Mask(0, absent) {
		t.Fatal("a layer with no expert present was masked")
	}
	f.step(t, c, route(job, false, 0, 0, 1))
	if !c.Mask(0, absent) || !slices.Equal(absent, []bool{false, false, true, true, true, true, true, true}) {
		t.Fatalf("the mask is %v", absent)
	}
	c.Skipped(route(job, true, 0, 0, 7))
	f.step(t, c, route(job, true, 0, 0, 1))
	if got := job.TakeUsage(); got.Hits != 1 || got.Misses != 1 || got.Skipped != 1 {
		t.Errorf("got %+v", got)
	}
	if got := presentKeys(c); !slices.Equal(got, []int{0, 1, 7}) {
		t.Errorf("present: %v", got)
	}
	if f.open(t, 4*f.slot, Options{}).Mask(0, absent) {
		t.Error("the default masks")
	}
}

func TestProfileWarmsTheNextStart(t *testing.T) {
	f, dir := newFixture(t, 1).oneLayer(), t.TempDir()
	first := f.open(t, 3*f.slot, Options{CacheDir: dir})
	f.step(t, first, route(first.NewJob(), true, 0, 3, 6))
	must(t, first.Close())
	if got := presentKeys(f.open(t, 3*f.slot, Options{CacheDir: dir})); !slices.Equal(got, []int{3, 6}) {
		t.Errorf("the next start has %v", got)
	}
	if got := presentKeys(f.open(t, 3*f.slot, Options{CacheDir: dir, Profile: Off})); got != nil {
		t.Errorf("a start without the profile has %v", got)
	}
	must(t, os.WriteFile(first.files.Profile, []byte("{"), 0o600))
	var log bytes.Buffer
	if got := presentKeys(f.openLogging(t, 3*f.slot, Options{CacheDir: dir}, &log)); got != nil ||
		!strings.Contains(log.String(), "WARN") {
		t.Errorf("a start with a damaged profile has %v, and logs %s", got, &log)
	}
}

func expectPrediction(t *testing.T, job *Job, want metrics.Prediction) {
	t.Helper()
	got := job.TakeUsage().Prediction
	if got == nil {
		t.Fatal("there is no prediction")
	}
	confident := got.Confidence >= profile.MinConfidence
	got.Confidence = 0
	if *got != want || confident == want.Fallback {
		t.Errorf("got %+v (confident: %v), want %+v", *got, confident, want)
	}
}

func TestPrefillRoutingTravelsWithTheHandOff(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	prefill, decode := f.open(t, 4*f.slot, Options{}), f.open(t, 4*f.slot, Options{Prefetch: PrefetchJob})
	sender, receiver := prefill.NewJob(), decode.NewJob()
	f.step(t, prefill, route(sender, false, 0, append(slices.Repeat([]int32{2, 5}, 20), 0, 1)...))
	summary := sender.AppendSummary(nil)
	for _, bad := range [][]byte{nil, summary[1:], append([]byte{9}, summary[1:]...)} {
		if receiver.ReadSummary(bad) == nil {
			t.Errorf("the summary %v was accepted", bad)
		}
	}
	must(t, receiver.ReadSummary(summary))
	if got := presentKeys(decode); !slices.Equal(got, []int{2, 5}) {
		t.Errorf("the decode worker loaded %v", got)
	}
	f.step(t, decode, route(receiver, true, 0, 2, 3))
	expectPrediction(t, receiver, metrics.Prediction{Source: "prefill", Size: 2, Used: 1})
}

func TestClassifierPredictsOrFallsBack(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	opts := Options{Prefetch: PrefetchJob, Profile: filepath.Join(t.TempDir(), "profile")}
	files, err := opts.Files(f.file, f.shape)
	must(t, err)
	classifier := profile.Classifier{
		Classes: []profile.Class{{Rates: []float64{1, 1, 0, 0, 0, 0, 0, 0}}, {Rates: []float64{0, 0, 0, 0, 0, 0, 1, 1}}},
		Terms:   map[int32]profile.Term{10: {IDF: 1, Weights: []float64{1, 0}}, 20: {IDF: 1, Weights: []float64{0, 1}}},
	}
	must(t, classifier.Save(files.Classifier, files.Model))
	c := f.open(t, 4*f.slot, opts)
	known, unknown := c.NewJob(), c.NewJob()
	known.Prompt([]int32{20})
	if got := presentKeys(c); !slices.Equal(got, []int{6, 7}) {
		t.Errorf("the prompt loaded %v", got)
	}
	f.step(t, c, route(known, true, 0, 6, 7))
	expectPrediction(t, known, metrics.Prediction{Source: "classifier", Size: 2, Used: 2})
	unknown.Prompt([]int32{99})
	expectPrediction(t, unknown, metrics.Prediction{Source: "counts", Size: 2, Fallback: true})
}

func TestTraceOfAPausedPrefill(t *testing.T) {
	f, path := newFixture(t, 1), filepath.Join(t.TempDir(), "trace.jsonl")
	c := f.open(t, 6*f.slot, Options{Trace: path})
	prompt, running := c.NewJob(), c.NewJob()
	r := route(prompt, false, 0, 1, 2)
	must(t, f.drain(t, c.Fetch(r), r))
	f.step(t, c, route(running, true, 3, 7, 0))
	f.step(t, c, route(prompt, false, 2, 3, 4))
	must(t, c.Close())
	text, err := os.ReadFile(path)
	must(t, err)
	_, got, _ := strings.Cut(string(text), `"layers":`)
	want := `3,"experts":8,"top_k":2,"expert_bytes":[13056,13056,8704]}
{"request":"r1","phase":"decode","token":100,"position":0,"experts":[[],[],[7,0]],"weights":[[],[],[0.75,0.25]]}
{"request":"r0","phase":"prefill","token":100,"position":0,"experts":[[1,2],[3,4],[]],"weights":[[0.75,0.25],[0.75,0.25],[]]}
`
	if got != want {
		t.Errorf("the trace is\n%s", text)
	}
}

// writerFunc makes a function an io.Writer.
type writerFunc func(p []byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestTheCacheAnswersWhileATraceIsWritten(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	c, writes := f.open(t, 4*f.slot, Options{}), 0
	stop, err := c.Record(writerFunc(func(p []byte) (int, error) {
		writes++
		return len(p), c.Err() // It would deadlock under the cache's lock.
	}))
	must(t, err)
	f.step(t, c, route(c.NewJob(), true, 0, 0, 1))
	must(t, stop())
	if writes != 2 {
		t.Errorf("the header and a step took %d writes", writes)
	}
}

// A step with drafts has many rows of one job, and the next step may go over their positions again.
func TestDraftsOfOneJobShareTheirReads(t *testing.T) {
	f := newFixture(t, 1)
	c := f.open(t, 12*f.slot, Options{Prefetch: PrefetchAll})
	job, rows := c.NewJob(), slices.Repeat([]int32{0, 1, 2, 3, 4, 5, 6, 7}, 4)
	f.step(t, c, route(job, true, 0, rows...))
	awaitIdle(c)
	if got := job.TakeUsage(); got.Misses != 32 || got.BytesRead != 8*f.shape.layout().Layers[0].FileBytes {
		t.Errorf("16 rows that need 8 experts gave %+v", got)
	}
	for range 3 {
		for _, layer := range []int{0, 2, 3} { // Each needs more than its share of the slots, and so does its lookahead.
			r := route(job, true, layer, rows...)
			fetch := c.Fetch(r)
			if layer < 3 {
				c.Lookahead(route(job, true, max(2, layer+1), rows...))
			}
			must(t, f.drain(t, fetch, r))
		}
		c.EndStep(route(job, true, 0, rows...).Rows)
	}
	if got := job.TakeUsage(); got.Hits+got.Misses != 3*3*32 || got.PrefetchUsed > got.Prefetched {
		t.Errorf("got %+v", got)
	}
}
