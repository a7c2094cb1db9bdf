package node_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestWorkersPairOnlyWithTheirOwnKVType(t *testing.T) {
	t.Parallel()
	type worker struct {
		stages, layers string
		kv             kernels.KVType
	}
	path, jobs := testmodel.GGUF(t, "moe", "q8_0"), splitJobs(t)
	alone := engine.Config{Threads: 1, KVType: kernels.KVQ8, Prefix: engine.PrefixOptions{IsOff: true}}
	want := runTogether(t, start(t, path, node.Local{Engine: alone}), jobs)
	if !strings.HasSuffix(want[0].Fingerprint, "+kv=q8_0") || len(want[0].Lossy) > 0 {
		t.Errorf("a result has the fingerprint %s, and is lossy by %q", want[0].Fingerprint, want[0].Lossy)
	}
	for name, c := range map[string]struct {
		mismatched []worker
		missing    worker
	}{
		"stages": {
			[]worker{{"prefill", "", kernels.KVQ8}, {"decode", "", kernels.KVF16}, {"postprocess", "", kernels.KVF16}},
			worker{"decode", "", kernels.KVQ8},
		},
		"parts": {
			[]worker{{"prefill decode", "1/2", kernels.KVQ8}, {"prefill decode", "2/2", kernels.KVF16}},
			worker{"prefill decode", "2/2", kernels.KVQ8},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
			check(t, err)
			t.Cleanup(hub.Close)
			check(t, hub.Orchestrate(orchestrator.Config{}))
			segments := t.TempDir()
			work := func(w worker) {
				config := engine.Config{Threads: 1, KVType: w.kv}
				if w.layers != "" {
					config.Layers, err = model.ParseSelection(w.layers)
					check(t, err)
				}
				n, err := node.Connect(node.Config{Remote: broker.Remote{URL: hub.URL()}})
				check(t, err)
				t.Cleanup(n.Close)
				loaded, err := node.Load(t.Context(), open(t, path), strings.Fields(w.stages), config)
				check(t, err)
				check(t, n.Work(loaded, stages.Config{SegmentDir: segments}))
			}
			for _, w := range c.mismatched {
				work(w)
			}
			eventually(t, "the health names the KV type as the fault", func() bool {
				health := hub.Orchestrator.Health()
				return !health.Serving && strings.Contains(fmt.Sprint(health), "another --kv-type")
			})
			work(c.missing)
			eventually(t, "a job would run", func() bool { return hub.Orchestrator.Health().Serving })
			sameResults(t, runTogether(t, hub, jobs), want)
		})
	}
}

func TestKVTypesShareNoFilesOfThePrefixCache(t *testing.T) {
	t.Parallel()
	path, job, dir := testmodel.GGUF(t, "moe", "q8_0"), splitJobs(t)[1], t.TempDir()
	for turn, kv := range []kernels.KVType{kernels.KVF16, kernels.KVQ8, kernels.KVF16, kernels.KVQ8} {
		config := engine.Config{Threads: 1, KVType: kv, Prefix: engine.PrefixOptions{DiskBytes: 64 << 20, Dir: dir}}
		n, err := node.StartLocal(t.Context(), open(t, path), node.Local{Engine: config})
		check(t, err)
		if cached := run(t, n, job).Usage.CachedTokens; (cached > 0) != (turn >= 2) {
			t.Errorf("turn %d, in %s, finds %d tokens on disk", turn, kv, cached)
		}
		n.Close()
	}
}
