package engine

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openFile(t testing.TB, path string) *gguf.File {
	t.Helper()
	file, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

// open returns an engine that must hold nothing when the test ends.
func open(t testing.TB, path string, config Config) *Engine {
	t.Helper()
	e, err := Open(t.Context(), openFile(t, path), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if s := e.Snapshot(); s.Sequences != 0 || s.KVBytes != 0 {
			t.Errorf("%d sequences and %d bytes of KV are left", s.Sequences, s.KVBytes)
		}
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

// withPages returns config with the least memory that holds so many KV pages.
func withPages(t testing.TB, path string, config Config, pages int) Config {
	t.Helper()
	config.Context, config.MemoryBytes = pages*kernels.PagePositions, 1
	_, err := Open(t.Context(), openFile(t, path), config)
	small, ok := errors.AsType[*planner.TooLittleMemoryError](err)
	if !ok {
		t.Fatalf("one byte of memory gives %v", err)
	}
	config.MemoryBytes = small.LeastBytes
	return config
}

// noPrefixes is for tests that need a repeated prompt to be computed again.
func noPrefixes() PrefixOptions { return PrefixOptions{IsOff: true} }

func randomTokens(seed uint64, n int) []int32 {
	rng := rand.New(rand.NewPCG(seed, 0))
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = rng.Int32N(256)
	}
	return tokens
}

func best(logits []float32) int32 { return int32(slices.Index(logits, slices.Max(logits))) }

// generate extends s greedily, and returns all the logits that it saw.
func generate(t testing.TB, s *Sequence, tokens []int32, steps int) (all []float32) {
	_, err := s.Extend(t.Context(), tokens, func(logits []float32) (int32, bool) {
		all, steps = append(all, logits...), steps-1
		return best(logits), steps > 0
	})
	if err != nil {
		t.Error(err)
	}
	return all
}

func generateAlone(t testing.TB, e *Engine, tokens []int32, steps int) []float32 {
	s := e.NewSequence()
	defer s.Release()
	return generate(t, s, tokens, steps)
}

func TestLogitsMatchTransformers(t *testing.T) {
	// A position's error is the root mean square over its logits, as a share of their own. With bf16 it
	// comes from keeping KV in half precision, and the worst position counts. With q8_0 the median does,
	// since rounding makes a few positions choose another expert.
	for quant, limit := range map[string]struct{ quantile, error float64 }{"bf16": {1, 0.005}, "q8_0": {0.5, 0.06}} {
		for _, name := range []string{"moe", "dense"} {
			t.Run(name+"/"+quant, func(t *testing.T) {
				want := testmodel.Expected(t, name)
				s := open(t, testmodel.GGUF(t, name, quant), Config{PrefillChunk: 50, MaxBatch: 7}).NewSequence()
				defer s.Release()
				var shares []float64
				_, err := s.Score(t.Context(), want.Tokens, 0, func(index int, logits []float32) {
					var errors, squares float64
					for i, expected := range want.Logits[index] {
						errors += math.Pow(float64(logits[i]-expected), 2)
						squares += math.Pow(float64(expected), 2)
					}
					shares = append(shares, math.Sqrt(errors/squares))
				})
				if err != nil || len(shares) != len(want.Tokens) {
					t.Fatalf("scored %d of %d positions: %v", len(shares), len(want.Tokens), err)
				}
				slices.Sort(shares)
				if got := shares[int(limit.quantile*float64(len(shares)-1))]; !(got < limit.error) {
					t.Errorf("the error is %.4f, want under %v", got, limit.error)
				}
			})
		}
	}
}

func TestSettingsAndBatchMatesChangeNoBit(t *testing.T) {
	mixed := testmodel.Small(gguf.Q4_K)
	mixed.DownType = gguf.Q6_K
	paths := map[string]string{
		"moe": testmodel.GGUF(t, "moe", "q8_0"), "dense": testmodel.GGUF(t, "dense", "bf16"),
		"k-quants": filepath.Join(t.TempDir(), "k.gguf"),
	}
	if err := mixed.Write(t.Context(), paths["k-quants"], progress.Reporter{}); err != nil {
		t.Fatal(err)
	}
	prompts := [][]int32{randomTokens(1, 1), randomTokens(2, 60), randomTokens(3, 125), randomTokens(4, 63)}
	const steps = 8
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			reference := open(t, path, Config{Threads: 1, PrefillChunk: 1, Prefix: noPrefixes()})
			var want [][]float32
			for _, prompt := range prompts {
				want = append(want, generateAlone(t, reference, prompt, steps))
			}
			configs := []Config{
				{Threads: 3, PrefillChunk: 17, MaxBatch: 2},
				{Threads: 8, MaxBatch: 1}, // more than there are KV heads
				{Experts: experts.Options{CacheShare: 0.01}},
				withPages(t, path, Config{}, 3),
			}
			for _, isa := range kernels.Supported() {
				if isa != kernels.Plain || name == "moe" && runtime.GOARCH == "amd64" { // elsewhere plain is the reference
					configs = append(configs, Config{ISA: string(isa)})
				}
			}
			for _, config := range configs {
				e := open(t, path, config)
				var group sync.WaitGroup
				for i, prompt := range prompts {
					group.Go(func() {
						if !slices.Equal(generateAlone(t, e, prompt, steps), want[i]) {
							t.Errorf("prompt %d has other logits with %+v", i, config)
						}
					})
				}
				group.Wait()
			}
		})
	}
}

func TestNewestSequenceGivesUpItsPagesAndIsRecomputed(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	e := open(t, path, withPages(t, path, Config{}, 2))
	want := generateAlone(t, e, randomTokens(2, 11), 1)

	older, newer := e.NewSequence(), e.NewSequence()
	defer newer.Release()
	generate(t, newer, randomTokens(2, 10), 1)
	generate(t, older, randomTokens(1, 60), 10)
	older.Release()
	if got := e.Snapshot(); newer.table.Preemptions() != 1 || older.table.Preemptions() != 0 || got.Preemptions != 1 || got.KVBytes != 0 {
		t.Errorf("%d preemptions leave %d bytes of KV, want 1 and 0", newer.table.Preemptions()+older.table.Preemptions(),
			got.KVBytes)
	}
	if !slices.Equal(generate(t, newer, randomTokens(2, 11)[10:], 1), want) {
		t.Error("the recomputed sequence has other logits")
	}
}

// startDecoding keeps a sequence decoding, and calls onToken on the loop, until stop is called.
func startDecoding(t *testing.T, e *Engine, onToken func()) (stop func()) {
	s, started, done := e.NewSequence(), make(chan struct{}), make(chan struct{})
	once := sync.OnceFunc(func() { close(started) })
	go func() {
		defer close(done)
		_, err := s.Extend(t.Context(), []int32{1}, func([]float32) (int32, bool) {
			once()
			onToken()
			return 1, true
		})
		if !errors.Is(err, ErrClosed) && !errors.Is(err, ErrContextExceeded) {
			t.Error(err)
		}
	}()
	<-started
	return func() { s.Release(); <-done }
}

// holdLoop blocks the loop until the sequences all have a call, so that they meet in one batch.
func holdLoop(sequences ...*Sequence) {
	for _, s := range sequences {
		_ = s.waitUntil(context.Background(), func() bool { return len(s.table.Tokens()) > 0 }, func() error { return nil })
	}
}

func TestDecodeGoesOnDuringALongPrefill(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "moe", "q8_0"), Config{PrefillChunk: 100})
	long := e.NewSequence()
	defer long.Release()
	tokens, during := 0, 0
	defer startDecoding(t, e, func() { holdLoop(long); tokens++ })()
	_, err := long.Extend(t.Context(), randomTokens(1, 1000), func([]float32) (int32, bool) {
		during = tokens
		return 0, false
	})
	if err != nil || during < 10 {
		t.Errorf("%d tokens were decoded during 10 chunks (%v)", during, err)
	}
}

func TestCancellingInMidChunkLeavesItsMatesWhole(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "moe", "q8_0"), Config{PrefillChunk: 2048, Prefix: noPrefixes()})
	want := generateAlone(t, e, randomTokens(2, 900), 1)

	doomed, mate := e.NewSequence(), e.NewSequence()
	defer doomed.Release()
	defer mate.Release()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	defer startDecoding(t, e, func() {
		holdLoop(doomed, mate)
		if len(e.prefill.calls) == 2 {
			cancel()
		}
	})()
	var group sync.WaitGroup
	group.Go(func() {
		if _, err := doomed.Extend(ctx, randomTokens(1, 2000),
			func([]float32) (int32, bool) { cancel(); return 0, true }); !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled call gives %v", err)
		}
	})
	if !slices.Equal(generate(t, mate, randomTokens(2, 900), 1), want) {
		t.Error("the mate has other logits")
	}
	group.Wait()
}

func TestBadCallsFailAlone(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "moe", "q8_0"), Config{Context: 20})
	forever := func([]float32) (int32, bool) { return 1, true }
	for want, c := range map[string]struct {
		tokens []int32
		next   func([]float32) (int32, bool)
	}{
		"no token":                       {nil, forever},
		"token -1 is outside":            {[]int32{-1}, forever},
		"token 99999 is outside":         {[]int32{1}, func([]float32) (int32, bool) { return 99999, true }},
		"30 tokens, and there is room":   {make([]int32, 30), forever},
		"21 tokens, and there is room":   {[]int32{1}, forever},
		"panic while using logits: oops": {[]int32{1}, func([]float32) (int32, bool) { panic("oops") }},
	} {
		s := e.NewSequence()
		if _, err := s.Extend(t.Context(), c.tokens, c.next); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		s.Release()
	}
	generateAlone(t, e, []int32{1, 2}, 3)
}

func TestCloseEndsCallsInProgress(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "dense", "q8_0"), Config{})
	defer startDecoding(t, e, func() {})()
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := e.NewSequence().Extend(t.Context(), []int32{1}, nil); !errors.Is(err, ErrClosed) {
		t.Errorf("a call after Close gives %v", err)
	}
}

func TestLeastMemoryIsExact(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	config := withPages(t, path, Config{}, 4)
	if b := open(t, path, config).Info().Budget; b.Context != 256 || b.TotalBytes != config.MemoryBytes {
		t.Errorf("the least memory gives %+v", b)
	}
	config.MemoryBytes--
	if _, err := Open(t.Context(), openFile(t, path), config); err == nil || !strings.Contains(err.Error(), "needs --memory") {
		t.Errorf("one byte less gives %v", err)
	}
}

func TestDecodeAllocatesNothingPerToken(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "moe", "q8_0"), Config{})
	allocations := func(steps int) float64 {
		return testing.AllocsPerRun(3, func() {
			s, left := e.NewSequence(), steps
			defer s.Release()
			if _, err := s.Extend(t.Context(), randomTokens(1, 100),
				func([]float32) (int32, bool) { left--; return 1, left > 0 }); err != nil {
				t.Error(err)
			}
		})
	}
	// The sequence's lists of tokens and pages double a few times.
	if short, long := allocations(1), allocations(401); long-short > 40 {
		t.Errorf("400 more tokens take %v more allocations", long-short)
	}
}
