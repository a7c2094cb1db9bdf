package node_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestPromptLogprobsAreThoseOfTransformers(t *testing.T) {
	for _, name := range []string{"moe", "dense"} {
		want := testmodel.Expected(t, name)
		n := start(t, testmodel.GGUF(t, name, "bf16"), oneThread())
		got := run(t, n, parseJob(t, `{"prompt":%q,"prompt_logprobs":2,"max_tokens":0}`, want.Message))
		if len(got.PromptLogprobs) != len(want.Tokens) || len(got.Tokens) > 0 || got.FinishReason != client.FinishLength {
			t.Fatalf("%s: got %+v", name, got)
		}
		first := got.PromptLogprobs[0]
		if first.Token != want.Tokens[0] || first.Logprob != nil || first.Rank != 0 || first.Top != nil {
			t.Errorf("%s: the first token has %+v", name, first)
		}
		text := string(first.Bytes)
		for i, entry := range got.PromptLogprobs[1:] {
			const tolerance = 0.05 // KV has 16 bits here, and 32 in the reference
			logits, token := want.Logits[i], want.Tokens[i+1]
			total, surelyAbove, maybeAbove := 0.0, 0, 0
			for _, logit := range logits {
				total += math.Exp(float64(logit))
				if logit > logits[token]+tolerance {
					surelyAbove++
				}
				if logit > logits[token]-tolerance {
					maybeAbove++
				}
			}
			isNear := func(got, logit float32) bool { return math.Abs(float64(got-logit)+math.Log(total)) < tolerance }
			if entry.Token != token || !isNear(*entry.Logprob, logits[token]) || entry.Rank <= surelyAbove || entry.Rank > maybeAbove ||
				len(entry.Top) != 2 || !isNear(entry.Top[0].Logprob, slices.Max(logits)) {
				t.Errorf("%s: token %d has %v and %+v", name, i+1, *entry.Logprob, entry)
			}
			text += string(entry.Bytes)
		}
		if text != want.Prompt {
			t.Errorf("%s: the prompt reads %q, want %q", name, text, want.Prompt)
		}
	}
}

// The prompt fills the context, and its KV is in the prefix cache.
func TestPromptLogprobsHaveTheBitsOfDecode(t *testing.T) {
	const context = 400
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{Engine: engine.Config{Threads: 1, Context: context}})
	decoded := run(t, n, parseJob(t, `{"prompt":[7],"seed":1,"logprobs":20,"ignore_eos":true}`))
	job := client.Job{Prompt: client.Prompt{Tokens: append([]int32{7}, decoded.Tokens...)}, PromptLogprobs: new(20), MaxTokens: new(0)}
	scored := run(t, n, job)
	if len(scored.PromptLogprobs) != context {
		t.Fatalf("got %d entries", len(scored.PromptLogprobs))
	}
	same := cmp.Comparer(func(a, b client.Logprob) bool { return a.Token == b.Token && a.Logprob == b.Logprob })
	for i, want := range decoded.Logprobs {
		if got := scored.PromptLogprobs[i+1]; *got.Logprob != want.Logprob || !cmp.Equal(got.Top, want.Top, same) {
			t.Fatalf("token %d: got %v and %v, want %+v", i, *got.Logprob, got.Top, want)
		}
	}
	job.MaxTokens = new(1)
	if err := n.Orchestrator.Run(t.Context(), job, nil).Err(); !errors.Is(err, client.ErrContextExceeded) {
		t.Errorf("with no room for an answer: %v", err)
	}
}

func TestPromptLogprobsOutliveAFailure(t *testing.T) {
	l := newListener(t, node.ModelPipeline())
	l.work("", "prefill", "postprocess")
	l.work("", "decode")
	job := parseJob(t, `{"prompt":%q,"seed":1,"ignore_eos":true,"max_tokens":4}`, strings.Repeat("Score this. ", 20))
	_, wantStates := l.hear(job, 0)
	job.PromptLogprobs = new(1)
	want, _ := l.hear(job, 0)
	for failAt := range 5 {
		got, states := l.hear(job, failAt)
		if len(got.PromptLogprobs) != got.Usage.PromptTokens || !cmp.Equal(got.Output(), want.Output()) || !cmp.Equal(states, wantStates) {
			t.Errorf("after a failure at token %d: %.2000s", failAt, cmp.Diff(want.Output(), got.Output()))
		}
	}
}

func TestAPipelineThatLosesThePromptSaysSo(t *testing.T) {
	hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
	check(t, err)
	defer hub.Close()
	check(t, hub.Orchestrate(orchestrator.Config{Stages: []orchestrator.Stage{{Name: "mute"}}}))
	mute := stages.Func(func(context.Context, *stages.Task) error { return nil })
	worker, err := stages.Start(hub.Conn, stages.Config{}, stages.Spec{Name: "mute", Stage: mute})
	check(t, err)
	defer worker.Close()
	for field, value := range map[string]string{"tokenize": "true", "prompt_logprobs": "0"} {
		if got := run(t, hub, parseJob(t, `{"prompt":"Hi",%q:%s}`, field, value)).Warnings; len(got) != 1 || !strings.HasPrefix(got[0], field) {
			t.Errorf("%s: got %q", field, got)
		}
	}
}

func TestEchoAloneComputesNothing(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	got, text := run(t, n, parseJob(t, `{"prompt":"<|im_start|>日本","raw":true,"echo":true,"max_tokens":0}`)), ""
	for _, entry := range got.PromptLogprobs {
		text += string(entry.Bytes)
		if entry.Logprob != nil {
			t.Errorf("got %+v", entry)
		}
	}
	if text != "<|im_start|>日本" || got.Stats.Experts != nil {
		t.Errorf("got %q, with the experts %+v", text, got.Stats.Experts)
	}
}

func TestMinTokensAndStopTokens(t *testing.T) {
	const endToken = 2
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	ask := func(more string, args ...any) client.Result {
		return run(t, n, parseJob(t, `{"prompt":"Hi","seed":1,"temperature":0,"max_tokens":12,`+more+`}`, args...))
	}
	letter := run(t, n, parseJob(t, `{"prompt":"a","raw":true,"echo":true,"max_tokens":0}`)).PromptLogprobs[0].Token
	for _, c := range []struct {
		more   string
		liked  int32
		tokens int // of which only the last is liked
	}{
		{`"min_tokens":0`, endToken, 1},
		{`"min_tokens":1`, endToken, 2},
		{`"min_tokens":5`, endToken, 6},
		{`"stop_token_ids":[9,%[1]d]`, letter, 1},
		{`"stop_token_ids":[%[1]d],"min_tokens":3,"ignore_eos":true`, letter, 4},
	} {
		got := ask(c.more+`,"logit_bias":{"%[1]d":100}`, c.liked)
		if len(got.Tokens) != c.tokens || slices.Index(got.Tokens, c.liked) != c.tokens-1 || got.FinishReason != client.FinishStop ||
			got.Warnings != nil || c.tokens == 1 && got.Text != "" {
			t.Errorf("%s: got %v, %q, %q and %q", c.more, got.Tokens, got.Text, got.FinishReason, got.Warnings)
		}
	}
	if got := ask(`"min_tokens":5,"stop":"aa","logit_bias":{"%d":100}`, letter); got.Text != "aaaa" || len(got.Tokens) != 6 {
		t.Errorf("a stop string left %q of %d tokens", got.Text, len(got.Tokens))
	}
	got := ask(`"min_tokens":12,"response_format":{"type":"choice","choices":["yes"]}`)
	if got.Text != "yes" || len(got.Warnings) != 1 || !strings.HasPrefix(got.Warnings[0], "min_tokens") {
		t.Errorf("a short format gave %q and %q", got.Text, got.Warnings)
	}
	got = ask(`"min_tokens":5,"response_format":{"type":"regex","regex":"a+"},"logit_bias":{"%d":100}`, endToken)
	if len(got.Tokens) != 6 || got.Warnings != nil {
		t.Errorf("a format that may go on gave %v and %q", got.Tokens, got.Warnings)
	}
}

func TestScoringFieldsAreChecked(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	for more, want := range map[string]string{
		`"max_tokens":0`:                      "max_tokens must be from 1",
		`"min_tokens":-1`:                     "min_tokens must be from 0",
		`"min_tokens":5,"max_tokens":4`:       "min_tokens must be from 0 to 4",
		`"stop_token_ids":[1,-1]`:             "stop_token_ids[1] is -1",
		`"stop_token_ids":[1,999999]`:         "stop_token_ids[1] is 999999",
		`"stop_token_ids":[1,null]`:           "stop_token_ids must be an array of token ids",
		`"prompt_logprobs":21`:                "prompt_logprobs must be from 0 to 20",
		`"prompt_logprobs":0,"tokenize":true`: "cannot give prompt_logprobs",
		`"add_special_tokens":false`:          "add_special_tokens needs raw",
	} {
		job, err := parse.Job([]byte(`{"prompt":"Hi",` + more + `}`))
		if err == nil {
			err = n.Orchestrator.Run(t.Context(), job, nil).Err()
		}
		if !errors.Is(err, client.ErrInvalidJob) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", more, err, want)
		}
	}
}
