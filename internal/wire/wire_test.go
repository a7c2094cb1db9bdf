package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

const everyField = `{"id":"a-1_B","messages":[{"role":"user","content":"<hi>"},{"role":"assistant","content":"","tool_calls":[{"z":1,"a":2}]}],` +
	`"max_tokens":64,"temperature":0,"top_p":0.9,"top_k":-1,"min_p":0.05,"repetition_penalty":1.1,"presence_penalty":-2,"frequency_penalty":2,` +
	`"stop":["\n\n"],"ignore_eos":true,"logprobs":0,"seed":9007199254740991,"date":"2024-02-29","tools":[{"z":1,"function":{"name":"f"}}],` +
	`"chat_template_kwargs":{"z":1,"a":2},"stream":true,"stream_stats":true,"timeout_s":0.5,"final_stage":"decode"}`

func TestParseJob(t *testing.T) {
	for body, want := range map[string]string{
		everyField:                            everyField,
		"Why is the sky blue?":                `{"prompt":"Why is the sky blue?"}`,
		"[1, 2]":                              `{"prompt":"[1, 2]"}`,
		"\uFEFF \r\n{\"prompt\": [0, 7]}\r\n": `{"prompt":[0,7]}`,
		`{"prompt":"x","stop":"a","final_stage":1}`:                                                         `{"prompt":"x","stop":["a"],"final_stage":"1"}`,
		`{"prompt":"x","raw":true,"messages":null,"tools":null,"seed":null,"stop":null,"final_stage":null}`: `{"prompt":"x","raw":true}`,
	} {
		job, err := ParseJob([]byte(body))
		if got, _ := Marshal(job); err != nil || string(got) != want {
			t.Errorf("%s\n got %s, %v\nwant %s", body, got, err, want)
		}
	}
}

func TestParseJobNamesTheCause(t *testing.T) {
	with := func(field string) string { return `{"prompt":"x",` + field + `}` }
	for body, mention := range map[string]string{
		" \n":                              "empty",
		`{}`:                               "prompt is empty",
		`{"prompt":""}`:                    "prompt is empty",
		`{"prompt":[]}`:                    "prompt is empty",
		`{"prompt":"x"`:                    "ends before",
		`{prompt:"x"}`:                     "bad JSON at byte 2",
		`{"prompt":"x"} {"prompt":"y"}`:    "one job at a time",
		"caf\xe9":                          "UTF-8",
		`{"prompt":5}`:                     "prompt must be a string or an array",
		`{"prompt":["a"]}`:                 "prompt must be a string or an array",
		`{"prompt":[1,null]}`:              "prompt must be a string or an array",
		`{"prompt":[4294967296]}`:          "prompt must be a string or an array",
		`{"prompt":[1,-5]}`:                "prompt[1] is -5",
		`{"messages":[{"role":"bot"}]}`:    "messages[0].role",
		`{"messages":[{"contnet":"x"}]}`:   `nearest known one is "content"`,
		`{"messages":[{"seed":1}]}`:        "belongs to the job",
		`{"messages":["hi"]}`:              "messages must be an object",
		`{"role":"user"}`:                  "belongs to a message",
		strings.Repeat("x", MaxJobBytes+1): "limit is 786432",
		`{"raw":true,"messages":[{"role":"user","content":"x"}]}`: "raw needs prompt",
		with(`"messages":[{"role":"user","content":"x"}]`):        "not both",
		with(`"temp":1`):                  `nearest known one is "temperature"`,
		with(`"id":"a.b"`):                "id must be",
		with(`"max_tokens":"8"`):          "max_tokens must be a whole number (found string)",
		with(`"max_tokens":1.5`):          "max_tokens must be a whole number",
		with(`"max_tokens":0`):            "max_tokens must be from 1",
		with(`"temperature":-1`):          "temperature must be from 0",
		with(`"top_p":0`):                 "top_p must be above 0",
		with(`"top_k":-2`):                "top_k",
		with(`"min_p":2`):                 "min_p",
		with(`"repetition_penalty":0`):    "repetition_penalty",
		with(`"presence_penalty":3`):      "presence_penalty",
		with(`"frequency_penalty":-3`):    "frequency_penalty",
		with(`"logprobs":21`):             "logprobs must be from 0 to 20",
		with(`"seed":9007199254740992`):   "seed",
		with(`"timeout_s":0`):             "timeout_s",
		with(`"stop":[""]`):               "stop[0]",
		with(`"stop":[1]`):                "stop must be",
		with(`"date":"2023-02-29"`):       "date must",
		with(`"stream":1`):                "true or false",
		with(`"final_stage":true`):        "final_stage",
		with(`"tools":{}`):                "tools must be an array",
		with(`"chat_template_kwargs":[]`): "must be an object",
		with(`"tools":` + strings.Repeat("[", 65) + strings.Repeat("]", 65)): "deeper than 64",
		with(`"stop":[` + strings.Repeat(`"a",`, 16) + `"a"]`):               "17 strings",
	} {
		if _, err := ParseJob([]byte(body)); !errors.Is(err, ErrInvalidJob) || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s: got %v, want %q", Clip(body, 60), err, mention)
		}
	}
	if job, _ := ParseJob([]byte(`{"top_q":1,"id":"mine"}`)); job.ID != "mine" {
		t.Errorf("a refused job has the id %q", job.ID)
	}
}

// Whatever is accepted must reach the workers unchanged.
func FuzzParseJob(f *testing.F) {
	f.Add([]byte(everyField))
	f.Add([]byte(`{"prompt":[1,2],"stop":"x"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		job, err := ParseJob(body)
		if err != nil {
			if !errors.Is(err, ErrInvalidJob) {
				t.Fatalf("an error with no code: %v", err)
			}
			return
		}
		first, _ := Marshal(job)
		again, err := ParseJob(first)
		if second, _ := Marshal(again); len(first) <= MaxJobBytes && (err != nil || !bytes.Equal(first, second)) {
			t.Fatalf("%s became %s, %v", first, second, err)
		}
	})
}

func FuzzDecodeFrame(f *testing.F) {
	f.Add([]byte("{\"v\":1,\"tokens\":[1],\"hidden_size\":1}\n12345"))
	f.Add([]byte("{\"v\":1,\"kind\":\"data\",\"text\":\"a\\n\",\"task\":{},\"tokens\":[1]}\nbytes\n"))
	f.Fuzz(func(t *testing.T, message []byte) {
		frame, err := DecodeFrame(message)
		if err != nil {
			return
		}
		encoded, _ := frame.Encode()
		if again, err := DecodeFrame(encoded); err != nil || again.Text != frame.Text || !bytes.Equal(again.Data, frame.Data) {
			t.Fatalf("%q became %q, %v", message, encoded, err)
		}
	})
}

func TestErrorsMatchAfterTheWire(t *testing.T) {
	encoded, _ := Marshal(Failure("a1", fmt.Errorf("wrapped: %w", ErrOverloaded.Withf("%d waiting", 3))))
	if want := `{"type":"result","id":"a1","error":{"code":"overloaded","message":"3 waiting","retryable":true}}`; string(encoded) != want {
		t.Errorf("got %s, want %s", encoded, want)
	}
	var result Result
	if err := json.Unmarshal(encoded, &result); err != nil || !errors.Is(result.Err(), ErrOverloaded) || errors.Is(result.Err(), ErrDeadline) {
		t.Errorf("got %v, %v", result.Err(), err)
	}
	if encoded, _ := Marshal(Result{Type: TypeResult, ID: "a1"}); !bytes.Contains(encoded, []byte(`"text":""`)) {
		t.Errorf("an empty answer has no text: %s", encoded)
	}
}

func TestSplitPiecesFitAndAddUp(t *testing.T) {
	top := make([]Logprob, MaxLogprobs)
	for i := range top {
		top[i] = Logprob{Token: 1<<31 - 1, Logprob: -1.2345678e-5}
	}
	property.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]string{"\x01", "é", "a日", "😀a"}).Draw(t, "unit")
		whole := Output{
			Text:   strings.Repeat(unit, rapid.IntRange(0, 17000).Draw(t, "repeats")),
			Tokens: make([]int32, rapid.IntRange(0, 300).Draw(t, "tokens")),
			Data:   make([]byte, rapid.IntRange(0, 600<<10).Draw(t, "data")),
		}
		for i := rapid.IntRange(0, len(whole.Tokens)).Draw(t, "without logprobs"); i < len(whole.Tokens); i++ {
			whole.Tokens[i] = int32(i + 1)
			whole.Logprobs = append(whole.Logprobs, Logprob{Token: int32(i + 1), Top: top})
		}
		var joined Output
		for piece := range whole.Split() {
			encoded, _ := (&Frame{Output: piece}).Encode()
			if len(encoded) > 600<<10 || !utf8.ValidString(piece.Text) {
				t.Fatalf("a piece has %d bytes, or a split character", len(encoded))
			}
			for i, logprob := range piece.Logprobs {
				if piece.Tokens[len(piece.Tokens)-len(piece.Logprobs)+i] != logprob.Token {
					t.Fatal("a log-probability left its token")
				}
			}
			joined.Text += piece.Text
			joined.Tokens, joined.Logprobs = append(joined.Tokens, piece.Tokens...), append(joined.Logprobs, piece.Logprobs...)
			joined.Data = append(joined.Data, piece.Data...)
		}
		if joined.Text != whole.Text || len(joined.Data) != len(whole.Data) || len(joined.Logprobs) != len(whole.Logprobs) ||
			!cmp.Equal(joined.Tokens, whole.Tokens, cmpopts.EquateEmpty()) {
			t.Fatal("the pieces are not the whole")
		}
	})
}
