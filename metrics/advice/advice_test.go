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
	setback := func(reason, detail string) func(*scene) {
		return func(s *scene) {
			s.job.Evidence.Setback = metrics.Setback{Reason: reason, Stage: decode, Replica: "b", Detail: detail}
		}
	}
	unpacked := func(url, cacheDir string) func(*scene) {
		return func(s *scene) {
			s.URL, s.cache.Packed, s.Model = url, false, metrics.ModelFlags{Model: "org/m", CacheDir: cacheDir}
		}
	}
	for name, c := range map[string]struct {
		entry  string
		change func(*scene)
		want   string
		kind   Kind
	}{
		// Misses fall from 40% to 10%, so 4 s of waiting become 1, and 5 s of decoding 2. The 3 GiB more take 4 of the budget.
		"a full cache": {"expert_wait", func(*scene) {}, "`sluice resize a --memory 8192MiB --expert-cache 6144MiB`. To keep that, " +
			"start a with `--memory 8192MiB --expert-cache 6144MiB`. Expect cache hits to go from 60% to 90%, and tokens/s from 20 to about 50.",
			ExpertCache},
		"a budget with room":  {"expert_wait", func(s *scene) { s.SpareBytes = 3 * gib }, "start a with `--expert-cache 6144MiB`", ExpertCache},
		"a host with some":    {"expert_wait", func(s *scene) { s.MostMemoryBytes = 6 * gib }, "--expert-cache 4096MiB`", ExpertCache},
		"a host with none":    {"expert_wait", func(s *scene) { s.MostMemoryBytes = 5 * gib }, "The machine is the limit", Finding},
		"a budget beyond it":  {"expert_wait", func(s *scene) { s.MemoryBytes, s.SpareBytes = 64*gib, 48*gib }, "is the limit", Finding},
		"a cold start":        {"expert_wait", func(s *scene) { s.cache.UsedBytes = gib }, "Nothing needs changing", Finding},
		"a run of one prompt": {"expert_wait", func(s *scene) { s.URL = "" }, "Add `--memory 8192MiB --expert-cache 6144MiB`.", ExpertCache},
		"a worker that left":  {"expert_wait", func(s *scene) { s.Workers = nil }, "Experts were read from disk", Finding},

		"a long answer":  {"decode", func(*scene) {}, "100 tokens, at 50 ms a token. Nothing needs changing.", Finding},
		"idle cores":     {"decode", func(s *scene) { s.Threads = 1 }, "Restart a with `--threads 4`.", Threads},
		"a crowded host": {"decode", func(s *scene) { s.FreeCores = new(1) }, "competed with a for 3 of the 4 cores", Finding},
		"a timeout":      {"decode", func(s *scene) { s.job.ErrorCode = deadline }, "The job timed out. The bottleneck was decode", Finding},

		"free slots":   {"queue", func(*scene) {}, "no worker was full", Finding},
		"a full batch": {"queue", func(s *scene) { s.job.Evidence.Holdup, s.KVTokens = full, 9000 }, "with `--max-batch 64`.", MaxBatch},
		"a full batch beside the queue's": {"queue", func(s *scene) { s.job.Evidence.Holdup, s.KVTokens, s.MaxQueued = full, 9000, 256 },
			"with `--max-batch 256`.", MaxBatch},
		"no room for the queue's": {"queue", func(s *scene) {
			s.job.Evidence.Holdup, s.KVTokens, s.MaxQueued, s.JobBytes = full, 9000, 256, 64*mib
		}, "The machine is the limit", AddWorker},
		"a full batch on a full host": {"queue", func(s *scene) { s.job.Evidence.Holdup, s.MostMemoryBytes = full, 4*gib },
			"on another machine, with your model in place of MODEL: `sluice worker --stage prefill,decode --model MODEL`", AddWorker},
		"a late worker": {"queue", func(s *scene) { s.job.Evidence.Holdup.Cause = metrics.HoldupWorker }, "had no worker", Finding},

		"a model that loads": {"queue", func(s *scene) { s.job.ErrorCode, s.IsLoading = noWorker, true }, "still loading", Finding},
		"parts that overlap": {"queue", func(s *scene) {
			s.job.ErrorCode, s.Stages, s.Layers, s.Workers[0].Layers, s.Workers[0].State = noWorker, []string{decode}, 2, "0-1", "they overlap"
		}, "the parts do not serve: they overlap", Finding},

		"other jobs' prompts": {"batch_wait", func(*scene) {}, "No long prompt or batch", Finding},
		"no KV on a full host": {"batch_wait", func(s *scene) { s.job.Evidence.KVReplica, s.job.Evidence.KVWantedTokens = "a", 9000 },
			"The machine is the limit", Finding},
		"a long prompt": {"batch_wait", func(s *scene) { s.job.Evidence.Rival = metrics.Rival{Job: "j", Replica: "a", PromptTokens: 3223} },
			"Meanwhile a was reading a prompt of 3,223 tokens, for job j.", SpreadPrompts},
		"a batch": {"batch_wait", func(s *scene) { s.job.Evidence.Rival = metrics.Rival{Job: "j", Replica: "a", IsQueued: true} },
			"A batch from the durable queue, with job j", Finding},

		"a dead worker":    {"retry", setback("worker_lost", ""), "Worker b, which ran decode, fell silent", Finding},
		"a stalled worker": {"retry", setback("worker_stalled", ""), "Worker b, which ran decode, was alive but made no progress", Finding},
		"a lost message":   {"retry", setback("message_lost", ""), "to or from worker b, which ran decode", Finding},
		"a lost part":      {"retry", setback("worker_lost", "`c` fell silent"), "could not go on: ?c? fell silent.", Finding},
		"a lesser retry": {"decode", func(s *scene) { setback("worker_lost", "")(s); s.job.Ledger["retry"] = 900 },
			"at 50 ms a token. Another 15% went to retry. Worker b", Finding},

		"a pause":           {"decode", func(s *scene) { s.job.Evidence.PauseMS, s.Threads = 4000, 1 }, "6s. Output stood still for 4s", Finding},
		"a pause in a read": {"expert_wait", func(s *scene) { s.job.Evidence.PauseMS = 4000 }, "Output stood still for 4s", Finding},
		"a short pause":     {"decode", func(s *scene) { s.job.Evidence.PauseMS = 1000 }, "at 40 ms a token. Output stood still for 1s", Finding},

		"no free core": {"decode", func(s *scene) { s.FreeCores = new(0) }, "competed with a for every core", Finding},
		"a tiny cache": {"expert_wait", func(s *scene) { s.cache.CapacityBytes = mib }, "room for under 1% of the experts", ExpertCache},
		"a server's own folder": {"expert_wait", unpacked(defaultURL, metrics.HiddenDir),
			"with its --cache-dir in place of DIR, run `sluice experts pack --model org/m --cache-dir DIR`", Pack},
		"a run's own folder": {"expert_wait", unpacked("", "/my files"), "faster, run `sluice experts pack --model org/m --cache-dir '/my files'`", Pack},
		"a part's pack": {"expert_wait", func(s *scene) { unpacked("", "")(s); s.Workers[0].Layers = "4-7" },
			"run `sluice experts pack --model org/m --layers 4-7`", Pack},
		"a new pack": {"expert_wait", func(s *scene) { unpacked(defaultURL, "")(s); s.cache.HasNewPack = true }, "Restart a, so that", UsePack},
		"a worker that must pair": {"queue", func(s *scene) {
			s.job.ErrorCode, s.Stages = noWorker, []string{prefill}
			s.Models = map[string]metrics.ModelFlags{"": {Model: "org/m", CacheDir: metrics.HiddenDir, ImageMaxTokens: 512}}
		}, "--model org/m --image-max-tokens 512`. Add the other workers' --cache-dir", StartStage},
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

func TestNoWorkerIsAdvisedForAModelOnDemand(t *testing.T) {
	p := Pipeline{Stages: []string{decode, encode}, OnDemand: []string{"chat", "vectors"}}
	expect := func(jobs []metrics.RecentRequest, mention string, starts bool) {
		t.Helper()
		text := strings.Join(Texts(p.ForJobs(jobs, true)), " ")
		if !strings.Contains(text, mention) || strings.Contains(text, "sluice worker") != starts {
			t.Errorf("with the workers %+v: %s", p.Workers, text)
		}
	}
	expect(nil, "No worker runs for chat, vectors.", false)
	p.Models = map[string]metrics.ModelFlags{"chat": {Model: "c.gguf"}, "vectors": {Model: "v.gguf"}}
	p.Workers = []metrics.Worker{{Stage: decode, Model: "chat"}}
	expect(nil, "No worker runs for vectors.", false)

	gaveUp := metrics.RecentRequest{}
	gaveUp.Model, gaveUp.ErrorCode, gaveUp.Evidence.Holdup.Stage = "vectors", noWorker, encode
	expect([]metrics.RecentRequest{gaveUp}, "v.gguf", true)
}

func TestOnlyOneRemedyTakesMemory(t *testing.T) {
	s := newScene(metrics.Ledger{"expert_wait": 3000, "queue": 2000, "decode": 1000})
	s.Threads, s.job.Evidence.Holdup = 1, metrics.Holdup{Cause: metrics.HoldupSlots, Stage: "decode", Replica: "a", Slots: 32, Jobs: 50}
	if items := s.ForJob(&s.job); len(items) != 4 || items[1].Kind != ExpertCache || items[2].Kind != Finding || items[3].Kind != Finding {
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
