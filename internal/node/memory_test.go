package node_test

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/encode"
)

func openSight(t *testing.T, file *gguf.File, mode string, options vision.Options, names []string, config engine.Config) *vision.Model {
	sight, err := node.OpenSight(file, mode, options, names, config)
	check(t, err)
	return sight
}

// loadInLeastMemory leaves the expert cache almost nothing beside the memory for pictures.
func loadInLeastMemory(t *testing.T, path string, idleAfter time.Duration, names []string, config engine.Config) *node.Model {
	load := func() (*node.Model, error) {
		file := open(t, path)
		sight := openSight(t, file, node.VisionOn, vision.Options{IdleAfter: idleAfter}, names, config)
		return node.LoadSeeing(t.Context(), file, sight, names, config)
	}
	config.Threads, config.MemoryBytes = 1, 1
	_, err := load()
	little, ok := errors.AsType[*planner.TooLittleMemoryError](err)
	if !ok {
		t.Fatalf("one byte of memory gives %v", err)
	}
	config.MemoryBytes = little.LeastBytes
	loaded, err := load()
	check(t, err)
	return loaded
}

func startHub(t *testing.T) *node.Node {
	hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
	check(t, err)
	t.Cleanup(hub.Close)
	check(t, hub.Orchestrate(orchestrator.Config{}))
	return hub
}

func connectTo(t *testing.T, hub *node.Node) *node.Node {
	n, err := node.Connect(node.Config{Remote: broker.Remote{URL: hub.URL()}})
	check(t, err)
	t.Cleanup(n.Close)
	return n
}

func TestExpertsHaveTheMemoryOfPicturesWhileNoneCome(t *testing.T) {
	path, job := testmodel.Seeing(t, "qwen3_5_moe"), aboutPicture("What is it?", testmodel.PNG(t, 60, 50, 1))
	want := run(t, startSeeing(t, "qwen3_5_moe", "auto"), job)
	for name, c := range map[string]struct {
		idleAfter time.Duration
		stages    []string
	}{
		"in use": {time.Hour, node.AllStages()}, "idle": {time.Nanosecond, node.AllStages()}, "rows alone": {time.Hour, node.ModelStages()},
	} {
		t.Run(name, func(t *testing.T) {
			hub, loaded := startHub(t), loadInLeastMemory(t, path, c.idleAfter, c.stages, engine.Config{Context: 128})
			check(t, connectTo(t, hub).Work(loaded, stages.Config{}))
			if names := []string{encode.Name}; !slices.Contains(c.stages, encode.Name) {
				file, config := open(t, path), engine.Config{Threads: 1, MemoryBytes: 1 << 30}
				sight := openSight(t, file, node.VisionOn, vision.Options{}, names, config)
				shared, err := node.Share([]node.NamedFile{{Name: file.ModelName(), File: file, Sight: sight}}, names, config)
				check(t, err)
				check(t, connectTo(t, hub).WorkShared(shared, stages.Config{}))
			}
			holdsAll := func() bool {
				cache := loaded.Engine.Snapshot().ExpertCache
				return cache.CapacityBytes >= cache.ModelBytes
			}
			run(t, hub, aboutPicture("No picture"))
			if !holdsAll() {
				t.Error("before the first picture, the experts lack its memory")
			}
			for range 2 {
				sameResults(t, []client.Result{run(t, hub, job)}, []client.Result{want})
				if c.idleAfter < time.Hour {
					eventually(t, "the experts have the memory again", holdsAll)
				} else if holdsAll() {
					t.Error("the experts have kept the memory that pictures use")
				}
				job.CacheSalt += "s"
			}
		})
	}
}

func TestAPinnedCacheBorrowsNothing(t *testing.T) {
	openCard := func() (device.Card, error) { return devicetest.New(t, 1<<30), nil }
	config := engine.Config{GPU: planner.GPUOptions{Open: openCard, Backend: moe.CPU}}
	loaded := loadInLeastMemory(t, testmodel.Seeing(t, "qwen3_5_moe"), 0, node.AllStages(), config)
	defer loaded.Close()
	if b := loaded.Engine.Info().Budget; b.LoanBytes != 0 || b.CacheBytes >= b.ExpertBytes {
		t.Errorf("the budget is %+v", b)
	}
}

func TestEmbeddingsCostAChatNoneOfItsExperts(t *testing.T) {
	large, path := testmodel.Small(gguf.Q8_0), filepath.Join(t.TempDir(), "chat.gguf")
	large.Experts = 128
	check(t, large.Write(t.Context(), path, progress.Reporter{}))
	shared, err := node.Share([]node.NamedFile{
		{Name: "chat", File: open(t, path)}, {Name: "bert", File: open(t, testmodel.GGUF(t, "encoders/bert", "bf16"))},
		{Name: "decoder", File: open(t, testmodel.Embedder(t))},
	}, node.AllStages(), engine.Config{Threads: 1, MemoryBytes: 176 << 20, Context: 256, Prefix: engine.PrefixOptions{IsOff: true}})
	check(t, err)
	n := startHub(t)
	check(t, n.WorkShared(shared, stages.Config{}))
	eventually(t, "all models are served", func() bool { return len(n.Orchestrator.Models()) == 3 })
	chat := func() *metrics.Experts {
		return run(t, n, parseJob(t, `{"model":"chat","prompt":[7,8],"max_tokens":6,"temperature":0,"ignore_eos":true}`)).Stats.Experts
	}
	chat()
	for _, name := range []string{"bert", "decoder"} {
		job := embedJob("Hello")
		job.Model = name
		check(t, n.Orchestrator.Run(t.Context(), job, nil).Err())
	}
	if again := chat(); again.Misses != 0 || again.Hits == 0 {
		t.Errorf("after the embeddings, the same chat has %+v", again)
	}
	engines := map[string]*metrics.Engine{}
	eventually(t, "the stats have all three loaded", func() bool {
		for _, w := range n.Orchestrator.Metrics().Summary().Workers {
			if w.Engine != nil && w.Engine.Share.Loaded {
				engines[w.Model] = w.Engine
			}
		}
		return len(engines) == 3
	})
	if e := engines["chat"]; e.Share.Loads != 1 || e.ExpertCache.CapacityBytes >= e.ExpertCache.ModelBytes {
		t.Errorf("the chat model has %+v, and room for %d of %d bytes of experts", e.Share, e.ExpertCache.CapacityBytes, e.ExpertCache.ModelBytes)
	}
}
