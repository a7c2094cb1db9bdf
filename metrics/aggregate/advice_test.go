package aggregate

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/metrics"
)

func TestAdviceNamesTheBottleneckAndItsFlag(t *testing.T) {
	f := newFixture()
	same(t, nil, f.Summary().Advice)
	// Each round pushes the one before out of the recent jobs.
	for entry, flag := range map[string]string{
		"queue": "--max-batch", "batch_wait": "--max-batch", "expert_wait": "--expert-cache", "transfer": "--transfer",
		"prefill": "--threads", "decode": "--quant", "postprocess": "--stage postprocess", "retry": "--drain-timeout",
	} {
		for range maxRecent {
			f.finish(metrics.Request{}, time.Second, metrics.Ledger{entry: 700})
		}
		advice := f.Summary().Advice
		if len(advice) != 1 || !strings.Contains(advice[0], "is "+entry+", with 70%") || !strings.Contains(advice[0], flag) {
			t.Errorf("for %s: %q", entry, advice)
		}
	}
}

func TestAdvicePredictsALargerExpertCache(t *testing.T) {
	const gib = 1 << 30
	f := newFixture()
	cache := metrics.ExpertCache{
		CapacityBytes: 3 * gib, ModelBytes: 8 * gib, Packed: true,
		Curve: []metrics.CurvePoint{
			{Bytes: 2 * gib, HitRate: 0.5}, {Bytes: 4 * gib, HitRate: 0.7}, {Bytes: 5 * gib, HitRate: 0.9},
			{Bytes: 8 * gib, HitRate: 1},
		},
	}
	job := metrics.Request{CompletionTokens: 101}
	job.Stats.E2E.TTFTMS = 1000
	job.AddStage(metrics.Stage{ID: 0}, &metrics.Experts{WaitMS: 900}, nil)
	job.AddStage(metrics.Stage{ID: 1}, &metrics.Experts{Hits: 60, Misses: 40, WaitMS: 4000}, nil)
	f.finish(job, 6*time.Second, metrics.Ledger{"prefill": 100, "decode": 1000, "expert_wait": 4900})
	adviceFor := func(cache metrics.ExpertCache) string {
		f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Engine: &metrics.Engine{ExpertCache: &cache}})
		return strings.Join(f.Summary().Advice[1:], "\n")
	}

	// Misses fall from 40% to 10%, so 4 s of waiting become 1, and 5 s of decoding 2.
	same(t, "2.0 GiB more (--expert-cache 5120MiB): hits 60% to 90%, about 20 to 50 tokens/s.", adviceFor(cache))
	cache.Curve, cache.Packed = nil, false
	same(t, "`sluice experts pack` makes each miss one read, with nothing to convert.", adviceFor(cache))
	cache.CapacityBytes = cache.ModelBytes
	same(t, "The expert cache has room for every expert, so that wait ends once each has been read.", adviceFor(cache))
}

func TestAdviceOnWorkers(t *testing.T) {
	f := newFixture()
	f.RemoveWorker("decode", "host-0")
	f.SetWorker(metrics.Worker{Stage: "prefill", Replica: "host-0", Engine: &metrics.Engine{KVBytes: 95, KVLimitBytes: 100}})
	f.waiting = 1
	advice := f.Summary().Advice
	if len(advice) != 2 || !strings.Contains(advice[0], "sluice worker --stage decode") ||
		!strings.Contains(advice[1], "95% of its limit") {
		t.Errorf("%q", advice)
	}
}

func TestAdviceOnACustomStageNamesNoCommandThatLacksIt(t *testing.T) {
	a := New(Config{Stages: []string{"speak"}, OpenJobs: func() (running, waiting int) { return 0, 1 }})
	same(t, "Stage speak has no worker that takes jobs: start your program for speak.", strings.Join(a.Summary().Advice, "\n"))
}
