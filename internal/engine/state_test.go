package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/kvedit"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// recurrent returns a model with recurrent layers, and an engine for it that reuses nothing.
func recurrent(t *testing.T) (path string, cold *Engine) {
	path, _, _ = testmodel.Family(t, "qwen3_5_moe")
	return path, open(t, path, Config{Threads: 1, Prefix: noPrefixes()})
}

// wantResumed checks where a prompt goes on from, and that this changes no bit.
func wantResumed(t *testing.T, e, cold *Engine, prompt []int32, cached int) {
	t.Helper()
	if !slices.Equal(wantCached(t, e, prompt, cached), generateAlone(t, cold, prompt, 1)) {
		t.Errorf("after %d cached tokens, the logits differ", cached)
	}
}

func TestPrefixCacheGoesOnFromSavedStates(t *testing.T) {
	path, cold := recurrent(t)
	for name, e := range map[string]*Engine{
		"whole": open(t, path, Config{}),
		"split": openRing(t, path, withLayers(t, Config{PrefillChunk: 50}, "1/2"), withLayers(t, Config{}, "2/2")).engines[0],
	} {
		t.Run(name, func(t *testing.T) {
			first := randomTokens(1, 280)
			wantResumed(t, e, cold, first, 0)
			wantResumed(t, e, cold, slices.Concat(first, randomTokens(2, 10)), 280)       // all of a finished sequence
			wantResumed(t, e, cold, slices.Concat(first[:277], randomTokens(3, 10)), 256) // all but a prompt's tail
			wantResumed(t, e, cold, slices.Concat(first[:150], randomTokens(4, 90)), 0)   // a branch has no state
			wantResumed(t, e, cold, slices.Concat(first[:150], randomTokens(5, 90)), 128) // until a prompt has left there
		})
	}
}

func TestStatesKeepTheBitsThroughCancelsAndPreemptions(t *testing.T) {
	path, cold := recurrent(t)
	for _, pages := range []int{5, 5 + 3*cold.pager.Pool.StatePages} {
		runCrowd(t, open(t, path, withPages(t, path,
			Config{Threads: 1, PrefillChunk: 40, Prefix: PrefixOptions{IdleBytes: 1 << 30}}, pages)), cold)
	}
	testSplits(t, path)
}

// A cancelled sequence leaves a pass between two layers, while the others' rows of a table, a loop's earlier visit or an indexer's
// choice go on.
func TestWhatAPassCarriesKeepsTheBitsThroughCancelsInASplit(t *testing.T) {
	for _, family := range []string{"qwen4exp", "inkling2_loop", "deepseek4", "glm5-next"} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			path, _, _ := testmodel.Family(t, family)
			testSplits(t, path)
		})
	}
}

func TestHandoffCarriesTheState(t *testing.T) {
	path, cold := recurrent(t)
	want, whole := generateAlone(t, cold, append(randomTokens(1, handoffTokens), 7), 3), handOff(t, cold)
	s := cold.NewSequence()
	validAt := len(whole) - trailerBytes(s)
	s.Release()
	patched := func(offset int, value uint32) []byte {
		changed := slices.Clone(whole)
		binary.LittleEndian.PutUint32(changed[offset:], value)
		return changed
	}
	// Pages are of no use without the state.
	for computed, handoff := range map[int][]byte{handoffTokens: whole, 0: patched(validAt, 128)} {
		s := open(t, path, Config{}).NewSequence()
		if err := s.Import(t.Context(), bytes.NewReader(handoff)); err != nil || s.table.Computed() != computed {
			t.Errorf("imported %d positions, want %d (%v)", s.table.Computed(), computed, err)
		}
		if !slices.Equal(generate(t, s, []int32{7}, 3), want) {
			t.Errorf("with %d imported positions, the logits differ", computed)
		}
		s.Release()
	}
	s = cold.NewSequence()
	defer s.Release()
	if err := s.Import(t.Context(), bytes.NewReader(patched(validAt-4, 0x7fc0_0000))); err == nil ||
		!strings.Contains(err.Error(), "not finite") {
		t.Errorf("a state with a NaN gives %v", err)
	}
}

func TestStateOnDiskSurvivesARestartAndALostPieceIsComputed(t *testing.T) {
	path, cold := recurrent(t)
	config := Config{Prefix: PrefixOptions{DiskBytes: 64 << 20, Dir: t.TempDir()}}
	restart := func(cached int) {
		t.Helper()
		e := open(t, path, config)
		defer e.Close()
		wantResumed(t, e, cold, randomTokens(1, 150), cached)
	}
	restart(0)
	restart(128)
	files, _ := filepath.Glob(filepath.Join(config.Prefix.Dir, "*.page"))
	if len(files) != 2+cold.pager.Pool.StatePages {
		t.Errorf("two pages and a state of %d make %d files", cold.pager.Pool.StatePages, len(files))
	}
	for _, file := range files[:min(len(files), 4)] {
		if err := os.Truncate(file, 100); err != nil {
			t.Fatal(err)
		}
		restart(0)
	}
}

func TestRecurrentModelRefusesEdits(t *testing.T) {
	_, e := recurrent(t)
	s := e.NewSequence()
	defer s.Release()
	err := s.MakeEditable(t.Context())
	if !errors.Is(err, kvedit.ErrRefused) || !strings.Contains(err.Error(), "recurrent layers") {
		t.Errorf("pinning gives %v", err)
	}
}

func TestModelsThatKeepMoreThanKeysAndValuesRefuseEdits(t *testing.T) {
	for _, family := range []string{"qwen4exp", "inkling2", "inkling2_loop", "deepseek4", "glm5-next"} {
		path, _, _ := testmodel.Family(t, family)
		s := open(t, path, Config{Threads: 1}).NewSequence()
		if err := s.MakeEditable(t.Context()); !errors.Is(err, kvedit.ErrRefused) {
			t.Errorf("%s gives %v", family, err)
		}
		s.Release()
	}
}

func TestOnlyAStreamPaysForThePositionsBeforeItsWindows(t *testing.T) {
	const pages = 10
	e := open(t, familyPath(t, "gpt_oss"), Config{Threads: 1, Prefix: noPrefixes()})
	used := func() int {
		e.mu.Lock()
		defer e.mu.Unlock()
		return e.pager.Pool.Used()
	}
	prompt := randomTokens(1, pages*kv.PagePositions-2)
	plain := e.NewSequence()
	want := generate(t, plain, prompt, 2)
	if err := plain.MakeEditable(t.Context()); !errors.Is(err, kvedit.ErrRefused) || used() != pages+e.pager.Pool.StatePages {
		t.Errorf("a plain sequence takes %d pages, and editing it gives %v", used(), err)
	}
	plain.Release()
	stream := e.NewSequenceFor(rank.Owner{IsLease: true})
	if !slices.Equal(generate(t, stream, prompt, 2), want) || used() != 2*pages {
		t.Errorf("a stream has other logits, or takes %d pages", used())
	}
	if err := errors.Join(stream.MakeEditable(t.Context()), stream.Rewind(70)); err != nil || used() != 2*2 {
		t.Errorf("going back to the second page gives %v, and leaves %d pages", err, used())
	}
	if !slices.Equal(generate(t, stream, prompt[70:], 2), want) {
		t.Error("the stream has other logits after it went back")
	}
	stream.Release()
}

func TestHandoffRefusesAnInfinityInASlidingWindow(t *testing.T) {
	path, _, _ := testmodel.Family(t, "gemma4_moe")
	e := open(t, path, Config{Threads: 1, Prefix: noPrefixes()})
	good := handOff(t, e)
	const halfInfinity = 0x7c00
	for _, back := range []int{2, 4, e.pager.Pool.StateBytes} { // each half of a float32's place, and the first value
		s, bad := e.NewSequence(), slices.Clone(good)
		binary.LittleEndian.PutUint16(bad[len(bad)-trailerBytes(s)-back:], halfInfinity)
		if err := s.Import(t.Context(), bytes.NewReader(bad)); err == nil || !strings.Contains(err.Error(), "not finite") {
			t.Errorf("an infinity %d bytes before the state's end gives %v", back, err)
		}
		s.Release()
	}
}
