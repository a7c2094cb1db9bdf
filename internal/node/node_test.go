package node_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *gguf.File {
	t.Helper()
	file, err := gguf.Open(path)
	check(t, err)
	return file
}

// start runs a pipeline until the test ends, when it must hold no KV.
func start(t testing.TB, path string, local node.Local) *node.Node {
	t.Helper()
	n, err := node.StartLocal(t.Context(), open(t, path), local)
	check(t, err)
	t.Cleanup(func() {
		defer n.Close()
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		n.Drain(ctx)
		if left := n.Model.Engine.Snapshot(); left.Sequences != 0 || left.KVBytes != 0 || ctx.Err() != nil {
			t.Errorf("%d sequences with %d bytes of KV are left (%v)", left.Sequences, left.KVBytes, ctx.Err())
		}
	})
	return n
}

func oneThread() node.Local { return node.Local{Engine: engine.Config{Threads: 1}} }

// run demands success, and that the deltas add up to the result.
func run(t testing.TB, n *node.Node, job client.Job) client.Result {
	t.Helper()
	var streamed client.Result
	job.Stream = true
	result := n.Orchestrator.Run(t.Context(), job, func(delta client.Delta) error {
		streamed.Text += delta.Text
		streamed.Tokens = append(streamed.Tokens, delta.Tokens...)
		streamed.PromptLogprobs = append(streamed.PromptLogprobs, delta.PromptLogprobs...)
		return nil
	})
	if result.Error != nil || streamed.Text != result.Text || !slices.Equal(streamed.Tokens, result.Tokens) ||
		!reflect.DeepEqual(streamed.PromptLogprobs, result.PromptLogprobs) {
		t.Errorf("streamed %q, and got %q with error %v", streamed.Text, result.Text, result.Err())
	}
	return result
}

func runTogether(t testing.TB, n *node.Node, jobs []client.Job) []client.Result {
	results := make([]client.Result, len(jobs))
	var running sync.WaitGroup
	for i, job := range jobs {
		running.Go(func() { results[i] = run(t, n, job) })
	}
	running.Wait()
	return results
}

func parseJob(t testing.TB, format string, args ...any) client.Job {
	t.Helper()
	job, err := parse.Job(fmt.Appendf(nil, format, args...))
	check(t, err)
	return job
}

func TestGreedyTokensAreThoseOfTransformers(t *testing.T) {
	for _, name := range []string{"moe", "dense"} {
		want := testmodel.Expected(t, name)
		n := start(t, testmodel.GGUF(t, name, "bf16"), oneThread())
		got := run(t, n, parseJob(t, `{"prompt":%q,"temperature":0,"ignore_eos":true,"max_tokens":%d}`, want.Message,
			len(want.Greedy)))
		usage := client.Usage{PromptTokens: len(want.Tokens), CompletionTokens: len(want.Greedy)}
		if !slices.Equal(got.Tokens, want.Greedy) || *got.Usage != usage || got.FinishReason != client.FinishLength {
			t.Errorf("%s: got %v, %+v and %q, want %v and %+v", name, got.Tokens, got.Usage, got.FinishReason, want.Greedy, usage)
		}
		if total := got.Stats.E2E.TotalTokens; total != len(want.Tokens)+len(want.Greedy) {
			t.Errorf("%s: the stats count %d tokens", name, total)
		}
	}
}

func TestHowAnAnswerEnds(t *testing.T) {
	const context = 300
	for _, transfer := range []string{"auto", "nats"} {
		n := start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{
			Engine: engine.Config{Threads: 1, Context: context}, Worker: stages.Config{Transfer: transfer},
		})
		ask := func(more string, args ...any) client.Result {
			return run(t, n, parseJob(t, `{"prompt":"Hi","temperature":100,"top_k":0,"top_p":1,"logprobs":1,`+more+`}`, args...))
		}

		whole := ask(`"seed":1,"ignore_eos":true,"max_tokens":100000`)
		if whole.FinishReason != client.FinishLength || whole.Usage.PromptTokens+len(whole.Tokens) != context {
			t.Fatalf("a job with too many max_tokens ended with %q and %+v", whole.FinishReason, whole.Usage)
		}
		letters := []rune(whole.Text)
		for _, from := range []int{0, 1, 40} {
			stop := string(letters[from : from+4])
			job := parseJob(t, `{"prompt":"Hi","temperature":100,"top_k":0,"top_p":1,"logprobs":1,"seed":1,"ignore_eos":true}`)
			job.Stop = []string{"never said", stop}
			got := run(t, n, job)
			want, _, _ := strings.Cut(whole.Text, stop)
			if got.Text != want || got.FinishReason != client.FinishStop ||
				!slices.Equal(got.Tokens, whole.Tokens[:len(got.Tokens)]) ||
				got.Usage.CompletionTokens != len(got.Tokens) || len(got.Logprobs) != len(got.Tokens) {
				t.Errorf("stop %q: got %q, %q and %+v, want %q", stop, got.Text, got.FinishReason, got.Usage, want)
			}
		}

		const endToken = 2
		for seed := 0; ; seed++ {
			if end := slices.Index(ask(`"seed":%d,"ignore_eos":true`, seed).Tokens, endToken); end >= 0 {
				if got := ask(`"seed":%d`, seed); len(got.Tokens) != end+1 || got.FinishReason != client.FinishStop {
					t.Errorf("the end token is number %d, and the job ended with %q after %d", end, got.FinishReason,
						len(got.Tokens))
				}
				break
			} else if seed == 30 {
				t.Fatal("no seed gives the end token")
			}
		}

		for more, want := range map[string]int{`"max_tokens":1`: 1, `"final_stage":"prefill"`: 1,
			`"final_stage":"decode","max_tokens":5`: 5} {
			if got := ask(`"seed":1,"ignore_eos":true,` + more); !slices.Equal(got.Tokens, whole.Tokens[:want]) ||
				got.FinishReason != client.FinishLength {
				t.Errorf("%s: got %v and %q", more, got.Tokens, got.FinishReason)
			}
		}
	}
}

func TestCancelledJobsReleaseTheirKV(t *testing.T) {
	for _, transfer := range []string{"auto", "shm", "nats"} {
		local := oneThread()
		local.Worker.Transfer = transfer
		n := start(t, testmodel.GGUF(t, "moe", "q8_0"), local)
		for try, cancelled := 0, 0; cancelled < 3; try++ { // on a busy machine a job may end before its caller is heard
			ctx, cancel := context.WithCancel(t.Context())
			seen := 0
			result := n.Orchestrator.Run(ctx, parseJob(t, `{"prompt":"Hi","ignore_eos":true,"stream":true}`),
				func(client.Delta) error {
					seen++
					if seen > cancelled {
						cancel()
					}
					return ctx.Err()
				})
			cancel()
			if errors.Is(result.Err(), client.ErrCancelled) {
				cancelled++
			} else if result.Error != nil || try == 20 {
				t.Fatalf("%s: got %v", transfer, result.Err())
			}
		}
	}
}

func TestModelWithABrokenTemplateServesRawPrompts(t *testing.T) {
	file := open(t, testmodel.GGUF(t, "dense", "q8_0"))
	file.Metadata["tokenizer.chat_template"] = "{% if %"
	n, err := node.StartLocal(t.Context(), file, oneThread())
	check(t, err)
	defer n.Close()
	err = n.Orchestrator.Run(t.Context(), parseJob(t, "Hi"), nil).Err()
	if !errors.Is(err, client.ErrInvalidJob) || !strings.Contains(err.Error(), `"raw": true`) {
		t.Errorf("got %v", err)
	}
	if got := run(t, n, parseJob(t, `{"prompt":"<|im_start|>","raw":true,"max_tokens":2}`)); got.Usage.PromptTokens != 1 {
		t.Errorf("a raw special token became %d tokens", got.Usage.PromptTokens)
	}
}
