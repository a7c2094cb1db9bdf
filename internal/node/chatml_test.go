package node_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// sharedLog is a log that a test can read while a node runs.
type sharedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *sharedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *sharedLog) has(words string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), words)
}

func TestAModelWithoutATemplateChatsInChatML(t *testing.T) {
	for _, hasMarkers := range []bool{true, false} {
		file := open(t, testmodel.GGUF(t, "dense", "q8_0"))
		delete(file.Metadata, "tokenizer.chat_template")
		// As in a base model, the end of a turn is not among the ends that the file names.
		file.Metadata["tokenizer.ggml.eos_token_id"], file.Metadata["tokenizer.ggml.eos_token_ids"] = uint32(0), []int32{0}
		tokens, _ := file.Metadata.Texts("tokenizer.ggml.tokens")
		end := slices.Index(tokens, "<|im_end|>")
		if !hasMarkers { // one token of plain text lets a bias spell the marker out
			tokens[end], file.Metadata["tokenizer.ggml.token_type"].([]int32)[end] = "Bye<|im_end|>more", 4
		}
		var log sharedLog
		local := oneThread()
		local.Engine.Log = slog.New(slog.NewTextHandler(&log, nil))
		n, err := node.StartLocal(t.Context(), file, local)
		check(t, err)
		defer n.Close()
		if !log.has("chats use ChatML") {
			t.Error("the log does not say so")
		}

		const greedy = `"temperature":0,"max_tokens":4,"logprobs":0`
		chat := run(t, n, parseJob(t, `{"prompt":"Hi",%s}`, greedy))
		raw := run(t, n, parseJob(t, `{"raw":true,"prompt":"<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",%s}`,
			greedy))
		if chat.Usage.PromptTokens != raw.Usage.PromptTokens || chat.Logprobs[0].Logprob != raw.Logprobs[0].Logprob {
			t.Errorf("the chat gave %+v, and ChatML %+v", chat, raw)
		}

		ended := run(t, n, parseJob(t, `{"prompt":"Hi","logit_bias":{"%d":100},%s}`, end, greedy))
		if want := map[bool]string{false: "Bye"}[hasMarkers]; ended.FinishReason != client.FinishStop || ended.Text != want {
			t.Errorf("the answer %q ended for %s", ended.Text, ended.FinishReason)
		}
		if got := run(t, n, parseJob(t, `{"prompt":"Hi","raw":true,"logit_bias":{"%d":100},%s}`, end, greedy)); !hasMarkers &&
			got.FinishReason != client.FinishLength {
			t.Errorf("the raw answer %q ended for %s", got.Text, got.FinishReason)
		}
	}
}

func TestSuppressedTokensAreNeverSampled(t *testing.T) {
	file := open(t, testmodel.GGUF(t, "moe", "q8_0"))
	file.Metadata["tokenizer.ggml.suppress_tokens"] = []int32{40, -1, 1 << 30}
	n, err := node.StartLocal(t.Context(), file, oneThread())
	check(t, err)
	defer n.Close()
	got := run(t, n, parseJob(t, `{"prompt":"Hi","temperature":0,"max_tokens":3,"logit_bias":{"40":100,"41":50}}`))
	if !slices.Equal(got.Tokens, []int32{41, 41, 41}) {
		t.Errorf("got %v", got.Tokens)
	}
}
