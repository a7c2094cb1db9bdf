package engine

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

func withQuantizedKV() Config { return Config{KVType: kernels.KVQ8, Prefix: noPrefixes()} }

// relativeError is the root mean square of the differences, as a share of that of want.
func relativeError(got, want []float32) float64 {
	var differences, squares float64
	for i, w := range want {
		differences, squares = differences+math.Pow(float64(got[i]-w), 2), squares+math.Pow(float64(w), 2)
	}
	return math.Sqrt(differences / squares)
}

func TestQuantizedKVIsSmallerAndChangesTheLogitsLittle(t *testing.T) {
	path, tokens := testmodel.GGUF(t, "dense", "bf16"), randomTokens(1, handoffTokens)
	halves, quants := open(t, path, Config{}), open(t, path, withQuantizedKV())
	if got := relativeError(generateAlone(t, quants, tokens, 1), generateAlone(t, halves, tokens, 1)); got == 0 || got > 0.03 {
		t.Errorf("the logits differ by %v", got)
	}
	if share := float64(len(handOff(t, quants))) / float64(len(handOff(t, halves))); share > 0.65 {
		t.Errorf("a hand-off has %.2f of its size in f16", share)
	}
}

func TestAHandOffOfAnotherKVTypeIsRefused(t *testing.T) {
	path := testmodel.GGUF(t, "dense", "q8_0")
	engines := []*Engine{open(t, path, Config{}), open(t, path, withQuantizedKV())}
	for i, sender := range engines {
		s := engines[1-i].NewSequence()
		if err := s.Import(t.Context(), bytes.NewReader(handOff(t, sender))); err == nil || !strings.Contains(err.Error(), "KV type") {
			t.Errorf("got %v", err)
		}
		s.Release()
	}
}

// Two quants can look like a half that is not finite. Only the magnitudes count, wherever a piece is cut.
func TestOnlyMagnitudesMakeQuantizedKVInfinite(t *testing.T) {
	path, _, _ := testmodel.Family(t, "gemma4_moe") // which has ring buffers in its state
	m, _, err := describe(openFile(t, path), withQuantizedKV())
	if err != nil {
		t.Fatal(err)
	}
	for isState, size := range map[bool]int{false: m.PageBytes(), true: m.StateBytes()} {
		const rowBytes = 2 * kernels.TileRows
		stored, spoiling := make([]byte, size), 0
		for at := 0; at < min(size, 1<<14); at += rowBytes {
			stored[at+1] = 0x7f
			isFinite := m.IsFinite(stored, 0, isState)
			if from := max(0, at-6); m.IsFinite(stored[from:at+2], from, isState) != isFinite {
				t.Fatalf("byte %d is judged differently in a piece", at)
			}
			if !isFinite {
				spoiling += rowBytes
			}
			stored[at+1] = 0
		}
		if spoiling == 0 || spoiling > min(size, 1<<14)/8 {
			t.Errorf("%d of %d bytes count as magnitudes", spoiling, size)
		}
	}
}

func TestQuantizedKVCanBeEdited(t *testing.T) {
	path, tokens := testmodel.GGUF(t, "dense", "bf16"), randomTokens(1, handoffTokens)
	all := make([]int32, len(tokens))
	for i := range all {
		all[i] = int32(i)
	}
	after := func(e *Engine, edit func(*Sequence) error) []float32 {
		s := e.NewSequence()
		defer s.Release()
		generate(t, s, tokens, 1)
		if err := errors.Join(s.MakeEditable(t.Context()), edit(s)); err != nil {
			t.Fatal(err)
		}
		return generate(t, s, []int32{7}, 1)
	}
	quants := open(t, path, withQuantizedKV())
	sentBack := after(quants, func(s *Sequence) error {
		var rows bytes.Buffer
		return errors.Join(s.WriteKV(t.Context(), &rows), s.Replace(t.Context(), tokens, all, &rows))
	})
	if !slices.Equal(sentBack, after(quants, func(*Sequence) error { return nil })) {
		t.Error("KV that was read and sent back gives other logits")
	}
	dropSome := func(s *Sequence) error { return s.Keep(slices.Concat(all[:3], all[70:])) }
	if got := relativeError(after(quants, dropSome), after(open(t, path, Config{}), dropSome)); got > 0.03 {
		t.Errorf("after an edit, the logits differ from those in f16 by %v", got)
	}
}

func TestAGPURefusesQuantizedKV(t *testing.T) {
	config := withQuantizedKV()
	config.GPU = planner.GPUOptions{Open: func() (device.Card, error) { return nil, errors.New("the card was opened") }}
	_, _, err := Plan(openFile(t, testmodel.GGUF(t, "dense", "q8_0")), config)
	if err == nil || !strings.Contains(err.Error(), "--kv-type q8_0 does not work on a GPU") {
		t.Errorf("got %v", err)
	}
}
