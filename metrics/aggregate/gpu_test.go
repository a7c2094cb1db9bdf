package aggregate

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
)

func TestAGPUsFiguresAreSummed(t *testing.T) {
	f := newFixture()
	used := metrics.Experts{Hits: 90, Misses: 10, WaitMS: 500, GPU: &metrics.GPUExperts{
		Backend: "offload", VRAMHits: 60, VRAMMisses: 40, MissesCopied: 30, MissesOnCPU: 10, BytesCopied: 1 << 20, CopyMS: 450,
		CopyWaitMS: 400, CPUMS: 20,
	}}
	vram := metrics.VRAMCache{Backend: "offload", UsedBytes: 20, CapacityBytes: 25}
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Engine: &metrics.Engine{
		VRAMBytes: 70, ExpertCache: &metrics.ExpertCache{Experts: used, CapacityBytes: 100, ModelBytes: 100, VRAM: &vram},
	}})
	var results []metrics.Stats
	for range 2 {
		var job metrics.Request
		job.AddStage(metrics.Stage{ID: 1}, &used, nil)
		results = append(results, f.finish(job, 500*time.Millisecond, metrics.Ledger{"expert_copy": 400, "decode": 100}))
	}
	same(t, &used, results[0].Experts)
	summary := f.Summary()
	same(t, &metrics.GPUExperts{
		Backend: "offload", VRAMHits: 120, VRAMMisses: 80, MissesCopied: 60, MissesOnCPU: 20, BytesCopied: 2 << 20, CopyMS: 900,
		CopyWaitMS: 800, CPUMS: 40,
	}, summary.Experts.GPU)
	same(t, []any{"expert_copy", int64(70)}, []any{summary.Bottleneck, summary.VRAMBytes})
	f.wantSamples(t, map[string]float64{
		"sluice_ledger_seconds_total expert_copy": 0.8, "sluice_request_expert_vram_hits_total": 120,
		"sluice_request_expert_copied_bytes_total":       2 << 20,
		"sluice_expert_cache_misses_on_cpu_total host-0": 10, "sluice_expert_cache_copy_seconds_total host-0": 0.45,
		"sluice_vram_used_bytes host-0": 70, "sluice_expert_cache_vram_capacity_bytes host-0": 25,
		"sluice_moe_backend_info offload host-0": 1,
	})
}

func TestACPUHasNoFiguresOfAGPU(t *testing.T) {
	f := newFixture()
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Engine: &metrics.Engine{ExpertCache: &metrics.ExpertCache{}}})
	stats := f.exampleJob("a", "host-0", nil)
	result, _ := client.Result{Stats: &stats}.MarshalJSON()
	workers, _ := json.Marshal(f.Summary().Workers)
	text := fmt.Sprint(string(result), string(workers), f.samples(t))
	for _, word := range []string{"gpu", "vram", "copy", "copied", "backend"} {
		if strings.Contains(text, word) {
			t.Errorf("%q is in %s", word, text)
		}
	}
}
