//go:build integration

package encoder

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

func TestRealEmbeddings(t *testing.T) {
	threads := newThreads(t, fastest(), 2)
	for _, name := range []string{"minilm", "e5"} {
		for quant, least := range map[string]float64{"": 0.999, "bf16": 0.99999} {
			file := open(t, testmodel.Real(t, name, quant))
			text, words, worst := loadText(t, file), must(tokenizer.NewWordPiece(file.Metadata)), 1.0
			for _, c := range testmodel.ExpectedOfEncoder(t, name).Texts {
				tokens := must(words.Single(c.Text, text.MaxTokens, false))
				if !slices.Equal(tokens, c.Tokens) {
					t.Errorf("%s, %q: got %v, want %v", name, c.Text, tokens, c.Tokens)
				}
				worst = min(worst, cosine(must(text.Encode(t.Context(), threads, []Input{{Tokens: tokens}}))[0], c.Mean))
			}
			t.Logf("%s %s: the least cosine is %.6f", name, quant, worst)
			if !(worst >= least) {
				t.Fail()
			}
		}
	}
}

func TestRealScores(t *testing.T) {
	threads := newThreads(t, fastest(), 2)
	for quant, most := range map[string]float64{"": 0.1, "bf16": 0.005} {
		file := open(t, testmodel.Real(t, "marco", quant))
		text, words, worst := loadText(t, file), must(tokenizer.NewWordPiece(file.Metadata)), 0.0
		for _, c := range testmodel.ExpectedOfEncoder(t, "marco").Pairs {
			tokens, secondAt, err := words.Pair(c.First, c.Second, text.MaxTokens, text.MaxTokens, false)
			score := must(text.Encode(t.Context(), threads, []Input{{must(tokens, err), secondAt}}))[0][0]
			worst = max(worst, math.Abs(float64(score-c.Score)))
		}
		t.Logf("%s: a logit is off by at most %.4f", quant, worst)
		if !(worst <= most) {
			t.Fail()
		}
	}
}

func realVision(t testing.TB, quant string) *Vision {
	return loadVision(t, open(t, must(checkpoint.Projector(open(t, testmodel.Real(t, "smolvlm", quant))))))
}

func TestRealSmolVLM(t *testing.T) {
	for quant, most := range map[string]float64{"": 0.05, "bf16": tolerance} {
		d := worstDistance(t, realVision(t, quant), "smolvlm")
		t.Logf("%s: off by %.5f", quant, d)
		if !(d <= most) {
			t.Fail()
		}
	}
}

func BenchmarkRealText(b *testing.B) {
	threads := newThreads(b, fastest(), runtime.GOMAXPROCS(0))
	for _, quant := range []string{"q8_0", "bf16"} {
		text := loadText(b, open(b, testmodel.Real(b, "minilm", quant)))
		for _, size := range [][2]int{{1, 16}, {32, 16}, {8, 256}} {
			count, length := size[0], size[1]
			tokens := make([]int32, length)
			for i := range tokens {
				tokens[i] = int32(1000 + 37*i)
			}
			inputs := slices.Repeat([]Input{{Tokens: tokens}}, count)
			b.Run(fmt.Sprintf("%s/%dx%d", quant, count, length), func(b *testing.B) {
				for b.Loop() {
					must(text.Encode(b.Context(), threads, inputs))
				}
				b.ReportMetric(float64(b.N*count*length)/b.Elapsed().Seconds(), "tokens/s")
			})
		}
	}
}

func BenchmarkRealTile(b *testing.B) {
	threads, pixels := newThreads(b, fastest(), runtime.GOMAXPROCS(0)), testmodel.Pixels(512, 512)
	for _, quant := range []string{"q8_0", "bf16"} {
		b.Run(quant, func(b *testing.B) {
			v := realVision(b, quant)
			for b.Loop() {
				must(v.Encode(b.Context(), threads, pixels, 512, 512))
			}
		})
	}
}

func cosine(a, b []float32) float64 { return dot(a, b) / math.Sqrt(dot(a, a)*dot(b, b)) }
