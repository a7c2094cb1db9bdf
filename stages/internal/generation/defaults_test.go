package generation

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

func TestNegativeDefaultsMeanWhatTheyDoInLlamaCpp(t *testing.T) {
	got := ReadDefaults(gguf.Metadata{"general.sampling.top_k": int32(-1), "general.sampling.temp": float32(-1)})
	if got.TopK != 0 || got.Temperature != 0 || got.TopP != 0.95 {
		t.Errorf("got %+v", got)
	}
}

func TestTheCheckpointsPenaltyCountsItsLastTokens(t *testing.T) {
	for _, c := range []struct {
		last int32
		job  client.Job
		want int32 // the likeliest token that has no penalty
	}{
		{0, client.Job{}, 0}, {1, client.Job{}, 1}, {2, client.Job{}, 1}, {3, client.Job{}, 2}, {-1, client.Job{}, 3},
		{1, client.Job{RepetitionPenalty: new(9.0)}, 3},
		{1, client.Job{RepetitionPenalty: new(9.0), RepetitionWindow: 3}, 2}, {3, client.Job{RepetitionWindow: 1}, 1},
	} {
		defaults := ReadDefaults(gguf.Metadata{
			"general.sampling.temp": 0, "general.sampling.penalty_repeat": 9, "general.sampling.penalty_last_n": c.last,
		})
		sampler := defaults.Sampler([]int32{2, 1, 0},
			&Answer{Job: &c.job, Vocabulary: new(tokenizer.Vocabulary), Tokens: []int32{0}})
		if got, err := sampler.Next([]float32{4, 3, 2, 1}); err != nil || got.Token != c.want {
			t.Errorf("the last %d: got %d and %v, want %d", c.last, got.Token, err, c.want)
		}
	}
}

func TestSamplersThatAreOnAndIgnoredAreNamed(t *testing.T) {
	got := IgnoredDefaults(gguf.Metadata{"general.sampling.mirostat": int32(2), "general.sampling.xtc_probability": float32(0)})
	if !slices.Equal(got, []string{"general.sampling.mirostat"}) {
		t.Errorf("got %v", got)
	}
}
