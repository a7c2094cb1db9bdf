package sampling

import (
	"math"

	"github.com/sluice/sluice/internal/portable"
)

// Scorer turns logits into log-probabilities. A sampled token and a given one get the same bits from it. The zero value is
// ready, and is not safe for concurrent use.
type Scorer struct {
	likeliest ranking
}

// Score returns a token's log-probability, with up to so many of the likeliest tokens.
func (s *Scorer) Score(logits []float32, token int32, alternatives int) (Choice, error) {
	top, err := s.likeliest.topK(logits, max(1, alternatives))
	if err != nil {
		return Choice{}, err
	}
	peak := float64(top[0].Score)
	logTotal := portable.Log(softmax{peak: peak, scale: 1}.total(logits))
	logprob := func(logit float32) float32 { return float32(max(float64(logit)-peak-logTotal, -math.MaxFloat32)) }
	for i := range top {
		top[i].Score = logprob(top[i].Score)
	}
	return Choice{token, logprob(logits[token]), top[:min(len(top), alternatives)]}, nil
}

// Rank counts the tokens that are at least as likely as this one, itself included, as vLLM does.
func Rank(logits []float32, token int32) (rank int) {
	own := logits[token]
	for _, logit := range logits {
		if logit >= own {
			rank++
		}
	}
	return rank
}
