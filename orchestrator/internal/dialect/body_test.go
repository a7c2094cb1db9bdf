package dialect

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
)

func TestEveryFieldIsReadRefusedOrNamed(t *testing.T) {
	others := Others{Refused: []Refusal{{Field: "beams", Harmless: "0 1", Advice: "use n"}}, Idle: "store\n\ttier"}
	others.Within = Objects{"store[].parts[]": FieldsOf[struct{ Text string }]("id")}
	for body, want := range map[string]string{
		`{"n":1,"store":true,"tier":"a","beams":1.0,"gone":null}`:                          "<nil> []",
		`{"N":1.0,"store":[{"parts":[{"text":"a","id":1,"notes":[],"name":""}],"any":1}]}`: "<nil> []",
		`{"store":[{},{"parts":[{"txt":"a"},{"txt":"b"}]}]}`:                               `<nil> [the field "store[1].parts[0].txt" is unknown, and was ignored]`,
		`{"beams":[]}`:  "<nil> []",
		`{"beams":2}`:   "invalid_job: beams is not supported: use n []",
		`{"b":0,"a":0}`: `<nil> [the field "b" is unknown, and was ignored the field "a" is unknown, and was ignored]`,
		`{"beams":"` + strings.Repeat("a", 300) + `"}`: "invalid_job: beams is not supported: use n []",
	} {
		var r Request
		var fields struct {
			N int `json:"n"`
		}
		err := r.Decode([]byte(body), others, &fields)
		if got := fmt.Sprint(err, r.warnings); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestAnErrorNamesTheFieldAsItsAPIDoes(t *testing.T) {
	var tools Tools
	tools.Add(Function{Name: "f"}, "tools[7]")
	x := Exchange{
		Dialect{Fields: Names{"stop": "stop_sequences", "tools[].function.parameters": "tools[].input_schema"}},
		&Request{Rename: tools.Renamer()},
	}
	for message, want := range map[string][2]string{
		"stop[2] must not be stop":               {"stop_sequences[2] must not be stop", "stop_sequences[2]"},
		"stop_token_ids has 9":                   {"stop_token_ids has 9", "stop_token_ids"},
		"tools[0].function.parameters: not JSON": {"tools[7].input_schema: not JSON", "tools[7].input_schema"},
		"the prompt is empty":                    {"the prompt is empty", ""},
	} {
		f := x.Failure(client.ErrInvalidJob.Withf("%s", message))
		got := [2]string{f.Message}
		if param := f.Param(); param != nil {
			got[1] = *param
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
