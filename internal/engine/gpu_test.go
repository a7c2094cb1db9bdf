package engine

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
)

// These tests run without CUDA, on a card that computes with the CPU. cuda_test.go has those through the driver.

const plentyOfVRAM = 1 << 30

func onCard(card *devicetest.Card, config Config) Config {
	config.GPU.Open = card.Open
	return config
}

// gpuConfigs covers the back ends, with caches down to fewer slots than a token has experts. They lack a card.
func gpuConfigs() []Config {
	tiny := experts.Options{CacheShare: 0.01}
	return []Config{
		{GPU: planner.GPUOptions{Backend: moe.Offload}},
		{GPU: planner.GPUOptions{Backend: moe.Offload, Slots: 1}, Experts: tiny, PrefillChunk: 17, MaxBatch: 2},
		{GPU: planner.GPUOptions{Backend: moe.Offload, SlotShare: 0.7},
			Experts: experts.Options{CacheShare: 0.3, Policy: policy.LRU, Prefetch: experts.PrefetchAll}},
		{GPU: planner.GPUOptions{Backend: moe.CPU}, Experts: tiny, Threads: 2},
		{GPU: planner.GPUOptions{Backend: moe.Hybrid, Slots: 1}, Experts: tiny},
		{GPU: planner.GPUOptions{Backend: moe.Hybrid, SlotShare: 0.4, MaxFetch: new(1)},
			Experts: experts.Options{CacheShare: 0.7, Policy: policy.Adaptive}},
	}
}

func label(c Config) string {
	return fmt.Sprintf("%s slots=%d share=%g ram=%g", c.GPU.Backend, c.GPU.Slots, c.GPU.SlotShare, c.Experts.CacheShare)
}

// generateTogether returns each prompt's logits.
func generateTogether(t *testing.T, e *Engine, prompts [][]int32, steps int) [][]float32 {
	logits := make([][]float32, len(prompts))
	var group sync.WaitGroup
	for i, prompt := range prompts {
		group.Go(func() { logits[i] = generateAlone(t, e, prompt, steps) })
	}
	group.Wait()
	return logits
}

func familyPath(t *testing.T, name string) string {
	path, _, _ := testmodel.Family(t, name)
	return path
}

func TestBackEndsChangeNoBit(t *testing.T) {
	prompts := [][]int32{randomTokens(1, 1), randomTokens(2, 70), randomTokens(3, 20)}
	for name, path := range map[string]string{
		"moe": testmodel.GGUF(t, "moe", "q8_0"), "biases": familyPath(t, "gpt_oss"),
		"shared expert": familyPath(t, "qwen3_5_moe"), "two branches": familyPath(t, "gemma4_moe"),
		"no gate, on a latent": familyPath(t, "nemotron_h_moe_latent"), "hashed": familyPath(t, "deepseek4"),
	} {
		want := generateTogether(t, open(t, path, Config{}), prompts, 6)
		for _, config := range gpuConfigs() {
			t.Run(name+"/"+label(config), func(t *testing.T) {
				e := open(t, path, onCard(devicetest.New(t, plentyOfVRAM), config))
				if !slices.EqualFunc(generateTogether(t, e, prompts, 6), want, slices.Equal) {
					t.Error("the logits differ from the CPU's")
				}
				if info := e.Info(); info.Numerics != "cuda" || len(info.Lossy) > 0 {
					t.Errorf("the arithmetic is %q, and lossy %q", info.Numerics, info.Lossy)
				}
			})
		}
	}
}

// Each of Nemotron's layers has only a state, only experts or only pages.
func TestPartsOfHalfALayerChangeNoBit(t *testing.T) {
	path, prompts := familyPath(t, "nemotron_h_moe"), [][]int32{randomTokens(1, 1), randomTokens(2, 70)}
	whole := open(t, path, Config{Threads: 1})
	want := generateTogether(t, whole, prompts, 4)
	for _, backend := range []string{"", moe.Offload, moe.Hybrid} {
		var parts []Config
		for layer := range whole.Info().Layers {
			config := withLayers(t, Config{Threads: 1, PrefillChunk: 40}, fmt.Sprint(layer))
			if backend != "" {
				config.GPU.Backend = backend
				config = onCard(devicetest.New(t, plentyOfVRAM), config)
			}
			parts = append(parts, config)
		}
		r := openRing(t, path, parts...)
		for _, run := range []string{"first", "cached"} {
			if !slices.EqualFunc(generateTogether(t, r.engines[0], prompts, 4), want, slices.Equal) {
				t.Errorf("with the back end %q, the logits of the %s run differ from the whole model's", backend, run)
			}
		}
	}
}

func TestEachBackEndCountsWhereItComputed(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	const steps, lookups = 9, 8 * 3 * 3 // decode steps × layers × experts of a token
	for _, c := range []struct {
		options planner.GPUOptions
		holds   func(metrics.GPUExperts) bool
	}{
		{planner.GPUOptions{Backend: moe.Offload, Slots: 4}, func(u metrics.GPUExperts) bool {
			return u.MissesCopied > 0 && u.MissesOnCPU == 0 && u.CPUMS == 0 && u.BytesCopied > 0
		}},
		{planner.GPUOptions{Backend: moe.CPU}, func(u metrics.GPUExperts) bool {
			return u.MissesOnCPU == lookups && u.BytesCopied == 0
		}},
		{planner.GPUOptions{Backend: moe.Hybrid, Slots: 4, MaxFetch: new(0)}, func(u metrics.GPUExperts) bool {
			return u.MissesCopied == 0 && u.MissesOnCPU > 0
		}},
	} {
		card := devicetest.New(t, plentyOfVRAM)
		e := open(t, path, onCard(card, Config{GPU: c.options}))
		s, left := e.NewSequence(), steps
		usage, err := s.Extend(t.Context(), randomTokens(1, 10), func(logits []float32) (int32, bool) {
			left--
			return best(logits), left > 0
		})
		s.Release()
		if err != nil {
			t.Fatal(err)
		}
		u := *usage.Experts.GPU
		if !c.holds(u) || u.Backend != c.options.Backend || u.VRAMHits+u.VRAMMisses != lookups ||
			u.MissesCopied+u.MissesOnCPU != u.VRAMMisses || u.CopyWaitMS > usage.ExpertWait.Seconds()*1e3+1e-6 {
			t.Errorf("%s counts %+v, and waited %v", c.options.Backend, u, usage.ExpertWait)
		}
		snapshot := e.Snapshot()
		vram := snapshot.ExpertCache.VRAM
		if vram.Backend != c.options.Backend || vram.CapacityBytes != card.HeldBytes() ||
			snapshot.VRAMBytes != card.HeldBytes() ||
			(vram.LinkBytesPerSecond > 0 && vram.CPUBytesPerSecond > 0) != (vram.Backend == moe.Hybrid) {
			t.Errorf("%s reports %+v", c.options.Backend, vram)
		}
	}
}

func TestTheCPUSharesOnlyAShortPrompt(t *testing.T) {
	for tokens, isShort := range map[int]bool{5: true, 60: false} {
		options := planner.GPUOptions{Backend: moe.Hybrid, Slots: 4, MaxFetch: new(0)}
		e := open(t, testmodel.GGUF(t, "moe", "q8_0"), onCard(devicetest.New(t, plentyOfVRAM), Config{GPU: options}))
		s := e.NewSequence()
		usage, err := s.Extend(t.Context(), randomTokens(1, tokens), func(logits []float32) (int32, bool) { return best(logits), false })
		s.Release()
		if err != nil {
			t.Fatal(err)
		}
		if u := usage.Experts.GPU; isShort != (u.BytesCopied == 0) || isShort && u.CPUMS == 0 {
			t.Errorf("a prompt of %d tokens counts %+v", tokens, u)
		}
	}
}

func TestAutoSaysWhatItChose(t *testing.T) {
	var log bytes.Buffer
	config := onCard(devicetest.New(t, plentyOfVRAM), Config{Log: slog.New(slog.NewTextHandler(&log, nil))})
	e := open(t, testmodel.GGUF(t, "moe", "q8_0"), config)
	if b := e.Info().Budget; b.GPU.Backend != moe.Offload || b.GPU.CacheBytes != b.ExpertBytes || b.CacheBytes > b.ExpertBytes/4 {
		t.Errorf("with room for all experts in VRAM, the budget is %+v", b)
	}
	if want := `moe_backend=offload because="VRAM holds every expert" link=`; !strings.Contains(log.String(), want) {
		t.Errorf("the log lacks %s: %s", want, &log)
	}
}

// leastVRAM returns what a refusal asks for.
func leastVRAM(t *testing.T, path string, config Config) int64 {
	t.Helper()
	_, err := Open(t.Context(), openFile(t, path), onCard(devicetest.New(t, 1000), config))
	e, ok := errors.AsType[*planner.TooLittleVRAMError](err)
	if !ok || !strings.Contains(err.Error(), "1000 B that are free") {
		t.Fatalf("1000 bytes of VRAM give %v", err)
	}
	return e.WeightBytes + e.ScratchBytes + e.KVBytes + e.ExpertBytes
}

func TestKVBorrowsFromTheSlotsInVRAM(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	want := generateAlone(t, open(t, path, Config{}), randomTokens(1, 500), 3)
	config := Config{Context: 512, Prefix: noPrefixes(), GPU: planner.GPUOptions{Backend: moe.Offload, VRAMRatio: 1}}
	card := devicetest.New(t, leastVRAM(t, path, config))
	e := open(t, path, onCard(card, config))
	before := e.Snapshot()

	s := e.NewSequence()
	if !slices.Equal(generate(t, s, randomTokens(1, 500), 3), want) {
		t.Error("the logits differ from the CPU's")
	}
	full := e.Snapshot()
	if full.VRAMBytes >= before.VRAMBytes || full.VRAMBytes+full.KVBytes > e.Info().Budget.SharedBytes ||
		full.ExpertCache.CapacityBytes != before.ExpertCache.CapacityBytes {
		t.Errorf("%d bytes of KV take the slots from %d to %d bytes, and the pinned RAM from %d to %d",
			full.KVBytes, before.VRAMBytes, full.VRAMBytes, before.ExpertCache.CapacityBytes, full.ExpertCache.CapacityBytes)
	}
	s.Release()
	generateAlone(t, e, []int32{1}, 1)
	if after := e.Snapshot(); after.VRAMBytes <= full.VRAMBytes {
		t.Errorf("the slots stay at %d bytes", after.VRAMBytes)
	}
}

func TestFailedCopyFailsItsJobAlone(t *testing.T) {
	card, broken := devicetest.New(t, plentyOfVRAM), errors.New("the link is down")
	e := open(t, testmodel.GGUF(t, "moe", "q8_0"),
		onCard(card, Config{Prefix: noPrefixes(), GPU: planner.GPUOptions{Backend: moe.Offload, Slots: 2}}))
	want := generateAlone(t, e, randomTokens(1, 5), 2)
	card.FailCopies(broken)
	s := e.NewSequence()
	_, err := s.Extend(t.Context(), randomTokens(1, 5), func([]float32) (int32, bool) { return 0, false })
	s.Release()
	if !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	card.FailCopies(nil)
	if !slices.Equal(generateAlone(t, e, randomTokens(1, 5), 2), want) {
		t.Error("the next job has other logits")
	}
}

func TestGPUSettingsThatAreRefused(t *testing.T) {
	withExperts, dense := testmodel.GGUF(t, "moe", "q8_0"), testmodel.GGUF(t, "dense", "q8_0")
	for _, c := range []struct {
		path, want string
		config     Config
	}{
		{withExperts, "--hybrid-max-fetch does not apply",
			Config{GPU: planner.GPUOptions{Backend: moe.Offload, MaxFetch: new(1)}}},
		{withExperts, "--vram-experts does not apply", Config{GPU: planner.GPUOptions{Backend: moe.CPU, Slots: 4}}},
		{withExperts, `no back end "fast"`, Config{GPU: planner.GPUOptions{Backend: "fast"}}},
		{withExperts, "needs --memory", Config{MemoryBytes: 1 << 20}},
		{withExperts, "no-such.pack does not exist", Config{Experts: experts.Options{Pack: "no-such.pack"}}},
		{dense, "the model has no experts", Config{GPU: planner.GPUOptions{Backend: moe.Hybrid}}},
	} {
		c.config.GPU.Open = func() (device.Card, error) { return devicetest.New(t, plentyOfVRAM), nil }
		if _, err := Open(t.Context(), openFile(t, c.path), c.config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
