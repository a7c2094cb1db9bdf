package aggregate

import (
	"runtime"
	"slices"
	"testing"
	"time"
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
