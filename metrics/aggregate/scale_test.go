package aggregate

import (
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/sluice/sluice/metrics"
)

func liveHeapBytes() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// run puts n jobs through, each with three stages, a hand-off and 40 gaps.
func (f *fixture) run(n int) {
	gaps := slices.Repeat([]float64{31, 32.5, 33, 35.5}, 10)
	for i := range n {
		if i%16 == 0 { // the fixture's clock runs fast
			f.announce("host-0")
		}
		f.exampleJob("job", "host-0", gaps)
	}
}

func TestMemoryIsFlat(t *testing.T) {
	f := newFixture()
	f.run(2000)
	before := liveHeapBytes()
	f.run(30_000)
	if grown := liveHeapBytes() - before; grown > 100_000 {
		t.Errorf("30,000 jobs left %d bytes", grown)
	}
	same(t, 32_000, f.Summary().Requests)
}

// BenchmarkMillionRequests compares the first tenth of a million jobs with the last.
func BenchmarkMillionRequests(b *testing.B) {
	const tenth = 100_000
	for b.Loop() {
		f := newFixture()
		f.now = func() time.Time { _ = time.Now(); return f.clock } // pay for the real clock
		var took [10]time.Duration
		var heapAfterFirst int64
		for i := range took {
			start := time.Now()
			f.run(tenth)
			took[i] = time.Since(start)
			if i == 0 {
				heapAfterFirst = liveHeapBytes()
			}
		}
		b.ReportMetric(float64(liveHeapBytes()-heapAfterFirst), "heap-growth-B")
		b.ReportMetric(float64(took[0])/tenth, "first-ns/request")
		b.ReportMetric(float64(took[9])/tenth, "last-ns/request")
		same(b, 10*tenth, f.Summary().Requests)
	}
}

func TestTheSeriesOfEdgesDoNotGrowWithThePairsOfWorkers(t *testing.T) {
	const workers = 400 // with three stages each
	f := newFixture()
	for i := range workers {
		f.announce(strconv.Itoa(i))
	}
	for i := range 1000 {
		var job metrics.Request
		job.AddEdge(metrics.Edge{ToStage: 1, FromReplica: strconv.Itoa(i % workers), ToReplica: strconv.Itoa(i / workers), Transport: "nats"})
		f.finish(job, time.Millisecond, nil)
	}
	same(t, 3*(workers+1), len(f.Summary().Workers)) // the fixture has one
	same(t, 257, len(f.series.edges))
	var rest dto.Metric
	if err := f.series.edges[route{to: 1, fromReplica: "other", toReplica: "other", transport: "nats"}].size.Write(&rest); err != nil {
		t.Fatal(err)
	}
	same(t, 1000-256, rest.GetHistogram().GetSampleCount())
}
