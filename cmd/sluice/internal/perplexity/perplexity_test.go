package perplexity

import (
	"math"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func open(t *testing.T, path string) (*gguf.File, *engine.Engine) {
	file, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	e, err := engine.Open(t.Context(), file, engine.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return file, e
}

func TestPerplexityMatchesTransformersLogits(t *testing.T) {
	const window = 60
	reference := testmodel.Expected(t, "moe")
	var logSum float64
	for i := window / 2; i < window-1; i++ {
		var sum float64
		for _, logit := range reference.Logits[i] {
			sum += math.Exp(float64(logit))
		}
		logSum += math.Log(sum) - float64(reference.Logits[i][reference.Tokens[i+1]])
	}
	want := math.Exp(logSum / (window/2 - 1))

	_, e := open(t, testmodel.GGUF(t, "moe", "bf16"))
	for _, decode := range []bool{false, true} {
		got, err := Measure(t.Context(), e, reference.Tokens, Options{Window: window, Decode: decode}, func(int) {})
		if err != nil || got.ScoredTokens != window/2-1 || math.Abs(got.Perplexity/want-1) > 0.005 {
			t.Errorf("decode %v gives %+v, want a perplexity of %v (%v)", decode, got, want, err)
		}
	}
	for want, window := range map[string]int{"less than one window": 512, "a window must have": 0} {
		if _, err := Measure(t.Context(), e, reference.Tokens, Options{Window: window}, func(int) {}); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
