package engine

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// cachedAndLogits runs a prompt in a new sequence.
func cachedAndLogits(t testing.TB, e *Engine, tokens []int32) (int, []float32) {
	s := e.NewSequence()
	defer s.Release()
	logits := generate(t, s, tokens, 1)
	return s.CachedTokens(), logits
}

func wantCached(t *testing.T, e *Engine, tokens []int32, want int) []float32 {
	t.Helper()
	got, logits := cachedAndLogits(t, e, tokens)
	if got != want {
		t.Errorf("%d of %d tokens were cached, want %d", got, len(tokens), want)
	}
	return logits
}

func TestPromptsThatBranchAnywhereKeepTheirBitsInLittleMemory(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	cold, e := open(t, path, Config{Threads: 1, Prefix: noPrefixes()}),
		open(t, path, withPages(t, path, Config{Threads: 1, PrefillChunk: 40}, 5))
	runCrowd(t, e, cold)
	if s := e.Snapshot(); s.KVIdleBytes == 0 || s.KVIdleBytes > e.info.Budget.PrefixBytes {
		t.Errorf("%d bytes are idle, of %d", s.KVIdleBytes, e.info.Budget.PrefixBytes)
	}
}

func TestCopiedPageHoldsNothingBeyondTheMatch(t *testing.T) {
	path := testmodel.GGUF(t, "dense", "q8_0")
	cold, warm := open(t, path, Config{Prefix: noPrefixes()}), open(t, path, Config{})
	generateAlone(t, warm, randomTokens(1, 21), 30)
	a, b := cold.NewSequence(), warm.NewSequence()
	defer a.Release()
	defer b.Release()
	generate(t, a, randomTokens(1, 21), 1)
	generate(t, b, randomTokens(1, 21), 1)
	computed, copied := make([]byte, cold.pager.Pool.PageBytes), make([]byte, cold.pager.Pool.PageBytes)
	a.table.Pages()[0].Read(computed, 0)
	b.table.Pages()[0].Read(copied, 0)
	if b.CachedTokens() != 20 || !bytes.Equal(computed, copied) {
		t.Errorf("with %d cached tokens, the page differs from a computed one", b.CachedTokens())
	}
}

func TestCancelledPrefillKeepsTheWholePagesOfItsFinishedChunks(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "moe", "q8_0"), Config{PrefillChunk: 100})
	prompt, s := randomTokens(1, 300), e.NewSequence()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := s.Score(ctx, prompt, 199, func(int, []float32) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled call gives %v", err)
	}
	s.Release()
	wantCached(t, e, prompt, 192)
}

func TestScoreDeliversEveryPositionOfACachedText(t *testing.T) {
	e := open(t, testmodel.GGUF(t, "dense", "q8_0"), Config{})
	wantCached(t, e, randomTokens(1, 200), 0)
	s, next := e.NewSequence(), 70
	defer s.Release()
	_, err := s.Score(t.Context(), randomTokens(1, 200), next, func(index int, _ []float32) {
		if index == next {
			next++
		}
	})
	if err != nil || next != 200 || s.CachedTokens() != 70 {
		t.Errorf("scored up to %d, with %d tokens cached (%v)", next, s.CachedTokens(), err)
	}
}

func TestSideRequestsDoNotEvictALongConversationButNewOnesDo(t *testing.T) {
	path := testmodel.GGUF(t, "dense", "q8_0")
	e := open(t, path, Config{Prefix: PrefixOptions{IdleBytes: open(t, path, Config{}).pager.Bytes(7)}})
	wantCached(t, e, randomTokens(1, 320), 0)
	for side := range int32(10) {
		wantCached(t, e, []int32{256 + side, 1}, 0)
	}
	wantCached(t, e, randomTokens(1, 320), 319)
	wantCached(t, e, randomTokens(2, 320), 0)
	wantCached(t, e, randomTokens(2, 320), 319)
}

func TestAConversationWithALargeStateSurvivesInLittleMemory(t *testing.T) {
	path, _, _ := testmodel.Family(t, "glm5-next")
	config := withPages(t, path, Config{Threads: 1}, 2)
	roomy := open(t, path, Config{Threads: 1})
	config.MemoryBytes += roomy.pager.Bytes(2 * roomy.pager.Pool.StatePages)
	e, turns := open(t, path, config), randomTokens(1, 50)
	wantCached(t, e, turns[:40], 0)
	wantCached(t, e, turns, 40)
}

func TestLossyKVIsNeverShared(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	lossy, exact := open(t, path, Config{Experts: experts.Options{OnMiss: experts.OnMissSkip}}), open(t, path, Config{})
	handoff := handOff(t, lossy)
	wantCached(t, lossy, randomTokens(1, handoffTokens), 0)
	s := exact.NewSequence()
	if err := s.Import(t.Context(), bytes.NewReader(handoff)); err != nil {
		t.Error(err)
	}
	s.Release()
	wantCached(t, exact, randomTokens(1, handoffTokens), 0)
}

func TestPrivatePagesAreNeitherSharedNorTaken(t *testing.T) {
	path := testmodel.GGUF(t, "dense", "q8_0")
	prompt := randomTokens(1, 150)
	for _, pages := range []int{3, 8} { // without room for copies, and with
		e := open(t, path, withPages(t, path, Config{}, pages))
		older, s := e.NewSequence(), e.NewSequence()
		want := generate(t, s, prompt, 1)
		if err := s.makePrivate(t.Context()); err != nil {
			t.Fatal(err)
		}
		for _, page := range s.table.Pages() {
			page.Write(0, make([]byte, e.pager.Pool.PageBytes))
		}
		if _, err := older.Extend(t.Context(), randomTokens(2, 64*pages), nil); !errors.Is(err, paging.ErrNoRoom) {
			t.Errorf("a prompt that needs the private pages gives %v", err)
		}
		older.Release()
		s.Release()
		if !slices.Equal(generateAlone(t, e, prompt, 1), want) {
			t.Errorf("with %d pages, the edit reached another sequence", pages)
		}
	}
}

func TestDiskSurvivesARestartAndADamagedPageIsComputed(t *testing.T) {
	path, prompt := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 200)
	config := Config{Prefix: PrefixOptions{IdleBytes: 1, DiskBytes: 64 << 20, Dir: t.TempDir()}}
	restart := func(path string, cached int) []float32 {
		t.Helper()
		e := open(t, path, config)
		defer e.Close()
		return wantCached(t, e, prompt, cached)
	}
	want := restart(path, 0)
	if !slices.Equal(restart(path, 192), want) {
		t.Error("restored pages give other logits")
	}
	files, _ := filepath.Glob(filepath.Join(config.Prefix.Dir, "*.page"))
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		copy(data[100:len(data)-100], bytes.Repeat([]byte{0xff}, len(data))) // NaN
		if err := os.WriteFile(file, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(restart(path, 0), want) {
		t.Error("a damaged page gives other logits")
	}
	restart(testmodel.GGUF(t, "moe", "bf16"), 0)
}
