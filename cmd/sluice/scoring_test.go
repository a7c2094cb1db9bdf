package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/internal/test/testmodel"
)

// askJSON posts a body, and decodes the answer, or each event of a stream.
func askJSON[T any](t *testing.T, url string, status int, format string, args ...any) (answers []T) {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(fmt.Sprintf(format, args...)))
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		t.Fatalf("%s: got status %d, %s and %v", format, response.StatusCode, body, err)
	}
	for line := range strings.Lines(string(body)) {
		if line = strings.TrimPrefix(line, "data: "); strings.HasPrefix(line, "{") {
			var answer T
			check(t, json.Unmarshal([]byte(line), &answer))
			answers = append(answers, answer)
		}
	}
	return answers
}

type rankedTokens map[string]struct {
	Logprob float32
	Rank    int
	Text    string `json:"decoded_token"`
}

type scoredChoice struct {
	Index    int
	Text     string
	Logprobs struct {
		Tokens  []string
		Values  []*float32           `json:"token_logprobs"`
		Top     []map[string]float32 `json:"top_logprobs"`
		Offsets []int                `json:"text_offset"`
	}
	Prompt []rankedTokens `json:"prompt_logprobs"`
}

// completeScored returns the choices of a completion, which must be the same when they are streamed.
func completeScored(t *testing.T, url, fields string) []scoredChoice {
	t.Helper()
	type completion struct{ Choices []scoredChoice }
	const body = `{"temperature":0,"ignore_eos":true,"stream":%v,%s}`
	whole := askJSON[completion](t, url+"/v1/completions", http.StatusOK, body, false, fields)[0].Choices
	joined := make([]scoredChoice, len(whole))
	for _, chunk := range askJSON[completion](t, url+"/v1/completions", http.StatusOK, body, true, fields) {
		piece := chunk.Choices[0]
		c, l := &joined[piece.Index], &joined[piece.Index].Logprobs
		c.Index, c.Text, c.Prompt = piece.Index, c.Text+piece.Text, append(c.Prompt, piece.Prompt...)
		l.Tokens, l.Values = append(l.Tokens, piece.Logprobs.Tokens...), append(l.Values, piece.Logprobs.Values...)
		l.Top, l.Offsets = append(l.Top, piece.Logprobs.Top...), append(l.Offsets, piece.Logprobs.Offsets...)
	}
	if diff := cmp.Diff(whole, joined); diff != "" {
		t.Errorf("%s: the stream differs:\n%.2000s", fields, diff)
	}
	return whole
}

func TestEchoAndPromptLogprobsOverHTTP(t *testing.T) {
	t.Parallel()
	url, want := serveModel(t, testmodel.GGUF(t, "moe", "bf16")), testmodel.Expected(t, "moe")
	ids, _ := json.Marshal(want.Tokens)
	prompts, length := fmt.Sprintf(`"prompt":[%q,%s]`, want.Prompt, ids), len(want.Tokens)
	for _, tokens := range []int{0, 1} {
		choices := completeScored(t, url, fmt.Sprintf(`%s,"echo":true,"logprobs":1,"max_tokens":%d`, prompts, tokens))
		got := choices[0]
		if choices[1].Index = 0; !cmp.Equal(got, choices[1]) {
			t.Errorf("text and token ids differ:\n%.2000s", cmp.Diff(got, choices[1]))
		}
		l := got.Logprobs
		if !strings.HasPrefix(got.Text, want.Prompt) || len(l.Values) != length+tokens || l.Values[0] != nil || l.Top[0] != nil ||
			slices.Contains(l.Values[1:], nil) || got.Prompt != nil {
			t.Fatalf("got %+v", got)
		}
		for i, token := range l.Tokens[:length] {
			if !strings.HasPrefix(token, "bytes:") && !strings.HasPrefix(string([]rune(got.Text)[l.Offsets[i]:]), token) {
				t.Errorf("%q is not at %d in %q", token, l.Offsets[i], got.Text)
			}
		}
	}
	for _, choice := range completeScored(t, url, prompts+`,"echo":true,"max_tokens":0`) {
		if choice.Text != want.Prompt || choice.Logprobs.Tokens != nil {
			t.Errorf("echo alone gave %+v", choice)
		}
	}

	got := completeScored(t, url, prompts+`,"prompt_logprobs":1,"logprobs":0,"max_tokens":1`)[0]
	if len(got.Prompt) != length || got.Prompt[0] != nil || len(got.Logprobs.Tokens) != 1 || strings.HasPrefix(got.Text, want.Prompt) {
		t.Fatalf("got %+v", got)
	}
	for i, tokens := range got.Prompt[1:] {
		likeliest := slices.Index(want.Logits[i], slices.Max(want.Logits[i]))
		if tokens[fmt.Sprint(likeliest)].Rank != 1 || tokens[fmt.Sprint(want.Tokens[i+1])].Rank < 1 || len(tokens) > 2 {
			t.Errorf("token %d has %+v, and the likeliest is %d", i+1, tokens, likeliest)
		}
	}
	chat := askJSON[scoredChoice](t, url+"/v1/chat/completions", http.StatusOK,
		`{"messages":[{"role":"user","content":%q}],"prompt_logprobs":1,"max_tokens":1}`, want.Message)[0]
	if diff := cmp.Diff(got.Prompt, chat.Prompt); diff != "" {
		t.Errorf("the chat differs:\n%.2000s", diff)
	}
}

func TestTokenizeOverHTTP(t *testing.T) {
	t.Parallel()
	url, want := serveModel(t, testmodel.GGUF(t, "moe", "q8_0"), "--context", "512")+"/tokenize", testmodel.Expected(t, "moe")
	type tokenized struct {
		Count     int
		Context   int `json:"max_model_len"`
		Tokens    []int32
		Spellings []string `json:"token_strs"`
	}
	for format, text := range map[string]string{
		`{"prompt":%q}`: want.Prompt, `{"content":%q}`: want.Prompt, `{"messages":[{"role":"user","content":%q}]}`: want.Message,
	} {
		if got := askJSON[tokenized](t, url, http.StatusOK, format, text)[0]; !cmp.Equal(got, tokenized{len(want.Tokens), 512, want.Tokens, nil}) {
			t.Errorf("%s: got %+v", format, got)
		}
	}
	if got := askJSON[tokenized](t, url, http.StatusOK, `{"content":""}`)[0]; got.Tokens == nil || got.Count != 0 {
		t.Errorf("no text gave %+v", got)
	}
	got := askJSON[tokenized](t, url, http.StatusOK, `{"prompt":"<|im_end|> ","return_token_strs":true}`)[0]
	if !slices.Equal(got.Spellings, []string{"<|im_end|>", "Ġ"}) {
		t.Errorf("got %+v", got)
	}
	pieces := askJSON[struct{ Tokens []struct{ Piece any } }](t, url, http.StatusOK, `{"content":"<|im_end|>Ж","with_pieces":true}`)[0]
	if got := fmt.Sprint(pieces.Tokens); got != "[{<|im_end|>} {[208]} {[150]}]" {
		t.Errorf("got %s", got)
	}
	for body, field := range map[string]string{
		`{}`: "prompt", `{"prompt":"a","content":"a"}`: "content", `{"prompt":1}`: "prompt", `{"messages":[]}`: "messages",
		`{"content":"a","parse_special":false}`:                    "parse_special",
		`{"messages":[{"role":"user"}],"add_special_tokens":true}`: "add_special_tokens",
	} {
		got := askJSON[struct{ Error struct{ Message string } }](t, url, http.StatusBadRequest, "%s", body)[0]
		if !strings.Contains(got.Error.Message, field) {
			t.Errorf("%s: got %q", body, got.Error.Message)
		}
	}
}
