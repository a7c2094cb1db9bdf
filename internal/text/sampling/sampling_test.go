package sampling

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

func normalLogits(n int, seed uint64) []float32 {
	random := rand.New(rand.NewPCG(seed, 0))
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(3 * random.NormFloat64())
	}
	return logits
}

func next(t rapid.TB, s *Sampler, logits []float32) Choice {
	choice, err := s.Next(logits)
	if err != nil {
		t.Fatal(err)
	}
	return choice
}

// distribution is the textbook form: a full sort, then each filter in turn.
func distribution(set Settings, logits []float32) map[int32]float64 {
	var order []int32
	for token := range logits {
		order = append(order, int32(token))
	}
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
	if set.TopK > 0 {
		order = order[:min(set.TopK, len(order))]
	}
	weight := func(token int32) float64 { return math.Exp(float64(logits[token]-logits[order[0]]) / set.Temperature) }
	var total, kept float64
	for _, token := range order {
		total += weight(token)
	}
	shares := map[int32]float64{}
	for _, token := range order {
		if kept < set.TopP*total && weight(token) >= set.MinP {
			shares[token] = weight(token)
			kept += weight(token)
		}
	}
	for token := range shares {
		shares[token] /= kept
	}
	return shares
}

func TestDrawsFollowTheFilteredDistribution(t *testing.T) {
	const draws = 4000
	logits := normalLogits(300, 1)
	for _, set := range []Settings{
		{Temperature: 1, TopP: 1},
		{Temperature: 2, TopP: 1, MinP: 0.2},
		{Temperature: 1.5, TopP: 1, TopK: 5},
		{Temperature: 1.5, TopP: 0.7, TopK: 20},
		{Temperature: 0.7, TopP: 0.9},
		{Temperature: 4, TopP: 0.8}, // a nucleus larger than the first guess
		{Temperature: 3, TopP: 0.9, TopK: 1000, MinP: 0.3},
	} {
		want := distribution(set, logits)
		counts := map[int32]float64{}
		sampler := New(set, nil, nil)
		for range draws {
			counts[next(t, sampler, logits).Token]++
		}
		for token := range int32(len(logits)) {
			mean := draws * want[token]
			if off := math.Abs(counts[token] - mean); mean == 0 && off > 0 || off > 4*math.Sqrt(mean)+2 {
				t.Errorf("%+v: token %d drawn %v times, want about %.1f", set, token, counts[token], mean)
			}
		}
	}
}

func TestRebuiltSamplerContinuesAlike(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		set := Settings{
			Seed: rapid.Uint64().Draw(t, "seed"), Temperature: rapid.Float64Range(0, 3).Draw(t, "temperature"),
			TopK: rapid.IntRange(0, 120).Draw(t, "top_k"), TopP: rapid.Float64Range(0, 1).Draw(t, "top_p"),
			MinP:              rapid.Float64Range(0, 1).Draw(t, "min_p"),
			RepetitionPenalty: rapid.Float64Range(0, 2).Draw(t, "repetition"),
			PresencePenalty:   rapid.Float64Range(-2, 2).Draw(t, "presence"),
			FrequencyPenalty:  rapid.Float64Range(-2, 2).Draw(t, "frequency"),
		}
		prompt := rapid.SliceOfN(rapid.Int32Range(0, 99), 1, 20).Draw(t, "prompt")
		logits := normalLogits(100, set.Seed)
		running := New(set, prompt, nil)
		var answer []int32
		for range 10 {
			token := next(t, running, logits).Token
			if rebuilt := next(t, New(set, prompt, answer), logits).Token; rebuilt != token {
				t.Fatalf("after %v: rebuilt sampler chose %d, running one %d", answer, rebuilt, token)
			}
			answer = append(answer, token)
		}
	})
}

func TestPenalties(t *testing.T) {
	for _, c := range []struct {
		set            Settings
		logits         []float32
		prompt, answer []int32
		want           int32
	}{
		{Settings{}, []float32{1, 2, 2}, nil, nil, 1},
		{Settings{RepetitionPenalty: 2}, []float32{3, 2}, []int32{0}, nil, 1},
		{Settings{RepetitionPenalty: 2}, []float32{3, 1}, []int32{0, 0}, []int32{0}, 0},
		{Settings{RepetitionPenalty: 2}, []float32{-2, -3}, nil, []int32{0}, 1},
		{Settings{PresencePenalty: 2}, []float32{3, 2}, []int32{0}, nil, 0},
		{Settings{PresencePenalty: 2}, []float32{3, 2}, nil, []int32{0}, 1},
		{Settings{PresencePenalty: 0.6}, []float32{3, 2}, nil, []int32{0, 0}, 0},
		{Settings{FrequencyPenalty: 0.6}, []float32{3, 2}, nil, []int32{0, 0}, 1},
		{Settings{RepetitionPenalty: 1e-300}, []float32{1, 2}, []int32{0}, nil, 0},
	} {
		if got := next(t, New(c.set, c.prompt, c.answer), c.logits).Token; got != c.want {
			t.Errorf("%+v: chose %d", c, got)
		}
	}
}

func TestLogprobsAreTheModelsOwn(t *testing.T) {
	logits := normalLogits(5000, 2)
	want := distribution(Settings{Temperature: 1, TopP: 1}, logits)
	sampler := New(Settings{Temperature: 2, TopP: 1, PresencePenalty: 2, Logprobs: true, Alternatives: 3}, nil, nil)
	largest := slices.Sorted(slices.Values(logits))[len(logits)-3:]
	for range 20 {
		choice := next(t, sampler, logits)
		for _, got := range append([]Scored{{choice.Token, choice.Logprob}}, choice.Top...) {
			if math.Abs(float64(got.Score)-math.Log(want[got.Token])) > 1e-5 {
				t.Fatalf("token %d has %v, want %v", got.Token, got.Score, math.Log(want[got.Token]))
			}
		}
		for rank, logit := range largest {
			if logits[choice.Top[2-rank].Token] != logit {
				t.Fatalf("alternatives %v are not the likeliest", choice.Top)
			}
		}
	}
}

var modes = map[string]Settings{
	"greedy":   {},
	"top_k":    {Temperature: 1, TopK: 64, TopP: 0.95},
	"top_p":    {Temperature: 0.7, TopP: 0.9},
	"whole":    {Temperature: 1, TopP: 1},
	"logprobs": {Logprobs: true, Alternatives: 20},
}

func TestBrokenLogitsAreAnError(t *testing.T) {
	inf := float32(math.Inf(1))
	for name, set := range modes {
		for _, bad := range []float32{float32(math.NaN()), inf} {
			for _, at := range []int{0, 500, 1002} {
				logits := normalLogits(1003, 3)
				logits[at] = bad
				if _, err := New(set, nil, nil).Next(logits); !errors.Is(err, ErrNotFinite) {
					t.Errorf("%s with %v at %d: %v", name, bad, at, err)
				}
			}
		}
		if got := next(t, New(set, nil, nil), []float32{-inf, 1, -inf}).Token; got != 1 {
			t.Errorf("%s chose the impossible token %d", name, got)
		}
	}
}

func BenchmarkNext(b *testing.B) {
	for _, vocab := range []int{49155, 250000} {
		for name, set := range modes {
			b.Run(fmt.Sprint(name, "/", vocab), func(b *testing.B) {
				logits, sampler := normalLogits(vocab, 5), New(set, nil, nil)
				for b.Loop() {
					next(b, sampler, logits)
				}
			})
		}
	}
}

func TestAWaitingSamplerHoldsNothingOfTheVocabularysSize(t *testing.T) {
	live := func() int {
		runtime.GC()
		runtime.GC() // empties the pool
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	logits := make([]float32, 20_000) // all equal, so the nucleus is most of them
	samplers := make([]*Sampler, 20)
	before := live()
	for i := range samplers {
		samplers[i] = New(Settings{Temperature: 1, TopP: 0.9, Bias: map[int32]float64{1: 1}, Logprobs: true, Alternatives: 20}, nil,
			nil)
		if _, err := samplers[i].Next(logits); err != nil {
			t.Fatal(err)
		}
	}
	if each := (live() - before) / len(samplers); each > 4<<10 {
		t.Errorf("each sampler holds %d bytes", each)
	}
	runtime.KeepAlive(samplers)
	runtime.KeepAlive(logits)
}
