package batchline

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

const hi = `"messages":[{"role":"user","content":"Hi"}]`

func lineFor(url, fields string) string {
	return `{"custom_id":"inv/1.pdf","method":"POST","url":"` + url + `","body":{"model":"m",` + fields + `}}`
}

func chatLine(more string) string { return lineFor("/v1/chat/completions", hi+more) }

func TestLinesBecomeJobs(t *testing.T) {
	for text, want := range map[string]string{
		chatLine(`,"max_tokens":16.0,"stream":true`): `[{"id":"inv/1.pdf","model":"m",` + hi + `,"max_tokens":16}]`,
		chatLine(`,"n":2,"seed":-1`): `[{"id":"inv/1.pdf","model":"m",` + hi + `,"seed":9007199254740991},` +
			`{"id":"inv/1.pdf#2","model":"m",` + hi + `,"seed":0}]`,
		lineFor("/v1/completions", `"prompt":["a","b"]`): `[{"id":"inv/1.pdf","model":"m","prompt":"a","raw":true,"max_tokens":16},` +
			`{"id":"inv/1.pdf#2","model":"m","prompt":"b","raw":true,"max_tokens":16}]`,
		lineFor("/v1/responses", `"input":"Hi"`): `[{"id":"inv/1.pdf","model":"m",` + hi +
			`,"continue_final_message":false,"tool_choice":"auto"}]`,
		`{"custom_id":7,"url":"/chat/completions","body":{` + hi + "}}\r\n": `[{"id":"7",` + hi + `}]`,
	} {
		line, err := Parse([]byte(text))
		if got, _ := wire.Marshal(line.Jobs); err != nil || string(got) != want {
			t.Errorf("%s\n got %s, %v\nwant %s", text, got, err, want)
		}
	}
}

// output is a line as OpenAI's guide to batches has it.
type output[Body any] struct {
	CustomID json.RawMessage `json:"custom_id"`
	Response *struct {
		StatusCode int `json:"status_code"`
		Body       Body
	}
	Error *openai.BatchError
}

func written[Body any](t *testing.T, write func(*bytes.Buffer) error) (out output[Body]) {
	t.Helper()
	var text bytes.Buffer
	if err := errors.Join(write(&text), json.Unmarshal(text.Bytes(), &out)); err != nil || bytes.Count(text.Bytes(), []byte("\n")) != 1 {
		t.Fatalf("%v in %q", err, &text)
	}
	return out
}

func answer[Body any](t *testing.T, text string, results ...client.Result) output[Body] {
	t.Helper()
	line, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return written[Body](t, func(w *bytes.Buffer) error { return line.Write(w, 3, results) })
}

func TestBadLinesNameTheirCause(t *testing.T) {
	for _, c := range []struct{ text, id, mention string }{
		{`Hi`, `null`, "JSON object"},
		{`{"custom_id":"a"`, `"a"`, "bad JSON"},
		{`{"url":"/v1/completions","body":{"prompt":"a"}}`, `null`, "custom_id must be"},
		{`{"custom_id":{}}`, `null`, "custom_id must be"},
		{`{"custom_id":"` + strings.Repeat("a", 5000) + `"}`, `null`, "custom_id must have at most"},
		{`{"custom_id":1.50,"method":"GET"}`, `1.50`, "method must be POST"},
		{`{"custom_id":"a","url":5}`, `"a"`, "url must be a string"},
		{`{"custom_id":"a","url":"/v1/completions"}`, `"a"`, "body must be a JSON object"},
		{lineFor("/v1/moderations", `"input":"a"`), `"inv/1.pdf"`, `(found "/v1/moderations")`},
		{chatLine(`,"temperature":-1`), `"inv/1.pdf"`, "temperature must be"},
		{chatLine(`,"best_of":2`), `"inv/1.pdf"`, "best_of is not supported"},
		{lineFor("/v1/responses", `"input":"a","max_output_tokens":0`), `"inv/1.pdf"`, "max_output_tokens must be"},
	} {
		line, err := Parse([]byte(c.text))
		if !errors.Is(err, client.ErrInvalidJob) || line.Jobs != nil {
			t.Fatalf("%.80s: got %v and %v", c.text, line.Jobs, err)
		}
		out := written[any](t, func(w *bytes.Buffer) error { return line.WriteError(w, 3, err) })
		if string(out.CustomID) != c.id || out.Response.StatusCode != http.StatusBadRequest || out.Error.Line != 3 ||
			!strings.Contains(out.Error.Message, c.mention) {
			t.Errorf("%.80s: got %s, %+v and %s", c.text, out.CustomID, out.Response, out.Error.RawJSON())
		}
	}
}

func TestResultsBecomeLines(t *testing.T) {
	said := func(text string) client.Result {
		return client.Result{
			Model: "tiny", Text: text, FinishReason: client.FinishStop, Usage: &client.Usage{PromptTokens: 5, CompletionTokens: 1},
			Logprobs: []client.Logprob{{Logprob: -0.5, Bytes: []byte(text)}},
		}
	}
	text := `{"note":1,` + chatLine(`,"n":2,"logprobs":true,"top_a":1`)[1:]
	chat := answer[openai.ChatCompletion](t, text, said("a"), said("b\nc"))
	body := chat.Response.Body
	if chat.Error != nil || chat.Response.StatusCode != http.StatusOK || body.Model != "tiny" || body.Usage.TotalTokens != 7 ||
		body.Choices[1].Message.Content != "b\nc" || body.Choices[0].Logprobs.Content[0].Logprob != -0.5 {
		t.Errorf("got %s", body.RawJSON())
	}
	if warnings := body.JSON.ExtraFields["warnings"].Raw(); !strings.Contains(warnings, "top_a") || !strings.Contains(warnings, "note") {
		t.Errorf("the warnings are %s", warnings)
	}
	if got := answer[responses.Response](t, lineFor("/v1/responses", `"input":"Hi"`), said("a")).Response.Body; got.OutputText() != "a" {
		t.Errorf("got %s", got.RawJSON())
	}
	failed := answer[any](t, text, said("a"), client.Result{Error: client.ErrContextExceeded})
	if failed.Response.StatusCode != http.StatusBadRequest || failed.Error.Code != "context_length_exceeded" {
		t.Errorf("got %+v and %+v", failed.Response, failed.Error)
	}
	if got := answer[any](t, chatLine(""), client.Result{Error: client.ErrCancelled}); got.Response != nil || got.Error.Code != "batch_cancelled" {
		t.Errorf("got %+v and %+v", got.Response, got.Error)
	}
}

func TestParseChat(t *testing.T) {
	job, warnings, err := ParseChat([]byte(`{"id":1,"batch":"b","metadata":[1],"model":"m","max_completion_tokens":3,"top_a":1,` + hi + `}`))
	if got, _ := wire.Marshal(job); err != nil || string(got) != `{"model":"m",`+hi+`,"max_tokens":3}` || len(warnings) != 1 {
		t.Errorf("got %s, %q and %v", got, warnings, err)
	}
	if _, _, err := ParseChat([]byte(`{"n":2,` + hi + `}`)); !errors.Is(err, client.ErrInvalidJob) {
		t.Errorf("got %v for two choices", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(chatLine(`,"n":2`)))
	f.Add([]byte(lineFor("/v1/completions", `"prompt":[[1],[2]],"echo":true`)))
	f.Add([]byte(lineFor("/v1/responses", `"input":"Hi"`)))
	f.Fuzz(func(t *testing.T, text []byte) {
		line, err := Parse(text)
		written[any](t, func(w *bytes.Buffer) error {
			if err != nil {
				return line.WriteError(w, 1, err)
			}
			return line.Write(w, 1, make([]client.Result, len(line.Jobs)))
		})
	})
}
