package engine

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// A card with its own memory is the judge: given the VRAM that was set aside, and the rest as RAM, it must have the same budget.
func TestAnIntegratedGPUAndTheHostShareOneBudget(t *testing.T) {
	file := openFile(t, testmodel.GGUF(t, "moe", "q8_0"))
	integrated, discrete := devicetest.NewIntegrated(t, plentyOfVRAM), devicetest.New(t, 0)
	defer integrated.Close()
	defer discrete.Close()
	property.Check(t, func(t *rapid.T) {
		config := rapid.SampledFrom(gpuConfigs()).Draw(t, "config")
		config.GPU.VRAMRatio = rapid.SampledFrom([]float64{0, 0.01, 0.37, 1}).Draw(t, "ratio")
		config.Experts.CacheShare = rapid.SampledFrom([]float64{0, 0.5}).Draw(t, "cache")
		config.Threads, config.MemoryBytes = 1, 1
		m, s, err := describe(file, onCard(integrated, config))
		if err != nil {
			t.Fatal(err)
		}
		_, err = planner.Plan(m, s, integrated)
		tooLittle, ok := errors.AsType[*planner.TooLittleMemoryError](err)
		if !ok {
			t.Fatalf("one byte gives %v", err)
		}
		s.MemoryBytes = tooLittle.LeastBytes + rapid.Int64Range(0, 8<<20).Draw(t, "spare")
		b, err := planner.Plan(m, s, integrated)
		if err != nil {
			t.Fatalf("it asked for %d bytes, and with %d: %v", tooLittle.LeastBytes, s.MemoryBytes, err)
		}

		discrete.SetSize(b.GPU.FreeBytes)
		s.PrefillChunk, s.MaxBatch, s.IsShare = b.PrefillRows, b.DecodeRows, true
		s.MemoryBytes -= b.GPU.FreeBytes + planner.PlanProcess(b.RequestBytes, 0, m.Vocab).TotalBytes
		want, err := planner.Plan(m, s, discrete)
		if err != nil || b.CacheBytes != want.CacheBytes || b.SharedBytes != want.SharedBytes || b.GPU.CacheBytes != want.GPU.CacheBytes {
			t.Fatalf("the budget is\n%+v, and its two parts allow\n%+v (%v)", b, want, err)
		}
	})
}

func TestAnIntegratedGPUsMemoryGoesToTheTierThatComputes(t *testing.T) {
	shapes := testmodel.Small(gguf.Q8_0)
	shapes.Experts = 64
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := shapes.Write(t.Context(), path, progress.Reporter{}); err != nil {
		t.Fatal(err)
	}
	file := openFile(t, path)
	for _, backend := range []string{moe.Offload, moe.Hybrid, moe.CPU} {
		config := Config{Threads: 1, Context: 256, GPU: planner.GPUOptions{Backend: backend}}
		all, leastBytes, err := Plan(file, onCard(devicetest.NewIntegrated(t, plentyOfVRAM), config))
		if err != nil {
			t.Fatal(err)
		}
		config.MemoryBytes, config.PrefillChunk, config.MaxBatch = leastBytes+all.ExpertBytes/2, 32, 8
		b, _, err := Plan(file, onCard(devicetest.NewIntegrated(t, plentyOfVRAM), config))
		main, other := b.GPU.CacheBytes, b.CacheBytes
		if backend == moe.CPU {
			main, other = other, main
		}
		if err != nil || main < b.ExpertBytes/3 || main+other > b.ExpertBytes*2/3 || other > main/4 {
			t.Errorf("%s, with room for half of %d bytes of experts, has %d in VRAM and %d in RAM (%v)",
				backend, b.ExpertBytes, b.GPU.CacheBytes, b.CacheBytes, err)
		}
	}
}

func TestAnIntegratedGPUKeepsItsVRAMInAResize(t *testing.T) {
	const memoryBytes = 128 << 20
	path, tokens := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 20)
	config := Config{Threads: 1, MemoryBytes: memoryBytes, GPU: planner.GPUOptions{Backend: moe.Offload}}
	e := open(t, path, onCard(devicetest.NewIntegrated(t, memoryBytes), config))
	before := e.Info().Budget.GPU.TotalBytes

	err := e.Resize(planner.Sizes{MemoryBytes: memoryBytes - before/2})
	if _, ok := errors.AsType[*planner.TooLittleMemoryError](err); !ok {
		t.Errorf("a resize that takes half of the VRAM gives %v", err)
	}
	if err := e.Resize(planner.Sizes{MemoryBytes: 2 * memoryBytes}); err != nil || e.Info().Budget.GPU.TotalBytes != before {
		t.Errorf("the VRAM went from %d to %d bytes (%v)", before, e.Info().Budget.GPU.TotalBytes, err)
	}
	if !slices.Equal(generateAlone(t, e, tokens, 3), generateAlone(t, open(t, path, Config{}), tokens, 3)) {
		t.Error("the logits differ from the CPU's")
	}

	snapshot := e.Snapshot()
	snapshot.VRAMBytes = 1 << 40
	if host, err := planner.MeasureHost(snapshot); err != nil || host.HeldBytes < snapshot.VRAMBytes {
		t.Errorf("the process holds %d bytes, which leaves out its VRAM (%v)", host.HeldBytes, err)
	}
}
