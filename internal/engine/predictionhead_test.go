package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// tokensPerCall ends calls in mid-answer, as a full outbox does.
const tokensPerCall = 20

// greedy picks the likeliest tokens, and has no guesses.
type greedy struct {
	left   int
	last   int32
	logits []float32
}

func (g *greedy) Pick(logits []float32) (int32, bool) {
	g.logits, g.last, g.left = append(g.logits, logits...), best(logits), g.left-1
	return g.last, g.left%tokensPerCall != 0
}

func (g *greedy) Guess(dst []draft.Guess) []draft.Guess { return dst }
func (g *greedy) Left() int                             { return (g.left-1)%tokensPerCall + 1 }

// countedTokens are fewer than a cycle, so that no token comes twice, and only the head has guesses.
const countedTokens = 2 * tokensPerCall

// count has a counting model go on from a prompt that ends in first.
func count(t *testing.T, e *Engine, first int32) (logits []float32, sum Usage) {
	s, g := e.NewSequence(), &greedy{left: countedTokens, last: first}
	defer s.Release()
	generate(t, s, []int32{200, 201 + first, 300}, 1)
	for g.left > 0 {
		u, err := s.Decode(t.Context(), g.last, g)
		if err != nil {
			t.Error(err)
			break
		}
		sum.DraftedTokens, sum.AcceptedTokens = sum.DraftedTokens+u.DraftedTokens, sum.AcceptedTokens+u.AcceptedTokens
	}
	return g.logits, sum
}

// wantCounted checks that the head of a counting model is always right, for so many sequences at once, and changes no logit.
func wantCounted(t *testing.T, e, off *Engine, sequences int) {
	var group sync.WaitGroup
	for first := range int32(sequences) {
		group.Go(func() {
			want, _ := count(t, off, first)
			got, u := count(t, e, first)
			if !slices.Equal(got, want) || u.AcceptedTokens != u.DraftedTokens || u.AcceptedTokens < countedTokens/4 {
				t.Errorf("%d of %d drafts were accepted; same logits: %v", u.AcceptedTokens, u.DraftedTokens, slices.Equal(got, want))
			}
		})
	}
	group.Wait()
}

// withCheapHead makes rows free, and the head's layer a tenth of another.
func withCheapHead(e *Engine) *Engine {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.layerTime = func(b *batch) time.Duration {
		if b == &e.speculation.head.batch {
			return time.Second / 10
		}
		return time.Second
	}
	return e
}

func TestThePredictionHeadsDraftsAreAccepted(t *testing.T) {
	for _, name := range []string{"qwen3_5_head", "qwen3_5_moe_head"} {
		for _, reads := range []testmodel.Reads{testmodel.ReadsToken, testmodel.ReadsHidden} {
			path := testmodel.Counting(t, name, reads)
			off := open(t, path, Config{Threads: 1, IsSpeculationOff: true})
			if b := off.Info().Budget; b.HasHead || b.NoHeadReason != "" || off.model.PredictionHead != nil {
				t.Errorf("without speculation, %s has the head", name)
			}
			config := Config{Threads: 2, MaxBatch: 3}
			split := openRing(t, path, withLayers(t, config, "1/2"), withLayers(t, config, "2/2")).engines[0]
			config.Experts.CacheShare = map[bool]float64{true: 0.3}[off.Experts() != nil]
			for _, e := range []*Engine{open(t, path, config), split} {
				wantCounted(t, withCheapHead(e), off, 3)
				wantCounted(t, e, off, 1) // in a slot that another has had
			}
		}
	}
}

// These heads have random weights, and take a residual stream of several hidden states or follow one.
func TestAHeadAfterAWideResidualStreamChangesNoLogit(t *testing.T) {
	for _, name := range []string{"qwen4exp_head", "deepseek4_long_head", "glm5-next_head"} {
		path, _, _ := testmodel.Family(t, name)
		config := Config{Threads: 1, Experts: experts.Options{CacheShare: 0.7}}
		off := open(t, path, Config{Threads: 1, IsSpeculationOff: true})
		want, _ := count(t, off, 0)
		last := off.info.Layers - 1
		split := openRing(t, path, withLayers(t, config, fmt.Sprint("0-", last-1)), withLayers(t, config, fmt.Sprint(last))).engines[0]
		for _, e := range []*Engine{open(t, path, config), split} {
			got, u := count(t, withCheapHead(e), 0)
			if !slices.Equal(got, want) || u.DraftedTokens == 0 || !e.info.Budget.HasHead || e.speculation.head.head == nil {
				t.Errorf("layers %s of %s make %d drafts; same logits: %v", e.info.Range, name, u.DraftedTokens, slices.Equal(got, want))
			}
		}
	}
}

// GLM's first layer is dense.
func TestOnlyAPartWithExpertsRunsAHeadWithExperts(t *testing.T) {
	path, config := testmodel.Counting(t, "glm4moe_head", testmodel.ReadsToken), Config{Threads: 1}
	want, _ := count(t, open(t, path, Config{Threads: 1, IsSpeculationOff: true}), 0)
	for first, rest := range map[string]string{"0-0": "1-2", "0-1": "2-2"} {
		e := openRing(t, path, withLayers(t, config, first), withLayers(t, config, rest)).engines[0]
		got, u := count(t, withCheapHead(e), 0)
		isDense, reason := first == "0-0", e.Info().Budget.NoHeadReason
		if !slices.Equal(got, want) || !isDense && u.AcceptedTokens == 0 || strings.Contains(reason, "only dense layers") != isDense {
			t.Errorf("layers %s accept %d drafts, and say %q; same logits: %v", first, u.AcceptedTokens, reason, slices.Equal(got, want))
		}
	}
}

func TestThePredictionHeadWorksWithEveryBackEnd(t *testing.T) {
	path := testmodel.Counting(t, "qwen3_5_moe_head", testmodel.ReadsHidden)
	off := open(t, path, Config{Threads: 1, IsSpeculationOff: true})
	for _, config := range gpuConfigs() {
		wantCounted(t, withCheapHead(open(t, path, onCard(devicetest.New(t, plentyOfVRAM), config))), off, 2)
	}
}

func TestAWrongPredictionHeadGoesQuiet(t *testing.T) {
	path, _, _ := testmodel.Family(t, "qwen3_5_moe_head")
	e, runs, layers := open(t, path, Config{Threads: 1}), 0, 0
	e.mu.Lock()
	e.layerTime = func(b *batch) time.Duration {
		if b == &e.speculation.head.batch {
			runs++
		} else {
			layers++
		}
		return time.Duration(4+b.rows()) * time.Second
	}
	e.mu.Unlock()
	for seed := range uint64(4) {
		s := e.NewSequence()
		generate(t, s, randomTokens(seed, 5), 1)
		if _, err := s.Decode(t.Context(), 1, &scripted{greedy{left: 300}, randomTokens(seed+10, 300)}); err != nil {
			t.Fatal(err)
		}
		s.Release()
	}
	if runs < 8 || runs > layers/50 {
		t.Errorf("the head ran %d times beside %d layers", runs, layers)
	}
}

// scripted picks given tokens.
type scripted struct {
	greedy
	tokens []int32
}

func (s *scripted) Left() int { return s.left }

func (s *scripted) Pick([]float32) (int32, bool) {
	s.left--
	return s.tokens[s.left], s.left > 0
}

func TestThePredictionHeadYieldsWhereMemoryIsShort(t *testing.T) {
	path, _, _ := testmodel.Family(t, "qwen3_5_moe_head")
	file := openFile(t, path)
	_, least, err := Plan(file, Config{Threads: 1, IsSpeculationOff: true})
	if err != nil {
		t.Fatal(err)
	}
	hasHead := false
	for bytes := least; bytes < least+32<<20; bytes += 256 << 10 {
		with, _, err := Plan(file, Config{Threads: 1, MemoryBytes: bytes})
		without, _, _ := Plan(file, Config{Threads: 1, MemoryBytes: bytes, IsSpeculationOff: true})
		hasHead = with.HasHead
		if err != nil || hasHead == (with.NoHeadReason != "") || hasHead != (with.WeightBytes > without.WeightBytes) ||
			hasHead && with.SharedBytes >= without.SharedBytes && with.Capacity == without.Capacity || 10*with.Context < 9*without.Context {
			t.Fatalf("with %d bytes, the budget is %+v, and %+v without speculation (%v)", bytes, with, without, err)
		}
	}
	var log bytes.Buffer
	open(t, path, Config{Threads: 1, MemoryBytes: least, Log: slog.New(slog.NewTextHandler(&log, nil))})
	if !hasHead || strings.Count(log.String(), "prediction head") != 1 {
		t.Errorf("ample memory has the head: %v; the log with the least: %s", hasHead, &log)
	}
}

// failingFrom fails the reads from an offset on.
type failingFrom struct {
	io.ReaderAt
	offset int64
}

func (f failingFrom) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= f.offset {
		return 0, errors.New("a bad sector")
	}
	return f.ReaderAt.ReadAt(p, offset)
}

func TestAFailedPredictionHeadFailsNoJob(t *testing.T) {
	path := testmodel.Counting(t, "qwen3_5_moe_head", testmodel.ReadsToken)
	headsExperts, _ := openFile(t, path).Tensor("blk.3.ffn_down_exps.weight")
	var log bytes.Buffer
	e := open(t, path, Config{Threads: 1, Log: slog.New(slog.NewTextHandler(&log, nil)), Experts: experts.Options{
		CacheShare: 0.5, WrapReader: func(file io.ReaderAt) io.ReaderAt { return failingFrom{file, headsExperts.Offset} },
	}})
	got, _ := count(t, withCheapHead(e), 0)
	want, _ := count(t, open(t, path, Config{Threads: 1, IsSpeculationOff: true}), 0)
	if !slices.Equal(got, want) || e.Err() != nil || strings.Count(log.String(), "prediction head has failed") != 1 {
		t.Errorf("same logits: %v; the engine's error: %v; the log: %s", slices.Equal(got, want), e.Err(), &log)
	}
}

// BenchmarkWrongHead gives the speed of an engine's first 256 random tokens, as a multiple of that without speculation. Two
// engines take turns of 8 tokens. BENCH_MODEL names a GGUF file that has experts and a prediction head.
func BenchmarkWrongHead(b *testing.B) {
	const turns, tokens = 32, 8
	var sequences [2]*Sequence // without speculation, and with it
	for i := range sequences {
		e := open(b, os.Getenv("BENCH_MODEL"), Config{IsSpeculationOff: i == 0})
		for e.Snapshot().ExpertCache.Warming {
			time.Sleep(10 * time.Millisecond)
		}
		sequences[i] = e.NewSequence()
		defer sequences[i].Release()
		generate(b, sequences[i], randomTokens(0, 16), 1)
	}
	var took [2]time.Duration
	for b.Loop() {
		for range turns {
			script := make([]int32, 1+tokens)
			for i := range script {
				script[i] = rand.Int32N(int32(sequences[0].engine.info.Vocab))
			}
			for i, s := range sequences {
				start := time.Now()
				if _, err := s.Decode(b.Context(), script[tokens], &scripted{greedy{left: tokens}, script}); err != nil {
					b.Fatal(err)
				}
				took[i] += time.Since(start)
			}
		}
	}
	b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "auto/off")
}
