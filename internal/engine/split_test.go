package engine

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
)

// testRing is the parts of one model in this process, the leader first.
type testRing struct {
	engines []*Engine
	links   []*ring.Link
	hop     func(from int, message []byte) // sees each message before it is delivered
	stop    func()
}

func withLayers(t testing.TB, config Config, layers string) Config {
	selection, err := model.ParseSelection(layers)
	if err != nil {
		t.Fatal(err)
	}
	config.Layers = selection
	return config
}

func openRing(t testing.TB, path string, configs ...Config) *testRing {
	r := &testRing{hop: func(int, []byte) {}}
	for _, config := range configs {
		r.engines = append(r.engines, open(t, path, config))
	}
	r.join(t)
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *testRing) join(t testing.TB) {
	var parts []ring.PartInfo
	for _, e := range r.engines {
		parts = append(parts, e.Part())
	}
	r.links = nil
	var queues []chan []byte
	for _, e := range r.engines {
		queue := make(chan []byte, 4096)
		link, err := e.Join(parts, func(message []byte) { queue <- message })
		if err != nil {
			t.Fatal(err)
		}
		r.links, queues = append(r.links, link), append(queues, queue)
	}
	var carriers sync.WaitGroup
	for from, queue := range queues {
		carriers.Go(func() {
			for message := range queue {
				start := time.Now()
				r.hop(from, message)
				_ = r.links[(from+1)%len(queues)].Deliver(message, metrics.Edge{
					Transfers: 1, SizeBytes: int64(len(message)), InFlightMS: metrics.Milliseconds(time.Since(start)),
				})
			}
		})
	}
	r.stop = sync.OnceFunc(func() {
		for i, link := range r.links {
			if err := link.Err(); err != nil && !errors.Is(err, io.EOF) {
				t.Errorf("part %d left the ring: %v", i, err)
			}
			link.Close(io.EOF)
			close(queues[i])
		}
		carriers.Wait()
	})
}

// wantMirrored waits until each follower holds as many pages as the leader, all of them idle, and no sequence.
func (r *testRing) wantMirrored(t *testing.T) {
	t.Helper()
	used := func(e *Engine) int {
		e.mu.Lock()
		defer e.mu.Unlock()
		return e.pager.Pool.Used()
	}
	for _, e := range r.engines[1:] {
		differs := func() bool {
			return used(e) != used(r.engines[0]) || e.Snapshot().Sequences > 0 || e.Snapshot().KVBytes > 0
		}
		for deadline := time.Now().Add(10 * time.Second); differs(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("a follower holds %d pages and %d sequences, and the leader %d pages", used(e),
					e.Snapshot().Sequences, used(r.engines[0]))
			}
		}
	}
}

// eventually waits for a condition, which it tests under the engine's lock.
func eventually(t *testing.T, complaint string, e *Engine, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		e.mu.Lock()
		isReached := holds()
		e.mu.Unlock()
		if isReached {
			return
		}
	}
	t.Error(complaint)
}

// runCrowd has clients send prompts that branch anywhere, cancel some of them, and compare the others with cold's.
func runCrowd(t *testing.T, e, cold *Engine) {
	var group sync.WaitGroup
	for client := range uint64(5) {
		group.Go(func() {
			rng := rand.New(rand.NewPCG(client, 2))
			for range 5 {
				prompt := append(randomTokens(1, rng.IntN(200)), randomTokens(rng.Uint64N(3), 1+rng.IntN(40))...)
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(rng.IntN(5000))*time.Microsecond)
				doomed := e.NewSequence()
				_, _ = doomed.Extend(ctx, prompt, func(logits []float32) (int32, bool) { return best(logits), true })
				doomed.Release()
				cancel()
				if !slices.Equal(generateAlone(t, e, prompt, 6), generateAlone(t, cold, prompt, 6)) {
					t.Errorf("a prompt of %d tokens has other logits than on one cold engine", len(prompt))
				}
			}
		})
	}
	group.Wait()
}

func TestPartsKeepTheBitsThroughCancelsPreemptionsAndPrefixHits(t *testing.T) {
	for name, path := range map[string]string{"moe": testmodel.GGUF(t, "moe", "q8_0"),
		"dense": testmodel.GGUF(t, "dense", "q8_0")} {
		t.Run(name, func(t *testing.T) { testSplits(t, path) })
	}
}

func testSplits(t *testing.T, path string) {
	config := Config{Threads: 1, PrefillChunk: 40}
	cold := open(t, path, Config{Threads: 1, Prefix: noPrefixes()})
	splits := [][]Config{{withLayers(t, config, "1/2"), withPages(t, path, withLayers(t, config, "2/2"), 6)}}
	if cold.info.Layers-len(cold.model.JoinedLayers()) > 2 {
		splits = append(splits, []Config{withLayers(t, config, "1/3"), withLayers(t, config, "2/3"),
			withLayers(t, config, "3/3")})
	}
	for _, configs := range splits {
		r := openRing(t, path, configs...)
		r.hop = func(_ int, message []byte) { // uneven hops let commands meet passes at every stage
			if crc32.ChecksumIEEE(message)%4 == 0 {
				time.Sleep(200 * time.Microsecond)
			}
		}
		runCrowd(t, r.engines[0], cold)
		r.wantMirrored(t)
	}
}

func hasPass(message []byte) bool { return bytes.Contains(message, []byte(`"Pass":{`)) }

func twoParts(t testing.TB, config Config) *testRing {
	return openRing(t, testmodel.GGUF(t, "moe", "q8_0"), withLayers(t, config, "0"), withLayers(t, config, "1-2"))
}

func TestPartsLoadOnlyTheirLayersAndSharePrefixes(t *testing.T) {
	whole, r := open(t, testmodel.GGUF(t, "moe", "q8_0"), Config{}).Info().Budget, twoParts(t, Config{})
	first, second := r.engines[0].Info().Budget, r.engines[1].Info().Budget
	if first.WeightBytes+second.WeightBytes != whole.WeightBytes || first.ExpertBytes >= second.ExpertBytes ||
		second.ExpertBytes >= whole.ExpertBytes {
		t.Errorf("the parts have %+v and %+v of %+v", first, second, whole)
	}
	want := wantCached(t, r.engines[0], randomTokens(1, 100), 0)
	if !slices.Equal(wantCached(t, r.engines[0], randomTokens(1, 100), 99), want) {
		t.Error("a cached prompt has other logits")
	}
}

func TestStartIsLoggedWithTheLayers(t *testing.T) {
	var log strings.Builder
	open(t, testmodel.GGUF(t, "dense", "q8_0"), withLayers(t, Config{Log: slog.New(slog.NewTextHandler(&log, nil))}, "1"))
	if !strings.Contains(log.String(), "msg=engine layers=1-1 ") {
		t.Errorf("the log is %q", log.String())
	}
}

func TestChunksOverlapAndEachIsSharedWhenItIsBack(t *testing.T) {
	r, second := twoParts(t, Config{PrefillChunk: kv.PagePositions}), make(chan struct{})
	e, prompt := r.engines[0], randomTokens(1, 2*kv.PagePositions)
	var passes [2]int // by hop
	r.hop = func(from int, data []byte) {
		if !hasPass(data) {
			return
		}
		passes[from]++
		switch {
		case from == 0 && passes[from] == 2:
			close(second)
		case from == 1 && passes[from] == 1:
			<-second
		case from == 1:
			eventually(t, "the first chunk is not in the prefix cache", e, func() bool {
				return e.pager.Prefixes.Match(e.queue.Tickets[0].Table.Root(), prompt) == kv.PagePositions
			})
		}
	}
	generateAlone(t, e, prompt, 1)
}

func TestPromptsThatComeTogetherAreSpreadOverTheParts(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	follower := open(t, path, withLayers(t, Config{}, "1-2")).Part()
	for name, c := range map[string]struct {
		prompts                []int
		chunk                  int
		offloads, isFirstEarly bool
		want                   []int // the rows of each chunk
	}{
		"several":         {prompts: []int{10, 10, 10, 10}, want: []int{20, 20}},
		"after one":       {prompts: []int{10, 10, 10, 10, 10, 10}, isFirstEarly: true, want: []int{10, 30}},
		"one":             {prompts: []int{40}, want: []int{40}},
		"one is longer":   {prompts: []int{30, 10}, want: []int{30, 10}},
		"a chosen size":   {prompts: []int{10, 10, 10, 10}, chunk: 64, want: []int{40}},
		"experts on disk": {prompts: []int{10, 10, 10, 10}, offloads: true, want: []int{40}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, path, withLayers(t, Config{PrefillChunk: c.chunk}, "0"))
			follower.IsResident = !c.offloads
			if _, err := r.Join([]ring.PartInfo{r.Part(), follower}, func([]byte) {}); err != nil {
				t.Fatal(err)
			}
			for i, tokens := range c.prompts {
				r.start(rank.Owner{}, randomTokens(uint64(i), tokens), 1)
				if i == 0 && c.isFirstEarly {
					r.round()
				}
			}
			for range 3 {
				r.round()
			}
			var got []int
			for _, b := range r.split.inFlight {
				got = append(got, b.rows())
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("the passes in the ring have %v rows, want %v", got, c.want)
			}
		})
	}
}

func TestADecodeHopDoesNotGrowWithTheContext(t *testing.T) {
	path, config := testmodel.GGUF(t, "moe", "q8_0"), Config{Threads: 1}
	whole := open(t, path, config)
	r := openRing(t, path, withLayers(t, config, "0"), withLayers(t, config, "1"), withLayers(t, config, "2"))
	digits := regexp.MustCompile(`\d+`)
	var mu sync.Mutex
	var sizes [3]int // of each hop's last pass
	r.hop = func(from int, message []byte) {
		mu.Lock()
		defer mu.Unlock()
		if hasPass(message) {
			// Measurements and numbers take more or fewer characters.
			text, _, _ := bytes.Cut(message[4:][:binary.LittleEndian.Uint32(message)], []byte(`"Hops"`))
			sizes[from] = len(digits.ReplaceAll(text, []byte("0")))
		}
	}
	sizesAfter := func(tokens int) [3]int {
		prompt := randomTokens(1, tokens)
		if !slices.Equal(generateAlone(t, r.engines[0], prompt, 4), generateAlone(t, whole, prompt, 4)) {
			t.Errorf("a prompt of %d tokens has other logits than on one engine", tokens)
		}
		mu.Lock()
		defer mu.Unlock()
		return sizes
	}
	if short, long := sizesAfter(10), sizesAfter(whole.Context()-10); short != long {
		t.Errorf("the hops have %v bytes after a short prompt, and %v after a long one", short, long)
	}
	r.wantMirrored(t)
}

func TestAFollowersLayersCountAsProgress(t *testing.T) {
	r := twoParts(t, Config{})
	e := r.engines[0]
	s := e.NewSequence()
	defer s.Release()
	r.hop = func(from int, data []byte) {
		if from == 1 && hasPass(data) {
			eventually(t, "the leader knows only of its own layer", e, func() bool { return s.Progress() == 2 })
		}
	}
	generate(t, s, randomTokens(1, 10), 1)
}

func TestUsageShowsEachPartAndHop(t *testing.T) {
	const delay, steps = 2 * time.Millisecond, 5
	r := twoParts(t, Config{})
	r.hop = func(int, []byte) { time.Sleep(delay) }
	s, left := r.engines[0].NewSequence(), steps
	defer s.Release()
	u, err := s.Extend(t.Context(), []int32{1}, func([]float32) (int32, bool) { left--; return 1, left > 0 })
	if err != nil || len(u.Parts) != 2 || u.BatchWait < 0 || u.Transfer < 2*steps*delay {
		t.Fatalf("the usage is %+v (%v)", u, err)
	}
	for i, part := range u.Parts {
		uses := int64((steps - 1) * (i + 1) * r.engines[0].model.TopK) // in decode
		if part.Hop.Transfers != steps || part.ComputeMS <= 0 || part.Hop.InFlightMS < metrics.Milliseconds(steps*delay) ||
			part.Experts.Hits+part.Experts.Misses != uses {
			t.Errorf("part %d has %+v", i, part)
		}
	}
}

func TestBrokenRingFailsItsCallsAndCanBeJoinedAgain(t *testing.T) {
	r := twoParts(t, Config{})
	e := r.engines[0]
	want := generateAlone(t, e, randomTokens(1, 100), 3)
	s, stop := e.NewSequence(), r.stop
	_, err := s.Extend(t.Context(), randomTokens(1, 100), func([]float32) (int32, bool) { go stop(); return 1, true })
	stop()
	if _, again := s.Extend(t.Context(), []int32{1}, nil); !errors.Is(err, ring.ErrBroken) || !errors.Is(again, ring.ErrBroken) {
		t.Errorf("the calls give %v and %v", err, again)
	}
	s.Release()
	for _, part := range r.engines {
		if s := part.Snapshot(); s.KVBytes+s.KVIdleBytes != 0 {
			t.Errorf("a part keeps %+v", s)
		}
	}
	r.join(t)
	if !slices.Equal(generateAlone(t, e, randomTokens(1, 100), 3), want) {
		t.Error("the new ring gives other logits")
	}
}

func TestSplitModelRefusesWithTheReason(t *testing.T) {
	r := twoParts(t, Config{})
	s := r.engines[0].NewSequence()
	defer s.Release()
	file := openFile(t, testmodel.GGUF(t, "moe", "q8_0"))
	refusal := func(config Config, layers string) error {
		_, err := Open(t.Context(), file, withLayers(t, config, layers))
		return err
	}
	_, gap := r.engines[1].Join([]ring.PartInfo{r.engines[1].Part(), r.engines[0].Part()}, nil)
	for want, err := range map[string]error{
		"each part keeps its own KV":  s.MakeEditable(t.Context()),
		"stays in its parts":          s.Export(t.Context(), io.Discard, 1),
		"its layers are 0-2":          refusal(Config{}, "2-3"),
		"3 layers do not make 4":      refusal(Config{}, "1/4"),
		"at most 16 parts, not 17":    refusal(Config{}, "1/17"),
		"does not work with --layers": refusal(Config{Prefix: PrefixOptions{DiskBytes: 1 << 30, Dir: t.TempDir()}}, "1/2"),
		"do not begin at layer 0":     gap,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDeliver(f *testing.F) {
	r := twoParts(f, Config{Threads: 1})
	var mu sync.Mutex
	r.hop = func(_ int, message []byte) {
		mu.Lock()
		defer mu.Unlock()
		f.Add(slices.Clone(message))
	}
	generateAlone(f, r.engines[0], []int32{1, 2}, 2)
	r.stop()
	parts := []ring.PartInfo{r.engines[0].Part(), r.engines[1].Part()}
	var rigs []*rig
	for _, layers := range []string{"0", "1-2"} {
		rigs = append(rigs, newRig(f, testmodel.GGUF(f, "moe", "q8_0"), withLayers(f, Config{}, layers)))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		for _, e := range rigs {
			link, err := e.Join(parts, func([]byte) {})
			if err != nil {
				t.Fatal(err)
			}
			_ = link.Deliver(message, metrics.Edge{})
			e.mu.Lock()
			for e.runRound() {
			}
			link.Fail(io.EOF)
			e.sweep()
			e.mu.Unlock()
			if s := e.Snapshot(); s.KVBytes != 0 {
				t.Errorf("%d bytes of KV are left", s.KVBytes)
			}
		}
	})
}
