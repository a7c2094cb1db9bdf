package responses

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"weak"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

func hi(more string) string    { return `{"input":"Hi",` + more + `}` }
func items(list string) string { return `{"input":[` + list + `]}` }

const someTools = `"tools":[{"type":"web_search"},{"type":"function","name":"f"},{"type":"custom","name":"patch"},
	{"type":"namespace","name":"crm","description":"Customers.","tools":[
		{"type":"function","name":"find","description":"Finds.","parameters":{"b":1,"a":2},"strict":true},{"type":"function","name":"f"}]}]`

// jobs maps bodies to a part of their job's JSON.
func jobs() map[string]string {
	const user, call = `{"role":"user","content":"Hi"}`, `{"type":"function_call","call_id":"1","name":"f","arguments":"{"}`
	return map[string]string{
		hi(`"instructions":"Be brief.","store":true,"previous_response_id":null,"background":false,"tools":[],"text":null`):          `{"messages":[{"role":"system","content":"Be brief."},` + user + `],"continue_final_message":false`,
		items(`{"type":"message","role":"developer","content":[{"type":"input_text","text":"a"},{"type":"input_text","text":"b"}]}`): `[{"role":"developer","content":"a\nb"}]`,
		items(`{"type":"agent_message","author":"/root","content":[{"type":"input_text","text":"Hi"}]}`):                             `[` + user + `]`,

		items(`{"type":"reasoning","summary":[{"type":"summary_text","text":"short"}],"content":[{"type":"reasoning_text","text":"long"}]},
			{"role":"assistant","content":"a"},` + call + `,{"role":"assistant","content":[{"type":"refusal","refusal":"b"}]},
			{"type":"custom_tool_call","call_id":"2","namespace":"n","name":"g","input":"x\n"},
			{"type":"function_call_output","call_id":"1","output":"one"},
			{"type":"custom_tool_call_output","call_id":"2","output":[{"type":"input_text","text":"two"}]}`): `[{"role":"assistant","content":"a\n\nb","reasoning_content":"long","tool_calls":[` +
			`{"id":"1","type":"function","function":{"name":"f","arguments":"{"}},` +
			`{"id":"2","type":"function","function":{"name":"n__g","arguments":"{\"input\": \"x\\n\"}"}}]},` +
			`{"role":"tool","content":"one","tool_call_id":"1"},{"role":"tool","content":"two","tool_call_id":"2"}]`,
		items(`{"type":"reasoning","summary":[],"content":null,"encrypted_content":"sluice:aG0="}`):                `"reasoning_content":"hm"`,
		items(`{"type":"reasoning","summary":[{"type":"summary_text","text":"hm"}],"encrypted_content":"gAAAAA"}`): `"reasoning_content":"hm"`,

		items(`{"role":"assistant","content":"a"}`):                                                                                `"continue_final_message":false`,
		items(`{"role":"assistant","content":"a","status":"in_progress"}`):                                                         `"continue_final_message":true`,
		items(`{"role":"assistant","content":"a","status":"incomplete"},` + user):                                                  `"continue_final_message":false`,
		items(`{"role":"assistant","content":"a","status":"incomplete"},` + call):                                                  `"continue_final_message":false`,
		items(`{"role":"assistant","content":"a","status":"incomplete"},{"role":"assistant","content":"b","status":"incomplete"}`): `"content":"ab"}],"continue_final_message":true`,

		hi(someTools): `{"name":"crm__find","description":"Finds.\n\nAbout the tools of crm: Customers.","parameters":{"b":1,"a":2},"strict":true}},` +
			`{"type":"function","function":{"name":"crm__f","parameters":{"type":"object","properties":{}}}}]`,
		hi(`"tools":[{"type":"custom","name":"n","format":{"type":"grammar","syntax":"regex","definition":"\\d+"}}]`):                              `this regex grammar:\n\\d+"}},"required":["input"]}}}]`,
		items(`{"type":"additional_tools","tools":[{"type":"namespace","name":"functions","tools":[{"type":"function","name":"f"}]}]},` + user):    `"tools":[{"type":"function","function":{"name":"f",`,
		hi(`"tools":[{"type":"function","name":"f","description":"old"},{"type":"function","name":"f","description":"new"}]`):                      `"tools":[{"type":"function","function":{"name":"f","description":"new"`,
		hi(someTools + `,"tool_choice":"required","parallel_tool_calls":false`):                                                                    `"tool_choice":"required","parallel_tool_calls":false`,
		hi(someTools + `,"tool_choice":{"type":"custom","name":"patch"}`):                                                                          `"function":{"name":"patch"}}`,
		hi(someTools + `,"tool_choice":{"type":"function","name":"f"}`):                                                                            `"function":{"name":"f"}}`,
		hi(someTools + `,"tool_choice":{"type":"function","name":"find"}`):                                                                         `"function":{"name":"crm__find"}}`,
		hi(someTools + `,"tool_choice":{"type":"function","name":"crm.f"}`):                                                                        `"function":{"name":"crm__f"}}`,
		hi(someTools + `,"tool_choice":{"type":"function","namespace":"crm","name":"f"}`):                                                          `"function":{"name":"crm__f"}}`,
		hi(someTools + `,"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"type":"web_search"},{"type":"function","name":"f"}]}`): `"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","properties":{}}}}],"tool_choice":"required"`,
		hi(someTools + `,"tool_choice":{"type":"allowed_tools","tools":[{"type":"namespace","name":"crm"}]}`):                                      `"tools":[{"type":"function","function":{"name":"crm__find"`,

		hi(`"text":{"format":{"type":"json_schema","name":"n","schema":{"b":1,"a":2},"strict":true}}`): `{"type":"json_schema","json_schema":{"name":"n","schema":{"b":1,"a":2},"strict":true}}`,
		hi(`"text":{"format":{"type":"json_object"}},"reasoning":{"effort":"low"}`):                    `{"type":"json_object"},"reasoning_effort":"low"`,
		hi(`"max_output_tokens":5,"temperature":0,"top_p":0.5,"top_k":3`):                              `"max_tokens":5,"temperature":0,"top_p":0.5,"top_k":3`,
		hi(`"include":["message.output_text.logprobs"]`):                                               `"logprobs":0`,
		hi(`"stop":"x","logit_bias":{"1":2}`):                                                          `"logit_bias":{"1":2}`,
		hi(`"top_logprobs":2,"seed":1`):                                                                `"logprobs":2`,
		hi(`"user":"u","safety_identifier":"v","prompt_cache_key":"k","cache_salt":"s"`):               `"user":"1:u:v","cache_salt":"s"}`,
	}
}

func TestBodiesBecomeJobs(t *testing.T) {
	for body, want := range jobs() {
		job, err := jobOf([]byte(body))
		if got, _ := wire.Marshal(job); err != nil || !strings.Contains(string(got), want) {
			t.Errorf("%s\ngave %s (%v)\nwant %s", body, got, err, want)
		}
	}
}

// badBodies maps bodies to the param of their error.
func badBodies() map[string]string {
	return map[string]string{
		`{}`: "input", `{"input":[]}`: "input", `{"input":1}`: "input",
		hi(`"previous_response_id":"resp_1"`): "previous_response_id", hi(`"conversation":{"id":"c"}`): "conversation",
		hi(`"background":true`): "background", hi(`"prompt":{"id":"p"}`): "prompt", hi(`"moderation":{"model":"m"}`): "moderation",
		hi(`"max_output_tokens":0`): "max_output_tokens", hi(`"top_logprobs":21`): "top_logprobs",
		hi(`"temperature":"hot"`): "temperature", hi(`"truncation":"left"`): "truncation",
		hi(`"reasoning":{"effort":"some"}`): "reasoning.effort", hi(`"reasoning":{"summary":1}`): "reasoning.summary",
		hi(`"metadata":{"a":"` + strings.Repeat("é", 513) + `"}`): "metadata", hi(`"metadata":{"a":1}`): "metadata.a",
		hi(`"text":{"format":{"type":"regex"}}`):                  "text.format.type",
		hi(`"text":{"format":{"type":"json_schema"}}`):            "text.format.schema",
		hi(`"text":{"format":{"type":"json_schema","schema":1}}`): "text.format.schema",

		items(`1`): "input[0]", items(`null`): "input[0].role", items(`{"role":"tool"}`): "input[0].role",
		items(`{"id":"msg_1"}`): "input[0]", items(`{"type":"item_reference","id":"msg_1"}`): "input[0]",
		items(`{"type":"compaction","encrypted_content":"x"}`):                                                          "input[0]",
		items(`{"role":"user","content":{}}`):                                                                           "input[0].content",
		items(`{"role":"user","content":"a"},{"role":"user","content":[{"type":"input_text"},{"type":"input_audio"}]}`): "input[1].content[1]",
		items(`{"type":"function_call_output","output":[{"type":"input_file"}]}`):                                       "input[0].output[0]",
		items(`{"type":"function_call"}`):                                                                               "input[0].name",
		items(`{"type":"function_call","name":"f","arguments":{}}`):                                                     "input[0].arguments",
		items(`{"type":"function_call","call_id":1}`):                                                                   "input[0].call_id",

		hi(`"tools":{}`): "tools", hi(`"tools":[{"name":"f"}]`): "tools[0].type",
		hi(`"tools":[{"type":"function","function":{"name":"f"}}]`):                                                                "tools[0].name",
		hi(`"tools":[{"type":"custom","name":"f","format":{"type":"grammar"}}]`):                                                   "tools[0].format",
		hi(`"tools":[{"type":"namespace","name":"n","tools":[{"type":"namespace","name":"m"}]}]`):                                  "tools[0].tools[0]",
		hi(`"tools":[{"type":"web_search"},{"type":"function","name":"f","parameters":"object"}]`):                                 "tools[1].parameters",
		hi(`"tools":[{"type":"function","name":"n__f"},{"type":"namespace","name":"n","tools":[{"type":"function","name":"f"}]}]`): "tools[1].tools[0]",
		hi(`"tool_choice":"any"`): "tool_choice", hi(`"tools":[{"type":"web_search"}],"tool_choice":"required"`): "tool_choice",
		hi(someTools + `,"tool_choice":{"type":"web_search"}`):                                           "tool_choice",
		hi(someTools + `,"tool_choice":{"type":"function","name":"patch"}`):                              "tool_choice",
		hi(someTools + `,"tool_choice":{"type":"allowed_tools","mode":"none"}`):                          "tool_choice.mode",
		hi(someTools + `,"tool_choice":{"type":"allowed_tools","tools":[{"type":"custom","name":"f"}]}`): "tool_choice.tools[0]",
	}
}

func TestErrorsNameTheirField(t *testing.T) {
	bodies := badBodies()
	var tools []string
	for i := range wire.MaxTools + 1 {
		tools = append(tools, fmt.Sprintf(`{"type":"function","name":"f%d"}`, i))
	}
	bodies[hi(`"tools":[`+strings.Join(tools, ",")+`]`)] = "tools"
	for body, want := range bodies {
		got := post(t, script{}, body)
		var reply struct{ Error struct{ Type, Param string } }
		err := json.Unmarshal(got.Body.Bytes(), &reply)
		if err != nil || got.Code != http.StatusBadRequest || reply.Error.Param != want || reply.Error.Type != "invalid_request_error" {
			t.Errorf("%.200s\ngave %d %swant the param %s", body, got.Code, got.Body, want)
		}
	}
}

func TestMessagesOfStagesUseTheRequestsNames(t *testing.T) {
	refusal := client.ErrInvalidJob.Withf("tools[2].function.parameters cannot be enforced")
	if got := post(t, script{failure: refusal}, hi(someTools)).Body.String(); !strings.Contains(got, `"param":"tools[3].tools[0].parameters"`) {
		t.Errorf("got %s", got)
	}
	warned := script{result: client.Result{Warnings: []string{"response_format.json_schema.schema: not is not enforced"}}}
	if got := whole(t, warned, hi(`"store":true`))["warnings"]; fmt.Sprint(got) != "[text.format.schema: not is not enforced]" {
		t.Errorf("got %v", got)
	}
}

func TestWhatIsNotAppliedIsNamed(t *testing.T) {
	for body, want := range map[string][]string{
		hi(`"store":true,"truncation":"disabled","text":{"verbosity":"medium"},"client_metadata":{"a":1},"made_up":null,"conversation":""`): nil,
		hi(`"truncation":"auto","text":{"verbosity":"low"},"reasoning":{"mode":"pro","context":"all_turns"}`): {
			"truncation", "text.verbosity", "reasoning.mode", "reasoning.context"},
		hi(`"max_tokens":5,"context_management":[{"type":"compaction"}]`): {"max_tokens", "context_management"},
		hi(`"tools":[{"type":"mcp"},{"type":"custom","name":"n","format":{"type":"grammar","syntax":"lark","definition":"start: \"a\""}}]`): {
			"tools[0]", "tools[1].format"},
		items(`{"type":"web_search_call"},{"type":"reasoning","encrypted_content":"gAAAAA"},{"role":"user","content":"Hi"}`): {
			"input[0]", "input[1].encrypted_content"},
	} {
		warnings, _ := whole(t, script{}, body)["warnings"].([]any)
		if !slices.EqualFunc(warnings, want, func(warning any, field string) bool { return strings.Contains(warning.(string), field) }) {
			t.Errorf("%s gave %q, want %q", body, warnings, want)
		}
	}
}

func TestRequestsDoNotKeepTheirBody(t *testing.T) {
	for text := range jobs() {
		body := []byte(text)
		pointer := weak.Make(&body[0])
		request, err := parseCreate(body)
		runtime.GC()
		if err != nil || pointer.Value() != nil {
			t.Errorf("%s is still in memory (%v)", text, err)
		}
		runtime.KeepAlive(request)
	}
}

func FuzzTranslate(f *testing.F) {
	for _, bodies := range []map[string]string{jobs(), badBodies()} {
		for body := range bodies {
			f.Add([]byte(body))
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		job, err := jobOf(body)
		if err != nil {
			if !errors.Is(err, client.ErrInvalidJob) {
				t.Fatalf("got %v", err)
			}
			return
		}
		if _, err := wire.Marshal(job); err != nil {
			t.Fatal(err)
		}
		if got := post(t, script{}, string(body)); got.Code != http.StatusOK || !job.Stream && !json.Valid(got.Body.Bytes()) {
			t.Fatalf("got %d %s", got.Code, got.Body)
		}
	})
}
