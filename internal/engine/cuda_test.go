//go:build cuda

package engine

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// cudaTolerance bounds the root mean square of the logits' difference from the CPU's, as a share of their own.
const cudaTolerance = 1e-3

func onCUDA(config Config) Config {
	config.GPU.Open = func() (device.Card, error) { return cuda.Open("", experts.Readers()) }
	config.PrefillChunk = cmp.Or(config.PrefillChunk, 64) // The stand-in fills all that it allocates.
	return config
}

// followTokens prefills all but the last few tokens, decodes those, and returns the logits after each step.
func followTokens(t *testing.T, s *Sequence, tokens []int32, decoded int) (all []float32) {
	t.Helper()
	rest := tokens[len(tokens)-decoded:]
	_, err := s.Extend(t.Context(), tokens[:len(tokens)-decoded], func(logits []float32) (next int32, more bool) {
		all, more = append(all, logits...), len(rest) > 0
		if more {
			next, rest = rest[0], rest[1:]
		}
		return next, more
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func followAlone(t *testing.T, e *Engine, tokens []int32, decoded int) []float32 {
	t.Helper()
	s := e.NewSequence()
	defer s.Release()
	return followTokens(t, s, tokens, decoded)
}

func wantClose(t *testing.T, got, want []float32) {
	t.Helper()
	var errors, squares float64
	for i, expected := range want {
		errors += math.Pow(float64(got[i]-expected), 2)
		squares += math.Pow(float64(expected), 2)
	}
	if share := math.Sqrt(errors / squares); !(share < cudaTolerance) {
		t.Errorf("the logits differ from the CPU's by %.2g", share)
	}
}

func TestCUDAMatchesTheCPUInEveryFamily(t *testing.T) {
	cudatest.CheckLeaks(t)
	paths := map[string]string{"moe": testmodel.GGUF(t, "moe", "q8_0"), "dense": testmodel.GGUF(t, "dense", "bf16")}
	for _, family := range testmodel.Families() {
		paths[family] = familyPath(t, family)
	}
	tokens := randomTokens(1, 12)
	for name, path := range paths {
		reference := open(t, path, Config{})
		want := followAlone(t, reference, tokens, 3)
		configs := []Config{{}}
		if tiny := (experts.Options{CacheShare: 0.01}); reference.Experts() != nil {
			configs = []Config{
				{GPU: planner.GPUOptions{Backend: moe.Offload, Slots: 1}, Experts: tiny},
				{GPU: planner.GPUOptions{Backend: moe.CPU}, Experts: tiny},
				{GPU: planner.GPUOptions{Backend: moe.Hybrid, Slots: 1}, Experts: tiny},
			}
		}
		for _, config := range configs {
			t.Run(name+"/"+config.GPU.Backend, func(t *testing.T) {
				wantClose(t, followAlone(t, open(t, path, onCUDA(config)), tokens, 3), want)
			})
		}
	}
}

// Attention on the GPU adds in another order than the CPU's beyond 512 positions.
func TestCUDAPredictionHead(t *testing.T) {
	cudatest.CheckLeaks(t)
	path, config := testmodel.Counting(t, "qwen3_5_moe_head", testmodel.ReadsHidden), onCUDA(Config{})
	e := withCheapHead(open(t, path, config))
	config.IsSpeculationOff = true
	wantCounted(t, e, open(t, path, config), 1)
}

func TestCUDAMatchesTheCPUInALongContext(t *testing.T) {
	path, tokens := testmodel.GGUF(t, "dense", "bf16"), randomTokens(1, 560)
	wantClose(t, followAlone(t, open(t, path, onCUDA(Config{})), tokens, 2), followAlone(t, open(t, path, Config{}), tokens, 2))
}

func TestCUDAKeepsItsBitsHoweverStreamsInterleave(t *testing.T) {
	cudatest.CheckLeaks(t)
	path, prompts := testmodel.GGUF(t, "moe", "q8_0"), [][]int32{randomTokens(1, 1), randomTokens(2, 20)}
	reference := open(t, path, onCUDA(Config{PrefillChunk: 1, Prefix: noPrefixes()}))
	want := [][]float32{generateAlone(t, reference, prompts[0], 4), generateAlone(t, reference, prompts[1], 4)}
	cudatest.EachOrder(t, func(t *testing.T) {
		for _, config := range gpuConfigs() {
			t.Run(label(config), func(t *testing.T) {
				if got := generateTogether(t, open(t, path, onCUDA(config)), prompts, 4); !slices.EqualFunc(got, want,
					slices.Equal) {
					t.Error("the logits differ")
				}
			})
		}
	})
}

// The longer prompt has more blocks than an indexer chooses, and the chunks end inside blocks.
func TestCUDAKeepsItsBitsInABatchWithSparseAttentionOrConvolutions(t *testing.T) {
	prompts := [][]int32{randomTokens(1, 3), randomTokens(2, 30)}
	for _, family := range []string{"qwen4exp", "inkling2", "deepseek4", "glm5-next"} {
		t.Run(family, func(t *testing.T) {
			path := familyPath(t, family)
			alone := open(t, path, onCUDA(Config{Prefix: noPrefixes()}))
			want := [][]float32{generateAlone(t, alone, prompts[0], 2), generateAlone(t, alone, prompts[1], 2)}
			if got := generateTogether(t, open(t, path, onCUDA(Config{PrefillChunk: 7})), prompts, 2); !slices.EqualFunc(got, want, slices.Equal) {
				t.Error("the logits differ")
			}
		})
	}
}

func TestCUDAPartsOfARing(t *testing.T) {
	path, prompt := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 10)
	want := generateAlone(t, open(t, path, onCUDA(Config{})), prompt, 3)
	r := openRing(t, path,
		withLayers(t, onCUDA(Config{GPU: planner.GPUOptions{Backend: moe.Hybrid, Slots: 3}}), "0"),
		withLayers(t, onCUDA(Config{GPU: planner.GPUOptions{Backend: moe.Offload, SlotShare: 0.8}}), "1-2"))
	if !slices.Equal(generateAlone(t, r.engines[0], prompt, 3), want) {
		t.Error("the logits differ from those of the whole model")
	}
	r.wantMirrored(t)
}

func TestCUDAAndTheCPUTakeEachOthersKV(t *testing.T) {
	for _, path := range []string{testmodel.GGUF(t, "moe", "q8_0"), familyPath(t, "qwen3_5_moe")} {
		const prefilled = 70
		tokens, onCPU, onGPU := randomTokens(1, prefilled+3), open(t, path, Config{}), open(t, path, onCUDA(Config{}))
		want := followAlone(t, open(t, path, Config{}), tokens, 2)
		for _, pair := range [][2]*Engine{{onGPU, onCPU}, {onCPU, onGPU}} {
			sender, receiver := pair[0].NewSequence(), pair[1].NewSequence()
			followTokens(t, sender, tokens[:prefilled], 0)
			var handoff bytes.Buffer
			if err := errors.Join(sender.Export(t.Context(), &handoff, prefilled),
				receiver.Import(t.Context(), &handoff)); err != nil {
				t.Fatal(err)
			}
			if receiver.table.Computed() != prefilled || receiver.table.IsSharing() {
				t.Errorf("imported %d positions; shares them: %t", receiver.table.Computed(), receiver.table.IsSharing())
			}
			wantClose(t, followTokens(t, receiver, tokens[prefilled:], 2), want)
			sender.Release()
			receiver.Release()
		}
	}
}

func TestCUDAKVBorrowsFromTheSlots(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{Order: cudatest.CopiesFirst})
	path, tokens := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 70)
	want := followAlone(t, open(t, path, Config{}), tokens, 10)
	config := onCUDA(Config{Context: 128, MaxBatch: 1, Prefix: noPrefixes(),
		GPU: planner.GPUOptions{Backend: moe.Offload, VRAMRatio: 1e-6}})
	_, err := Open(t.Context(), openFile(t, path), config)
	little, ok := errors.AsType[*planner.TooLittleVRAMError](err)
	if !ok {
		t.Fatalf("a millionth of the VRAM gives %v", err)
	}
	// The second page takes the last slots above the floor, when decode has filled them.
	needed := little.WeightBytes + little.ScratchBytes + little.KVBytes + little.ExpertBytes
	config.GPU.VRAMRatio = float64(needed+1) / float64(little.GPU.FreeBytes)
	e := open(t, path, config)
	before, s := e.Snapshot().ExpertCache.VRAM.CapacityBytes, e.NewSequence()
	defer s.Release()
	wantClose(t, followTokens(t, s, tokens, 10), want)
	if after := e.Snapshot().ExpertCache.VRAM.CapacityBytes; after != little.ExpertBytes || after >= before {
		t.Errorf("the slots went from %d to %d bytes, and their floor is %d", before, after, little.ExpertBytes)
	}
}

// The driver offers four times the budget.
func TestCUDAOnAnIntegratedGPUKeepsToTheMemoryBudget(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{IsIntegrated: true, VRAMBytes: 4 << 30})
	path, tokens := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 20)
	e := open(t, path, onCUDA(Config{MemoryBytes: 1 << 30, GPU: planner.GPUOptions{Backend: moe.Offload}}))
	wantClose(t, followAlone(t, e, tokens, 3), followAlone(t, open(t, path, Config{}), tokens, 3))
	const driverBytes = 256 << 20
	b, held := e.Info().Budget, e.Snapshot().VRAMBytes
	if !b.GPU.IsIntegrated || held > b.GPU.TotalBytes || b.GPU.TotalBytes+b.CacheBytes+b.HeapBytes+driverBytes > 1<<30 {
		t.Errorf("it holds %d bytes of VRAM, with the budget %+v", held, b)
	}
}

// Each allocation fails in turn, from the first to the one that no longer happens.
func TestCUDAOutOfMemoryIsNamedAndFreesAll(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	config := onCUDA(Config{GPU: planner.GPUOptions{Backend: moe.Hybrid, Slots: 3}})
	for nth, sound := 1, 0; sound < 3; nth++ { // A pin may fail without harm, and two never follow each other.
		cudatest.Set(t, cudatest.Settings{FailAlloc: nth})
		t.Run("", func(t *testing.T) {
			cudatest.CheckLeaks(t)
			e, err := Open(t.Context(), openFile(t, path), config)
			if err == nil {
				s := e.NewSequence()
				_, err = s.Extend(t.Context(), []int32{1}, func([]float32) (int32, bool) { return 0, false })
				s.Release()
				err = errors.Join(err, e.Close())
			}
			sound++
			if err != nil {
				sound = 0
			}
			if err != nil && !errors.Is(err, driver.ErrOutOfMemory) || err == nil && nth == 2 {
				t.Errorf("allocation %d gives %v", nth, err)
			}
		})
	}
}

func TestCUDAFailedLaunchEndsJobsAndFreesAll(t *testing.T) {
	const whileLoading = 3 // The fault may show in Open, or only in the first job.
	path := testmodel.GGUF(t, "moe", "q8_0")
	for _, backend := range []string{moe.Offload, moe.CPU, moe.Hybrid} {
		for _, nth := range []int{whileLoading, 12, 20, 60} {
			t.Run(backend, func(t *testing.T) {
				cudatest.Set(t, cudatest.Settings{FailLaunch: nth})
				cudatest.CheckLeaks(t)
				e, err := Open(t.Context(), openFile(t, path),
					onCUDA(Config{GPU: planner.GPUOptions{Backend: backend}, Experts: experts.Options{CacheShare: 0.01}}))
				if err != nil {
					if nth != whileLoading || !strings.Contains(err.Error(), "launch") {
						t.Error(err)
					}
					return
				}
				for range 2 {
					s := e.NewSequence()
					_, err = s.Extend(t.Context(), randomTokens(1, 5),
						func(logits []float32) (int32, bool) { return best(logits), true })
					s.Release()
					if err == nil || !strings.Contains(err.Error(), "launch") {
						t.Errorf("launch %d gives %v", nth, err)
					}
				}
				if e.Err() == nil {
					t.Error("the engine says that it is sound")
				}
				if err := e.Close(); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func TestCUDASpansMatchTransformers(t *testing.T) {
	cudatest.CheckLeaks(t)
	for _, family := range []string{"qwen3_5_moe", "gemma4_moe"} {
		e := open(t, familyPath(t, family), onCUDA(Config{PrefillChunk: 192}))
		if got := spanError(t, e, family, newPictured(t)); !(got < 0.01) {
			t.Errorf("%s: the error is %.4f", family, got)
		}
	}
}
