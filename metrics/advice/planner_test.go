package advice_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/advice"
)

// TestThePlannerTakesEveryAdvisedSize starts from budgets near the least, where a flag that takes memory is refused unless
// --memory comes with it.
func TestThePlannerTakesEveryAdvisedSize(t *testing.T) {
	var files []*gguf.File
	for _, family := range testmodel.Families() {
		path, _, _ := testmodel.Family(t, family)
		file, err := gguf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		files = append(files, file)
	}
	advised := map[string]int{}
	property.Check(t, func(t *rapid.T) {
		file := files[rapid.IntRange(0, len(files)-1).Draw(t, "family")]
		config := engine.Config{
			Threads: 1, MaxBatch: rapid.IntRange(0, 4).Draw(t, "max-batch"), PrefillChunk: 8 * rapid.IntRange(0, 2).Draw(t, "chunk"),
		}
		config.Experts.CacheShare = float64(rapid.IntRange(0, 3).Draw(t, "cache")) / 5
		_, leastBytes, _ := engine.Plan(file, config)
		config.MemoryBytes = leastBytes + rapid.Int64Range(0, 1<<20).Draw(t, "spare")
		e, err := engine.Open(t.Context(), file, config)
		if err != nil {
			t.Fatal(err)
		}
		state := e.Snapshot()
		e.Close()
		state.Setup.Cores, state.Setup.FreeCores = 64, new(64)
		state.Setup.MostMemoryBytes = config.MemoryBytes + rapid.SampledFrom([]int64{0, 8 << 20, 1 << 30}).Draw(t, "host")

		entry := rapid.SampledFrom([]string{"queue", "batch_wait", "expert_wait", "decode"}).Draw(t, "entry")
		job := metrics.RecentRequest{TotalMS: 1000, PromptTokens: 20, Ledger: metrics.Ledger{entry: 1000}, Evidence: metrics.Evidence{
			Holdup:   metrics.Holdup{Cause: metrics.HoldupSlots, Stage: "decode", Replica: "a", Slots: state.Setup.MaxBatch, Jobs: 100},
			Replicas: map[string]string{"decode": "a"}, KVReplica: "a", KVWantedTokens: state.Setup.KVTokens + 64, ExpertBytesRead: 1 << 30,
		}}
		p := advice.Pipeline{Workers: []metrics.Worker{{Replica: "a", Engine: state}}}
		text := strings.Join(advice.Texts(p.ForJob(&job)), " ")
		for _, flag := range regexp.MustCompile(`--([a-z-]+) (\w+)`).FindAllStringSubmatch(text, -1) {
			advised[flag[1]]++
			if err := set(&config, flag[1], flag[2]); err != nil {
				t.Fatal(err)
			}
		}
		budget, _, err := engine.Plan(file, config)
		if err != nil || config.MemoryBytes > state.Setup.MostMemoryBytes {
			t.Fatalf("%s: %v, on a host with %d bytes", text, err, state.Setup.MostMemoryBytes)
		}
		if entry == "batch_wait" && strings.Contains(text, "--memory") && budget.KVLimitBytes < job.Evidence.KVWantedTokens*state.Setup.KVTokenBytes {
			t.Fatalf("%s: KV gets only %d bytes", text, budget.KVLimitBytes)
		}
	})
	if len(advised) != 4 {
		t.Errorf("only these flags were advised: %v", advised)
	}
}

func set(config *engine.Config, flag, value string) (err error) {
	switch flag {
	case "memory":
		config.MemoryBytes, err = memory.ParseSize(value)
	case "expert-cache":
		config.Experts.CacheShare = 0
		config.Experts.CacheBytes, err = memory.ParseSize(value)
	case "max-batch":
		config.MaxBatch, err = strconv.Atoi(value)
	case "threads":
		config.Threads, err = strconv.Atoi(value)
	}
	return err
}
