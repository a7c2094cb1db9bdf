package advice

import (
	"cmp"
	"strings"
	"testing"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

const gib = 1 << 30

// scene is a job of 6 s on the worker "a", which has 3 GiB of 8 GiB of experts in a budget of 4 GiB, on a host with room for 16.
type scene struct {
	Pipeline
	*metrics.Setup
	cache *metrics.ExpertCache
	job   metrics.RecentRequest
}

func newScene(ledger metrics.Ledger) *scene {
	s := &scene{
		Setup: &metrics.Setup{
			MaxBatch: 32, Threads: 4, Cores: 4, FreeCores: new(4), MemoryBytes: 4 * gib, MostMemoryBytes: 16 * gib, CacheBytes: 3 * gib,
			KVTokens: 1000, KVTokenBytes: mib,
		},
		cache: &metrics.ExpertCache{UsedBytes: 3 * gib, CapacityBytes: 3 * gib, ModelBytes: 8 * gib, Packed: true, Curve: []metrics.CurvePoint{
			{Bytes: 2 * gib, HitRate: 0.5}, {Bytes: 4 * gib, HitRate: 0.7}, {Bytes: 6 * gib, HitRate: 0.9}, {Bytes: 8 * gib, HitRate: 1},
		}},
		job: metrics.RecentRequest{
			TotalMS: 6000, CompletionTokens: 101, Ledger: ledger, Evidence: metrics.Evidence{Replicas: map[string]string{"decode": "a"}},
			Decoding: metrics.Decoding{Tokens: 100, TimeMS: 5000, ExpertHits: 60, ExpertMisses: 40, ExpertWaitMS: 4000},
		},
	}
	s.URL = defaultURL
	s.Workers = []metrics.Worker{{Stage: "decode", Replica: "a", Engine: &metrics.Engine{Setup: s.Setup, ExpertCache: s.cache}}}
	return s
}

func TestAdviceFollowsTheEvidence(t *testing.T) {
	full := metrics.Holdup{Cause: metrics.HoldupSlots, Stage: "decode", Replica: "a", Slots: 32, Jobs: 50}
	for name, c := range map[string]struct {
		entry  string
		change func(*scene)
		want   string
		kind   Kind
	}{
		// Misses fall from 40% to 10%, so 4 s of waiting become 1, and 5 s of decoding 2. The 3 GiB more take 4 of the budget.
		"a full cache": {"expert_wait", func(*scene) {}, "Run `sluice resize a --memory 8192MiB --expert-cache 6144MiB`, and at its next " +
			"start give a `--memory 8192MiB --expert-cache 6144MiB`. Expect hits to go from 60% to 90%, and tokens/s from 20 to about 50.",
			ExpertCache},
		"a budget with room":  {"expert_wait", func(s *scene) { s.SpareBytes = 3 * gib }, "give a `--expert-cache 6144MiB`", ExpertCache},
		"a host with some":    {"expert_wait", func(s *scene) { s.MostMemoryBytes = 6 * gib }, "--expert-cache 4096MiB`", ExpertCache},
		"a host with none":    {"expert_wait", func(s *scene) { s.MostMemoryBytes = 5 * gib }, "The machine is the limit", Finding},
		"a budget beyond it":  {"expert_wait", func(s *scene) { s.MemoryBytes, s.SpareBytes = 64*gib, 48*gib }, "is the limit", Finding},
		"a cold start":        {"expert_wait", func(s *scene) { s.cache.UsedBytes = gib }, "Nothing needs changing", Finding},
		"a run of one prompt": {"expert_wait", func(s *scene) { s.URL = "" }, "Add `--memory 8192MiB --expert-cache 6144MiB`.", ExpertCache},
		"a worker that left":  {"expert_wait", func(s *scene) { s.Workers = nil }, "experts were read from disk", Finding},

		"a long answer":  {"decode", func(*scene) {}, "100 tokens, in 50 ms each. That is this machine's speed", Finding},
		"idle cores":     {"decode", func(s *scene) { s.Threads = 1 }, "Restart a with `--threads 4`.", Threads},
		"a crowded host": {"decode", func(s *scene) { s.FreeCores = new(1) }, "left a 1 of its 4 cores", Finding},
		"a timeout":      {"decode", func(s *scene) { s.job.ErrorCode = deadline }, "The job timed out. The bottleneck was decode", Finding},

		"free slots":   {"queue", func(*scene) {}, "No worker was found to be full", Finding},
		"a full batch": {"queue", func(s *scene) { s.job.Evidence.Holdup, s.KVTokens = full, 9000 }, "with `--max-batch 64`.", MaxBatch},
		"a full batch on a full host": {"queue", func(s *scene) { s.job.Evidence.Holdup, s.MostMemoryBytes = full, 4*gib },
			"On another machine, run `sluice worker --stage prefill,decode --model MODEL`", AddWorker},
		"a late worker": {"queue", func(s *scene) { s.job.Evidence.Holdup.Cause = metrics.HoldupWorker }, "had no worker", Finding},

		"a model that loads": {"queue", func(s *scene) { s.job.ErrorCode, s.IsLoading = noWorker, true }, "still loading", Finding},
		"parts that overlap": {"queue", func(s *scene) {
			s.job.ErrorCode, s.Stages, s.Layers, s.Workers[0].Layers, s.Workers[0].State = noWorker, []string{decode}, 2, "0-1", "they overlap"
		}, "the parts do not serve: they overlap", Finding},

		"other jobs' prompts": {"batch_wait", func(*scene) {}, "no limit was reached", Finding},
		"no KV on a full host": {"batch_wait", func(s *scene) { s.job.Evidence.KVReplica, s.job.Evidence.KVWantedTokens = "a", 9000 },
			"The machine is the limit", Finding},
		"a dead worker": {"retry", func(s *scene) { s.job.Evidence.RetryReason = "worker_lost" }, "failed (worker_lost)", Finding},
	} {
		s := newScene(metrics.Ledger{c.entry: 5000})
		c.change(s)
		items := s.ForJob(&s.job)
		if text := strings.Join(Texts(items), " "); !strings.Contains(text, c.want) || items[len(items)-1].Kind != c.kind ||
			c.kind == Finding && strings.Contains(text, "--") {
			t.Errorf("%s: got %v, want %q", name, items, c.want)
		}
	}
}

func TestOnlyOneRemedyTakesMemory(t *testing.T) {
	s := newScene(metrics.Ledger{"expert_wait": 3000, "queue": 2000, "decode": 1000})
	s.Threads, s.job.Evidence.Holdup = 1, metrics.Holdup{Cause: metrics.HoldupSlots, Stage: "decode", Replica: "a", Slots: 32, Jobs: 50}
	if items := s.ForJob(&s.job); len(items) != 2 || items[1].Kind != ExpertCache {
		t.Error(items)
	}
}

func TestTheBoundaryMovesToWhereTheSlowerPartIsQuickest(t *testing.T) {
	for _, c := range []struct {
		slow, fast     string
		slowMS, fastMS float64
		engine         metrics.Engine
		mostLayers     int // that the faster part can hold
		want           string
	}{
		{slow: "0-17", fast: "18-23", slowMS: 180, fastMS: 60, want: "0-11 12-23"},
		{slow: "0-17", fast: "18-23", slowMS: 180, fastMS: 60, mostLayers: 8, want: "0-15 16-23"},
		{slow: "12-23", fast: "0-11", slowMS: 200, fastMS: 100, want: "16-23 0-15"}, // a machine of half the speed
		{slow: "0-12", fast: "13-23", slowMS: 102, fastMS: 98},
		{slow: "1-1", fast: "0-0", slowMS: 90, fastMS: 10},
		{slow: "0-5", fast: "6-7", slowMS: 100, fastMS: 20, engine: metrics.Engine{JoinedLayers: []int{3, 4}}, want: "0-1 2-7"},
		{slow: "0-5", fast: "6-7", slowMS: 100, fastMS: 20, engine: metrics.Engine{JoinedLayers: []int{1, 2, 3, 4, 5}}},
		{slow: "0-5", fast: "6-7", slowMS: 100, fastMS: 20, engine: metrics.Engine{JoinedLayers: []int{1}, LayerVisits: []int{3, 3}}, want: "0-1 2-7"},
	} {
		slow, fast := metrics.Part{Layers: c.slow, ComputeMS: c.slowMS}, metrics.Part{Layers: c.fast, ComputeMS: c.fastMS}
		fits := func(layers values.Layers) bool { return layers.Count() <= cmp.Or(c.mostLayers, 100) }
		got := ""
		if kept, grown, isBetter := moveBoundary(slow, fast, &c.engine, fits); isBetter {
			got = kept.String() + " " + grown.String()
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAWorkersNamesStayOneWord(t *testing.T) {
	for word, want := range map[string]string{
		"org/repo:Q4_K_M": "org/repo:Q4_K_M", "a b": "'a b'", "it's": `'it'\''s'`, "$(x);y": "'$(x);y'", "a`b\n": "'a?b?'", "~": "'~'",
	} {
		if got := quote(word); got != want {
			t.Errorf("%q gives %s", word, got)
		}
	}
}
