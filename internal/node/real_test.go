//go:build integration

package node_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// greedyAnswer is transformers' answer. A margin is the log-probability by which a token beat the second best.
type greedyAnswer struct {
	Model, Prompt, Date, Text string
	PromptTokens              []int32 `json:"prompt_tokens"`
	Tokens                    []int32
	Logprobs, Margins         []float64
}

func TestRealGreedyTokensAreThoseOfTransformers(t *testing.T) {
	var answers []greedyAnswer
	data, err := os.ReadFile("testdata/greedy.json")
	check(t, err)
	check(t, json.Unmarshal(data, &answers))
	for _, model := range []string{"granite", "smol"} {
		t.Run(model, func(t *testing.T) {
			n := start(t, testmodel.Real(t, model, "bf16"), node.Local{})
			for _, want := range answers {
				if want.Model == model {
					compareGreedy(t, n, want)
				}
			}
		})
	}
}

func compareGreedy(t *testing.T, n *node.Node, want greedyAnswer) {
	const (
		tolerance = 0.1
		// An empirical bound. Our KV is f16 and the reference's is float32, but no difference has been traced to its cause.
		logprobTolerance = 0.3
	)
	job := client.Job{Prompt: client.Prompt{Text: want.Prompt}, Date: want.Date, Temperature: new(0.0), Logprobs: new(0)}
	worst := 0.0
	for at := 0; at < len(want.Tokens); {
		job.MaxTokens = new(len(want.Tokens) - at)
		got := run(t, n, job)
		if got.Usage.PromptTokens != len(want.PromptTokens)+at {
			t.Fatalf("%q: the prompt has %d tokens, want %d", want.Prompt, got.Usage.PromptTokens, len(want.PromptTokens)+at)
		}
		if slices.Equal(got.Tokens, want.Tokens) && got.Text != want.Text {
			t.Errorf("got text %q, want %q", got.Text, want.Text)
		}
		for _, chosen := range got.Logprobs {
			same := chosen.Token == want.Tokens[at]
			if !same && want.Margins[at] > tolerance {
				t.Fatalf("%q: token %d is %d, want %d, which leads by %v", want.Prompt, at, chosen.Token, want.Tokens[at],
					want.Margins[at])
			}
			worst = max(worst, math.Abs(float64(chosen.Logprob)-want.Logprobs[at]))
			at++
			if !same {
				break
			}
		}
		// After a near tie that went the other way, go on from the reference's tokens.
		job.Prompt = client.Prompt{Tokens: slices.Concat(want.PromptTokens, want.Tokens[:at])}
	}
	t.Logf("%q: log-probabilities differ by at most %.4f", want.Prompt, worst)
	if worst > logprobTolerance {
		t.Fail()
	}
}

// BenchmarkRealStream is for profiles of the whole pipeline: go test -tags integration -run - -bench RealStream -cpuprofile FILE
func BenchmarkRealStream(b *testing.B) {
	const tokens = 128
	n := start(b, testmodel.Real(b, "granite", "q8_0"), node.Local{})
	n.Model.TuneRuntime()
	job := parseJob(b, `{"prompt":"Why is the sky blue?","max_tokens":%d,"ignore_eos":true}`, tokens)
	run(b, n, job) // loads the experts
	for b.Loop() {
		run(b, n, job)
	}
	b.ReportMetric(float64(b.N*tokens)/b.Elapsed().Seconds(), "tokens/s")
}
