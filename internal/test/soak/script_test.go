//go:build integration && linux

package soak

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
)

// turn is a job, and what one undisturbed process answers.
type turn struct {
	job  client.Job
	want client.Result
}

// conversation has turns whose prompts start with all of the turn before, and its answer.
type conversation []turn

// script makes conversations, which start with one of a few system prompts. Their answers come from `sluice run`, with all experts in
// memory and no prefix cache.
func script(t *testing.T, program, model string, seed uint64) []conversation {
	const count, turns = 32, 3
	random := rand.New(rand.NewPCG(seed, 1))
	words := func(least, most int) []int32 {
		tokens := make([]int32, least+random.IntN(most-least))
		for i := range tokens {
			tokens[i] = 10 + random.Int32N(300) // not the special ones
		}
		return tokens
	}
	systems := [][]int32{nil, words(70, 130), words(200, 400)}
	conversations := make([]conversation, count)
	for range turns {
		var jobs, results bytes.Buffer
		for i, c := range conversations {
			start := systems[i%len(systems)]
			if len(c) > 0 {
				last := c[len(c)-1]
				start = slices.Concat(last.job.Prompt.Tokens, last.want.Tokens)
			}
			maxTokens := 2 + random.IntN(40)
			if random.IntN(10) == 0 {
				maxTokens += 200 // so that faults meet it in mid-answer
			}
			job := client.Job{
				ID: fmt.Sprint(i), Prompt: client.Prompt{Tokens: slices.Concat(start, words(5, 70))}, MaxTokens: &maxTokens,
				Seed: new(int64(random.Int32())), IgnoreEOS: true, Logprobs: new(0), PresencePenalty: 0.5,
			}
			conversations[i] = append(c, turn{job: job})
			check(t, json.NewEncoder(&jobs).Encode(job))
		}
		var log bytes.Buffer
		run := sluice(program, t.TempDir(), "run", "--model", model, "--memory", "512M", "--prefix-cache", "off", "--jobs", "-")
		run.Stdin, run.Stdout, run.Stderr = &jobs, &results, &log
		if err := run.Run(); err != nil {
			t.Fatalf("%v: %s", err, &log)
		}
		decoder := json.NewDecoder(&results)
		for _, c := range conversations {
			last := &c[len(c)-1]
			check(t, decoder.Decode(&last.want))
			if n := *last.job.MaxTokens; len(last.want.Tokens) != n || len(last.want.Logprobs) != n {
				t.Fatalf("the undisturbed answer should have %d tokens: %+v", n, last.want)
			}
		}
	}
	return conversations
}

// isAnsweredBy reports whether a result has the undisturbed tokens, text and log-probabilities.
func (t turn) isAnsweredBy(got client.Result) bool {
	sameLogprob := func(a, b client.Logprob) bool { return a.Token == b.Token && a.Logprob == b.Logprob }
	return slices.Equal(got.Tokens, t.want.Tokens) && got.Text == t.want.Text && got.FinishReason == t.want.FinishReason &&
		slices.EqualFunc(got.Logprobs, t.want.Logprobs, sameLogprob) && got.Lossy == nil && got.Model == t.job.Model &&
		got.Usage != nil && got.Usage.PromptTokens == t.want.Usage.PromptTokens && got.Usage.CompletionTokens == len(got.Tokens)
}
