package engine

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

const plentyOfRAM = 1 << 30

func sized(memoryBytes int64, cacheShare float64) planner.Sizes {
	return planner.Sizes{MemoryBytes: memoryBytes, Source: "--memory", CacheShare: cacheShare}
}

// leastFor returns the least memory that a running engine takes with such a cache.
func leastFor(t testing.TB, e *Engine, cacheShare float64) int64 {
	t.Helper()
	_, err := e.Replan(sized(1, cacheShare))
	little, ok := errors.AsType[*planner.TooLittleMemoryError](err)
	if !ok {
		t.Fatalf("one byte of memory gives %v", err)
	}
	return little.LeastBytes
}

// randomSizes are valid for an idle engine. Most leave so little that KV is short and the batches shrink.
func randomSizes(t testing.TB, rng *rand.Rand, e *Engine) planner.Sizes {
	share := []float64{0, 0.01, 0.5, 1}[rng.IntN(4)]
	more := []int64{0, 0, e.pager.Bytes(rng.IntN(6)), rng.Int64N(8 << 20), plentyOfRAM}[rng.IntN(5)]
	return sized(leastFor(t, e, share)+more, share)
}

func isInUse(err error) bool { return errors.As(err, new(*InUseError)) }

// resize runs rounds until the resize has ended.
func (r *rig) resize(sizes planner.Sizes) error {
	ended := make(chan error, 1)
	go func() { ended <- r.Resize(sizes) }()
	isWaiting := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.Engine.resize != nil
	}
	for !isWaiting() && len(ended) == 0 {
		runtime.Gosched()
	}
	for isWaiting() {
		r.round()
	}
	return <-ended
}

func TestAResizePlansAsAStartDoes(t *testing.T) {
	for _, family := range []string{"qwen3_moe", "llama3", "qwen3_5_moe", "gemma4_moe"} {
		path, rng := familyPath(t, family), rand.New(rand.NewPCG(1, 2))
		config := Config{Threads: 1, MemoryBytes: plentyOfRAM, Experts: experts.Options{CacheShare: 0.1}, IsSpeculationOff: true}
		e, file := open(t, path, config), openFile(t, path)
		for range 12 {
			sizes := randomSizes(t, rng, e)
			config.MemoryBytes, config.Experts.CacheShare = sizes.MemoryBytes, sizes.CacheShare
			planned, leastBytes, planErr := Plan(file, config)
			probed, probeErr := e.Replan(sizes)
			start, _, err := Preview(file, config)
			if err = errors.Join(planErr, probeErr, err, e.Resize(sizes)); err != nil {
				t.Fatal(err)
			}
			want := start.Budget
			if planned != probed || probed.Headroom.JobBytes != 0 || want.Headroom.JobBytes == 0 {
				t.Errorf("%s: only a budget that is used needs its headroom, and got\n%+v\n%+v\n%+v", family, planned, probed, want)
			}
			if family != "llama3" && e.Snapshot().ExpertCache.CapacityBytes > want.CacheBytes {
				t.Errorf("%s: the cache has %d bytes, above %d", family, e.Snapshot().ExpertCache.CapacityBytes, want.CacheBytes)
			}
			if got := e.Info().Budget; got != want || e.Snapshot().KVLimitBytes != want.KVLimitBytes || e.Context() != want.Context {
				t.Errorf("%s: a resize gives\n%+v, and a start\n%+v", family, got, want)
			}
			err = e.Resize(sized(leastBytes-1, sizes.CacheShare))
			if little, ok := errors.AsType[*planner.TooLittleMemoryError](err); !ok || little.LeastBytes != leastBytes || e.Sizes() != sizes {
				t.Errorf("%s: a byte below the least of a start, %d, gives %v and leaves %+v", family, leastBytes, err, e.Sizes())
			}
		}
	}
}

func TestThePredictionHeadTakesFromACacheThatOnlyAStartHasRoomFor(t *testing.T) {
	path := testmodel.Counting(t, "qwen3_5_moe_head", testmodel.ReadsHidden)
	config := Config{Threads: 1, MemoryBytes: plentyOfRAM, Experts: experts.Options{CacheShare: 1}}
	e, prompt := open(t, path, config), randomTokens(1, 20)
	want := generateAlone(t, e, prompt, 8)
	_, leastBytes, _ := Plan(openFile(t, path), config)
	if _, err := e.Replan(sized(leastBytes, 0)); err == nil || !strings.Contains(err.Error(), "prediction head") {
		t.Errorf("a budget without room for the head gives %v", err)
	}
	err := e.Resize(sized(leastFor(t, e, 0), 1))
	if b := e.Info().Budget; err != nil || b.CacheBytes >= b.ExpertBytes || !slices.Equal(generateAlone(t, e, prompt, 8), want) {
		t.Errorf("got %+v (%v), or other logits", b, err)
	}
}

func TestRandomResizesUnderLoadChangeNoBitAndKeepTheBudget(t *testing.T) {
	eachKindOfModel(t, func(t *testing.T, path string, cold *Engine) {
		preemptions, chunks := int64(0), map[int]bool{}
		for seed := range uint64(3) {
			rng := rand.New(rand.NewPCG(seed, 3))
			config := Config{MemoryBytes: plentyOfRAM, Context: 4 * kv.PagePositions, Prefix: PrefixOptions{IsOff: seed == 1}}
			config.Experts.CacheShare = []float64{1, 0.01, 0.5}[seed]
			r := newRig(t, path, config)
			var jobs []*rigJob
			for range 6 {
				for range 2 {
					owner := rank.Owner{Queued: rng.IntN(3) == 0, Priority: rng.IntN(2)}
					jobs = append(jobs, r.start(owner, randomTokens(rng.Uint64N(8), []int{1, 60, 64, 125, 190}[rng.IntN(5)]), 1+rng.IntN(30)))
				}
				for range rng.IntN(12) {
					r.round()
				}
				preemptions -= r.preemptions
				sizes, before := randomSizes(t, rng, r.Engine), r.Info().Budget
				if err := r.resize(sizes); err != nil && (!isInUse(err) || r.Info().Budget != before) {
					t.Fatalf("with seed %d, %+v gives %v", seed, sizes, err)
				}
				b, s := r.Info().Budget, r.Snapshot()
				if held := s.KVBytes + s.KVIdleBytes; held > b.KVLimitBytes || held+s.ExpertCache.CapacityBytes > b.SharedBytes {
					t.Errorf("with seed %d, KV has %d bytes and the cache %d, in %+v", seed, held, s.ExpertCache.CapacityBytes, b)
				}
				preemptions, chunks[b.PrefillRows] = preemptions+r.preemptions, true
			}
			r.finish()
			wantBits(t, cold, jobs...)
		}
		if preemptions == 0 || len(chunks) < 2 {
			t.Errorf("resizes preempted %d times, and gave the chunk sizes %v", preemptions, chunks)
		}
	})
}

// whileResizing resizes the engines at random until load returns, and demands that one resize at least succeeds.
func whileResizing(t *testing.T, engines []*Engine, load func()) {
	ended := make(chan struct{})
	var resizing sync.WaitGroup
	for i, e := range engines {
		resizing.Go(func() {
			for rng, done := rand.New(rand.NewPCG(uint64(i), 4)), 0; ; {
				progress := engines[0].Progress()
				if err := e.Resize(randomSizes(t, rng, e)); err == nil {
					done++
				} else if !isInUse(err) {
					t.Error(err)
					return
				}
				for engines[0].Progress() < progress+8 {
					select {
					case <-ended:
						if done > 0 {
							return
						}
						progress -= 8
					case <-time.After(200 * time.Microsecond):
					}
				}
			}
		})
	}
	load()
	close(ended)
	resizing.Wait()
}

func TestEveryPartOfARingIsResizedWithoutBreakingIt(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	cold, config := open(t, path, Config{Threads: 1, Prefix: noPrefixes()}), Config{Threads: 1, MemoryBytes: plentyOfRAM}
	r := openRing(t, path, withLayers(t, config, "1/3"), withLayers(t, config, "2/3"), withLayers(t, config, "3/3"))
	whileResizing(t, r.engines, func() { runCrowd(t, r.engines[0], cold) })
	r.wantMirrored(t)
}

func TestAFollowerLearnsWhatTheLeadersJobsNeed(t *testing.T) {
	r := twoParts(t, Config{Threads: 1, MemoryBytes: plentyOfRAM})
	leader, follower := r.engines[0], r.engines[1]
	least, context := sized(leastFor(t, follower, 0), 0), leader.Context()
	s := leader.NewSequenceFor(rank.Owner{AskedTokens: 300})
	generate(t, s, randomTokens(1, 100), 1)
	err := follower.Resize(least)
	if inUse, ok := errors.AsType[*InUseError](err); !ok || inUse.Needs.Context != 400 || leader.Context() != context {
		t.Errorf("got %v, and a context of %d", err, leader.Context())
	}
	s.Release()
	if err := follower.Resize(least); err != nil || leader.Context() != 256 || leader.Snapshot().KVLimitBytes != leader.pager.Bytes(4) {
		t.Errorf("got %v, and a context of %d", err, leader.Context())
	}
	if err := follower.Resize(sized(plentyOfRAM, 0)); err != nil || leader.Context() != context {
		t.Errorf("got %v, and a context of %d", err, leader.Context())
	}
}

func TestTheRAMTierIsResizedBesideAGPU(t *testing.T) {
	path, prompts := testmodel.GGUF(t, "moe", "q8_0"), [][]int32{randomTokens(1, 1), randomTokens(2, 70), randomTokens(3, 20)}
	want := generateTogether(t, open(t, path, Config{}), prompts, 12)
	for _, config := range gpuConfigs() {
		card := devicetest.New(t, plentyOfVRAM)
		e := open(t, path, onCard(card, config))
		first := e.Info().Budget
		whileResizing(t, []*Engine{e}, func() {
			if !slices.EqualFunc(generateTogether(t, e, prompts, 12), want, slices.Equal) {
				t.Errorf("%s: the logits differ from the CPU's", label(config))
			}
		})
		err := e.Resize(sized(plentyOfRAM, 1))
		b, cache := e.Info().Budget, e.Snapshot().ExpertCache
		if err != nil || cache.CapacityBytes != b.ExpertBytes || b.GPU.CacheBytes != first.GPU.CacheBytes || b.KVLimitBytes != first.KVLimitBytes {
			t.Errorf("%s: the cache has %d bytes in %+v (%v)", label(config), cache.CapacityBytes, b, err)
		}
		if pinned := card.PinnedBytes(); b.GPU.CacheBytes > 0 && pinned != b.ExpertBytes {
			t.Errorf("%s: %d of %d bytes are pinned", label(config), pinned, b.ExpertBytes)
		}
	}
}

func TestALeaseKeepsItsKVThroughAResize(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	e := open(t, path, Config{Threads: 1, MemoryBytes: plentyOfRAM})
	var leases []*Sequence
	for seed := range uint64(3) {
		leases = append(leases, e.NewSequenceFor(rank.Owner{IsLease: true}))
		generate(t, leases[seed], randomTokens(seed, 100), 1)
	}
	before, sizes := e.Info().Budget, sized(leastFor(t, e, 0), 0)
	err := e.Resize(sizes)
	if inUse, ok := errors.AsType[*InUseError](err); !ok || inUse.Needs.Leases != 3 || e.Info().Budget != before {
		t.Fatalf("got %v", err)
	}
	sizes.MemoryBytes += e.pager.Bytes(4) // which makes 8: their 6, and a quarter for other jobs
	if err := e.Resize(sizes); err != nil || e.Snapshot().KVBytes != e.pager.Bytes(6) {
		t.Errorf("got %v, and %+v", err, e.Snapshot())
	}
	for _, s := range leases {
		s.Release()
	}
}
