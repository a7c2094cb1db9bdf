package aggregate

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/metrics"
)

func TestSummaryOfConcurrentJobs(t *testing.T) {
	f := newFixture()
	// Two jobs share one second of decode, and a third follows after two idle ones.
	finish := func() {
		var job metrics.Request
		job.AddStage(metrics.Stage{ID: 0, TokensIn: 10, StartMS: 100, GenMS: 400}, nil, nil)
		job.AddStage(metrics.Stage{ID: 1, TokensOut: 20, StartMS: 500, GenMS: 1500, InputWaitMS: 500}, nil, nil)
		f.finish(job, 2*time.Second, metrics.Ledger{"preprocess": 3, "decode": 1997})
	}
	f.pass(2000)
	finish()
	finish()
	f.pass(4000)
	finish()
	f.finish(metrics.Request{ID: "failed", ErrorCode: "deadline"}, time.Hour, metrics.Ledger{})
	f.CountUnadmitted("overloaded")

	s := f.Summary()
	top := decoded(t, s)
	for name, want := range map[string]float64{
		"e2e_requests": 3, "e2e_wall_time_ms": 6000, "e2e_total_tokens": 90, "e2e_avg_time_per_request_ms": 2000,
		"e2e_avg_tokens_per_s":     15,
		"input_preprocess_time_ms": 3, "e2e_stage_0_wall_time_ms": 4400, "e2e_stage_1_wall_time_ms": 5500,
		"e2e_stage_2_wall_time_ms": 0,
	} {
		same[any](t, map[string]any{name: want}, map[string]any{name: top[name]})
	}
	same(t, 2000, s.Latency.MaxMS)
	same(t, map[string]int64{"deadline": 1, "overloaded": 1}, s.Failed)
	same(t, map[string]int64{"deadline": 1}, s.FailedAdmitted)
	same(t, metrics.StageSummary{
		ID: 1, Name: "decode", Requests: 3, TokensOut: 60, GenMS: 4500, WallMS: 5500, BusyShare: 2 / 5.5, TokensOutPerSecond: 30,
	}, s.Stages[1])
	same(t, "failed", s.Recent[0].ID)
}

func TestPercentilesAreNearestRanks(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float64Range(0.01, 1e6), 1, 300).Draw(t, "ms")
		d := distribution{Sketch: newSketch()}
		for _, ms := range values {
			d.add(ms)
		}
		slices.Sort(values)
		l := d.latency()
		for share, got := range map[float64]float64{0.5: l.P50MS, 0.9: l.P90MS, 0.99: l.P99MS} {
			if want := values[int(math.Ceil(share*float64(len(values))))-1]; math.Abs(got-want) > 0.0101*want {
				t.Fatalf("quantile %v is %v, want %v", share, got, want)
			}
		}
	})
}

func TestBusyTimeIsTheUnionOfSpans(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var m busyMeter
		busy := map[int]bool{}
		for range rapid.IntRange(1, 40).Draw(t, "spans") {
			start, length := rapid.IntRange(1, 300).Draw(t, "start"), rapid.IntRange(0, 30).Draw(t, "length")
			for ms := range length {
				busy[start+ms] = true
			}
			if got := m.add(span{instant(start * 1e6),
				instant((start + length) * 1e6)}); math.Abs(got-float64(len(busy))) > 1e-6 {
				t.Fatalf("busy for %v ms, want %d", got, len(busy))
			}
		}
	})
}

func TestALongJobCoversSpansThatWereForgotten(t *testing.T) {
	var m busyMeter
	for i := range instant(5000) {
		m.add(span{(4*i + 1) * 1e6, (4*i + 2) * 1e6})
	}
	same(t, 5000, m.totalMS)
	same(t, 20000, m.add(span{1e6, 20001e6}))
}

func TestEveryOrchestratorGivesTheSameSummary(t *testing.T) {
	a, b := newFixture(), newFixture()
	a.exampleJob("a1", "host-0", nil)
	a.exampleJob("a2", "host-0", nil)
	b.pass(100)
	b.exampleJob("b1", "host-0", nil)
	b.CountUnadmitted("invalid_job")
	b.waiting = 1
	b.clock = a.clock

	otherPipeline := New(Config{Stages: []string{"speak"}}).Snapshot()
	otherVersion := bytes.Replace(newFixture().Snapshot(), []byte(`"Version":1`), []byte(`"Version":2`), 1)
	fromA := a.Summary(b.Snapshot(), a.Snapshot(), b.Snapshot(), otherPipeline, otherVersion, []byte("{"), nil)
	same(t, decoded(t, fromA), decoded(t, b.Summary(a.Snapshot())))
	same(t, []int64{2, 3, 324, 1, 1, 3 * 3293184, 3 * 5100},
		[]int64{int64(fromA.Orchestrators), fromA.Requests, fromA.TotalTokens,
			fromA.Failed["invalid_job"], int64(fromA.Waiting), fromA.Edges[0].SizeBytes, fromA.Experts.Hits})
	same(t, 2*1512.4, fromA.WallMS)
	same(t, 1512.4, fromA.Latency.MeanMS)
}

func TestAPeersWrongClockDoesNotStretchTheWallTime(t *testing.T) {
	a := newFixture()
	b := newFixtureAt(a.clock.Add(time.Hour))
	a.exampleJob("a", "host-0", nil)
	b.exampleJob("b", "host-0", nil)
	s := a.Summary(b.Snapshot())
	same(t, []float64{2, 1512.4, 185}, []float64{float64(s.Requests), s.WallMS, s.Stages[0].WallMS})
}

func FuzzSnapshot(f *testing.F) {
	peer := newFixture()
	peer.exampleJob("a", "host-0", nil)
	f.Add(peer.Snapshot())
	f.Fuzz(func(t *testing.T, data []byte) {
		if s := newFixture().Summary(data); len(s.Stages) != 3 || len(s.Recent) > maxRecent {
			t.Fatalf("a snapshot gave %d stages and %d recent jobs", len(s.Stages), len(s.Recent))
		}
	})
}
