package node_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
)

func summary(t *testing.T, n *node.Node) metrics.Summary {
	s, err := n.Orchestrator.Summary(t.Context())
	check(t, err)
	return s
}

func TestTokenize(t *testing.T) {
	want := testmodel.Expected(t, "moe")
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{Engine: engine.Config{Threads: 1, Context: 256}})
	got := run(t, n, parseJob(t, `{"prompt":%q,"tokenize":true}`, want.Message))
	if !slices.Equal(got.Tokens, want.Tokens) || *got.Usage != (client.Usage{PromptTokens: len(want.Tokens)}) || got.Text != "" {
		t.Errorf("got %+v, want %v", got, want.Tokens)
	}
	const far = 50_000
	got = run(t, n, parseJob(t, `{"prompt":%q,"raw":true,"tokenize":true}`, strings.Repeat("<|im_end|>", far)))
	if len(got.Tokens) != far || got.Usage.PromptTokens != far {
		t.Errorf("got %d tokens and %+v", len(got.Tokens), got.Usage)
	}
	if s := summary(t, n); s.PromptTokens != 0 || s.CompletionTokens != 0 {
		t.Errorf("the summary counts %d and %d tokens", s.PromptTokens, s.CompletionTokens)
	}

	const withTools = `{"messages":[{"role":"user","content":"Hi"}],"tools":[{"function":{"name":"a"}}],"max_tokens":1,%s}`
	n = start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	var computed []int32
	for _, entry := range run(t, n, parseJob(t, withTools, `"echo":true`)).PromptLogprobs {
		computed = append(computed, entry.Token)
	}
	if got := run(t, n, parseJob(t, withTools, `"tokenize":true`)); !slices.Equal(got.Tokens, computed) {
		t.Errorf("got %v, and the job itself has %v", got.Tokens, computed)
	}
}

func TestTokenizeNamesWhatThePromptLacks(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	got := run(t, n, parseJob(t, `{"messages":[{"role":"user","name":"Ann","content":"Hi"}],"tokenize":true}`))
	if len(got.Warnings) != 1 || !strings.HasPrefix(got.Warnings[0], "messages[0].name") {
		t.Errorf("got %q", got.Warnings)
	}
}

func TestTokenizeHasALimit(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	job := client.Job{Prompt: client.Prompt{Text: strings.Repeat("1 ", 1<<20+1)}, Raw: true, Tokenize: true}
	if err := n.Orchestrator.Run(t.Context(), job, nil).Err(); !errors.Is(err, client.ErrContextExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAddSpecialTokens(t *testing.T) {
	file := open(t, testmodel.GGUF(t, "moe", "q8_0"))
	file.Metadata["tokenizer.ggml.add_bos_token"], file.Metadata["tokenizer.ggml.bos_token_id"] = true, uint32(1)
	n, err := node.StartLocal(t.Context(), file, oneThread())
	check(t, err)
	defer n.Close()
	for value, want := range map[string][]int32{"null": {1, 2}, "true": {1, 2}, "false": {2}} {
		got := run(t, n, parseJob(t, `{"prompt":"<|im_end|>","raw":true,"tokenize":true,"add_special_tokens":%s}`, value))
		if !slices.Equal(got.Tokens, want) {
			t.Errorf("%s: got %v, want %v", value, got.Tokens, want)
		}
	}
}

func TestTokenizeWaitsForNoOtherJob(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{Engine: engine.Config{Threads: 1, MaxBatch: 1}})
	ctx, release := context.WithCancel(t.Context())
	defer release()
	isHeld, done := make(chan struct{}), make(chan []client.Result, 1)
	go func() {
		s := n.Model.Engine.NewSequence()
		defer s.Release()
		_, _ = s.Extend(t.Context(), []int32{1}, func([]float32) (int32, bool) { // which holds up the engine's loop
			close(isHeld)
			<-ctx.Done()
			return 0, false
		})
	}()
	<-isHeld
	others := slices.Repeat([]client.Job{parseJob(t, `{"prompt":"Hi","max_tokens":2}`)}, 3)
	go func() { done <- runTogether(t, n, others) }()
	eventually(t, "a job waits for decode", func() bool { return summary(t, n).Waiting > 0 })
	if got := run(t, n, parseJob(t, `{"prompt":"Hi","tokenize":true,"timeout_s":60}`)); len(got.Tokens) == 0 {
		t.Errorf("got %+v", got)
	}
	release()
	<-done
}
