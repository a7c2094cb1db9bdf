// Package perplexity measures how well a model predicts a text, by llama-perplexity's method, so that the
// two programs' figures can be compared. The text is cut into windows. Each is computed on its own, and
// only its second half is scored, so that every scored token has some context.
package perplexity

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/engine"
)

// minWindow is the shortest window that scores two tokens.
const minWindow = 6

// Options say how to cut the text.
type Options struct {
	Window  int     // tokens
	Windows int     // the most to score, or 0 for all
	Start   []int32 // the model's start token, if it wants one; it replaces each window's first
	// Decode takes the scored half one token at a time, as an answer is made. That changes the result
	// only under a lossy setting that applies to decode alone.
	Decode bool
}

// Count returns the number of windows that are scored in a text of so many tokens.
func (o Options) Count(tokens int) int {
	whole := tokens / max(1, o.Window)
	return min(whole, cmp.Or(o.Windows, whole))
}

// Result is a perplexity with its standard error.
type Result struct {
	Perplexity    float64 `json:"perplexity"`
	StandardError float64 `json:"standard_error"`
	Windows       int     `json:"windows"`
	ScoredTokens  int     `json:"scored_tokens"`
}

// Measure scores tokens, and reports after each window.
func Measure(ctx context.Context, e *engine.Engine, tokens []int32, o Options, report func(done int)) (Result, error) {
	if o.Window < minWindow || o.Window > e.Info().Context {
		return Result{}, fmt.Errorf("a window must have from %d to %d tokens, not %d", minWindow, e.Info().Context, o.Window)
	}
	windows := o.Count(len(tokens))
	if windows == 0 {
		return Result{}, fmt.Errorf("the text has %d tokens, less than one window of %d; give a longer text or a shorter --window",
			len(tokens), o.Window)
	}
	var count, sum, squares float64
	for i := range windows {
		window := slices.Clone(tokens[i*o.Window:][:o.Window])
		copy(window, o.Start)
		err := score(ctx, e, window, o.Decode, func(loss float64) {
			count, sum, squares = count+1, sum+loss, squares+loss*loss
		})
		if err != nil {
			return Result{}, err
		}
		report(i + 1)
	}
	mean := sum / count
	perplexity, variance := math.Exp(mean), max(0, squares/count-mean*mean)
	return Result{perplexity, perplexity * math.Sqrt(variance/(count-1)), windows, int(count)}, nil
}

// score reports the negative log-probability of each token after the middle one.
func score(ctx context.Context, e *engine.Engine, window []int32, decode bool, each func(loss float64)) (err error) {
	s := e.NewSequence()
	defer s.Release()
	seen := len(window) / 2
	if !decode {
		_, err = s.Score(ctx, window[:len(window)-1], seen, func(i int, logits []float32) { each(loss(logits, window[i+1])) })
		return err
	}
	_, err = s.Extend(ctx, window[:seen+1], func(logits []float32) (int32, bool) {
		seen++
		each(loss(logits, window[seen]))
		return window[seen], seen < len(window)-1
	})
	return err
}

func loss(logits []float32, token int32) float64 {
	peak, sum := slices.Max(logits), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit - peak))
	}
	return math.Log(sum) - float64(logits[token]-peak)
}
