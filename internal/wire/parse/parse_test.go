package parse

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

const everyField = `{"id":"a-1_B","messages":[{"role":"user","content":"<hi>"},` +
	`{"role":"assistant","content":"","tool_calls":[{"z":1,"a":2}]}],"max_tokens":64,"temperature":0,"top_p":0.9,"top_k":-1,` +
	`"min_p":0.05,"repetition_penalty":1.1,"presence_penalty":-2,"frequency_penalty":2,"stop":["\n\n"],"ignore_eos":true,` +
	`"logprobs":0,"seed":9007199254740991,"date":"2024-02-29","tools":[{"z":1,"function":{"name":"f"}}],` +
	`"chat_template_kwargs":{"z":1,"a":2},"stream":true,"stream_stats":true,"timeout_s":0.5,"final_stage":"decode"}`

func TestParseJob(t *testing.T) {
	for body, want := range map[string]string{
		everyField:             everyField,
		"Why is the sky blue?": `{"prompt":"Why is the sky blue?"}`,
		`{"prompt":"1.0","max_tokens":16.0,"top_k":-1.00,"seed":7.0}`: `{"prompt":"1.0","max_tokens":16,"top_k":-1,"seed":7}`,
		"[1, 2]":                                    `{"prompt":"[1, 2]"}`,
		"\uFEFF \r\n{\"prompt\": [0, 7]}\r\n":       `{"prompt":[0,7]}`,
		`{"prompt":"x","stop":"a","final_stage":1}`: `{"prompt":"x","stop":["a"],"final_stage":"1"}`,
		`{"prompt":"x","raw":true,"messages":null,"tools":null,"seed":null,"stop":null,"final_stage":null}`: `{"prompt":"x","raw":true}`,
	} {
		job, err := Job([]byte(body))
		if got, _ := wire.Marshal(job); err != nil || string(got) != want {
			t.Errorf("%s\n got %s, %v\nwant %s", body, got, err, want)
		}
	}
}

func TestParseJobNamesTheCause(t *testing.T) {
	with := func(field string) string { return `{"prompt":"x",` + field + `}` }
	for body, mention := range map[string]string{
		" \n":                            "empty",
		`{}`:                             "prompt is empty",
		`{"prompt":""}`:                  "prompt is empty",
		`{"prompt":[]}`:                  "prompt is empty",
		`{"prompt":"x"`:                  "ends before",
		`{prompt:"x"}`:                   "bad JSON at byte 2",
		`{"prompt":"x"} {"prompt":"y"}`:  "one job at a time",
		"caf\xe9":                        "UTF-8",
		`{"prompt":5}`:                   "prompt must be a string or an array",
		`{"prompt":["a"]}`:               "prompt must be a string or an array",
		`{"prompt":[1,null]}`:            "prompt must be a string or an array",
		`{"prompt":[4294967296]}`:        "prompt must be a string or an array",
		`{"prompt":[1,-5]}`:              "prompt[1] is -5",
		`{"messages":[{"role":"bot"}]}`:  "messages[0].role",
		`{"messages":[{"contnet":"x"}]}`: `nearest known one is "content"`,
		`{"messages":[{"seed":1}]}`:      "belongs to the job",
		`{"messages":["hi"]}`:            "messages[0] must be an object",
		`{"messages":[{},{"role":1}]}`:   "messages[1].role must be a string",
		with(`"logit_bias":{"1.0":1}`):   "the keys of logit_bias must be token ids",
		with(`"tools":[{},{"function":{"strict":"true"}}]`):      "tools[1].function.strict has the wrong type",
		with(`"response_format":{"type":"choice","choices":[]}`): "response_format.choices must hold at least one text",
		`{"role":"user"}`: "belongs to a message",
		`{"raw":true,"messages":[{"role":"user","content":"x"}]}`: "raw needs prompt",
		with(`"messages":[{"role":"user","content":"x"}]`):        "not both",
		with(`"lease":{"turn":"1"}`):                              ": lease.turn must be a whole number",
		with(`"leas":1`):                                          `nearest known one is "lease"`,
		with(`"temp":1`):                                          `nearest known one is "temperature"`,
		with(`"id":"a\nb"`):                                       "id must be",
		with(`"max_tokens":"8"`):                                  "max_tokens must be a whole number (found string)",
		with(`"max_tokens":1.5`):                                  "max_tokens must be a whole number",
		with(`"max_tokens":0`):                                    "max_tokens must be from 1",
		with(`"temperature":-1`):                                  "temperature must be from 0",
		with(`"top_p":0`):                                         "top_p must be above 0",
		with(`"top_k":-2`):                                        "top_k",
		with(`"min_p":2`):                                         "min_p",
		with(`"repetition_penalty":0`):                            "repetition_penalty",
		with(`"presence_penalty":3`):                              "presence_penalty",
		with(`"frequency_penalty":-3`):                            "frequency_penalty",
		with(`"logprobs":21`):                                     "logprobs must be from 0 to 20",
		with(`"seed":9007199254740992`):                           "seed",
		with(`"timeout_s":0`):                                     "timeout_s",
		with(`"stop":[""]`):                                       "stop[0]",
		with(`"stop":[1]`):                                        "stop must be",
		with(`"date":"2023-02-29"`):                               "date must",
		with(`"stream":1`):                                        "true or false",
		with(`"final_stage":true`):                                "final_stage",
		with(`"tools":{}`):                                        "tools must be an array",
		with(`"chat_template_kwargs":[]`):                         "must be an object",
		with(`"tools":` + strings.Repeat("[", 65) + strings.Repeat("]", 65)): "deeper than 64",
		with(`"stop":[` + strings.Repeat(`"a",`, 16) + `"a"]`):               "17 strings",
	} {
		if _, err := Job([]byte(body)); !errors.Is(err, client.ErrInvalidJob) || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s: got %v, want %q", wire.Clip(body, 60), err, mention)
		}
	}
	if job, _ := Job([]byte(`{"top_q":1,"id":"mine"}`)); job.ID != "mine" {
		t.Errorf("a refused job has the id %q", job.ID)
	}
}

// Whatever is accepted must reach the workers unchanged.
func FuzzParseJob(f *testing.F) {
	f.Add([]byte(everyField))
	f.Add([]byte(`{"prompt":[1,2],"stop":"x"}`))
	f.Add([]byte("\ufeff" + `{"MODEL":"m","rerank":{"query":"x","documents":["y"]},"embed":null}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		job, err := Job(body)
		if err != nil {
			if !errors.Is(err, client.ErrInvalidJob) {
				t.Fatalf("an error with no code: %v", err)
			}
			return
		}
		if got, want := ChoiceIn(body), ChoiceOf(&job); got != want {
			t.Fatalf("its choice is %v, and was read as %v", want, got)
		}
		first, _ := wire.Marshal(job)
		again, err := Job(first)
		if second, _ := wire.Marshal(again); len(first) <= wire.MaxJobBytes && (err != nil || !bytes.Equal(first, second)) {
			t.Fatalf("%s became %s, %v", first, second, err)
		}
	})
}

func TestTheFastCodecReadsAJobAsEncodingJSONDoes(t *testing.T) {
	body := []byte(`{"lease":{"id":"a","turn":2},` + everyField[1:])
	var want, got client.Job
	if err := errors.Join(json.Unmarshal(body, &want), wire.DecodeJSON(body, &got)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestALargeJobIsReadAsASmallOneIs(t *testing.T) {
	padding := strings.Repeat(" ", wire.MaxWholeJobBytes)
	for _, fields := range []string{
		`"Prompt":"a\n"`, `"prompt":[1,2]`, `"prompt":[1,null]`, `"promt":"a"`, `"prompt":"a","max_tokens":"1"`, `"prompt":"a",}`,
		`"prompt":"a","max_tokens":2.0`,
		`"messages":[{"role":"user","content":"a","tool_calls":[{"any":1}]}]`, `"messages":[{"role":"user","text":"a"}]`,
		`"prompt":"a","response_format":{"typ":"text"}`, `"prompt":"a","stop":null,"tools":null,"s\u0065ed":1`,
	} {
		small, wantErr := Job([]byte(`{"id":"a",` + fields + `}`))
		large, err := Job([]byte(`{"id":"a",` + fields + padding + `}`))
		if large.ID != "a" || large.Hash() != small.Hash() || fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Errorf("%s: got %+v and %v, want %v", fields, large, err, wantErr)
		}
	}
}

func TestAJobBeyondTheLimitIsAnOverflow(t *testing.T) {
	_, err := Job(bytes.Repeat([]byte("x"), wire.MaxJobBytes+1))
	if !errors.Is(err, client.ErrContextExceeded) || !strings.Contains(err.Error(), "33554432") {
		t.Errorf("got %v", err)
	}
}
