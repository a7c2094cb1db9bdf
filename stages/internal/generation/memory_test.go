package generation

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/heap"
	"github.com/sluice/sluice/internal/text/callform/formtest"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/parse"
)

// list joins n copies of item with commas. Each @ becomes the copy's number in base 36, and each % in decimal.
func list(n int, item string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(strings.ReplaceAll(item, "@", strconv.FormatInt(int64(i), 36)), "%", strconv.Itoa(i))
	}
	return strings.Join(items, ",")
}

func nested(depth int, opening, inner, closing string) string {
	return strings.Repeat(opening, depth) + inner + strings.Repeat(closing, depth)
}

// costlySchemas have the shapes that take most for their size. At scale 10 most are near a limit.
func costlySchemas(scale int) map[string]string {
	formats := strings.Fields("uri date time date-time duration uuid ipv4 ipv6 hostname email")[:scale]
	return map[string]string{
		"enum":                `{"enum":[` + list(450*scale, `"the value @"`) + `]}`,
		"enum of digits":      `{"enum":[` + list(6500*scale, `1`) + `]}`,
		"enum of short texts": `{"enum":[` + list(1900*scale, `"@"`) + `]}`,
		"enum of objects":     `{"enum":[` + list(800*scale, `{"@:":""}`) + `]}`,
		"long constants":      `{"enum":[` + list(2, `"`+strings.Repeat("a", 6500*scale)+`@"`) + `]}`,
		"line separators":     `{"const":"` + strings.Repeat("\u2028", 4000*scale) + `"}`,
		"nested constant":     `{"const":` + nested(50, "[", list(6000*scale, "1"), "]") + `}`,
		"optional properties": `{"properties":{` + list(1400*scale, `"@":{}`) + `}}`,
		"required names":      `{"required":[` + list(2000*scale, `"@"`) + `]}`,
		"untyped properties":  `{"properties":{` + list(300*scale, `"@":{"items":{}}`) + `}}`,
		"small objects":       `{"anyOf":[` + list(150*scale, `{"properties":{"@":{}}}`) + `]}`,
		"empty choices":       `{"anyOf":[` + list(4300*scale, `{}`) + `]}`,
		"leading items":       `{"prefixItems":[` + list(2500*scale, `true`) + `]}`,
		"nested enum":         nested(50, `{"items":`, `{"enum":[`+list(1800*scale, `"@"`)+`]}`, `}`),
		"long path": `{"properties":{"` + strings.Repeat("a", 6000*scale) + `":{"properties":{` +
			list(700*scale, `"@":{}`) + `}}}}`,
		"references": `{"$defs":{` + list(200*scale, `"@":{"type":"null"}`) + `},"anyOf":[` +
			list(200*scale, `{"$ref":"#/$defs/@"}`) + `]}`,
		"aliases": `{"$defs":{"a/b":{"enum":[` + list(1800*scale, `"@"`) +
			`]}},"anyOf":[{"$ref":"#/$defs/a~1b"},{"$ref":"#/$defs/%61~1b"},{"$ref":"#/%24defs/a~1b"}]}`,
		"reference to a list": `{"x-list":[` + list(6000*scale, `1`) + `,{}],"$ref":"#/x-list/` + strconv.Itoa(6000*scale) + `"}`,
		"references to depths": `{"x-a":[` + list(30*scale, nested(40, `{"a":`, `{}`, `}`)) + `],"anyOf":[` +
			list(30*scale, `{"$ref":"#/x-a/%`+strings.Repeat("/a", 40)+`"}`) + `]}`,
		"labelled constants":  `{"oneOf":[` + list(300*scale, `{"const":"@","title":"@"}`) + `]}`,
		"discriminated union": `{"type":"object","oneOf":[` + list(100*scale, `{"properties":{"k":{"const":"@"}},"required":["k"]}`) + `]}`,
		"overlapping choices": `{"oneOf":[` + list(100*scale, `{"required":["a@","b@"]}`) + `]}`,
		"multiplied choices":  `{"allOf":[` + list(30*scale, `{"anyOf":[{"required":["a@"]},{"required":["b@"]}]}`) + `]}`,
		"dependencies":        `{"dependentRequired":{` + list(50*scale, `"a@":["b@"]`) + `}}`,
		"unique items":        `{"uniqueItems":true,"items":{"enum":[` + list(900*scale, `"@"`) + `]}}`,
		"anchors":             `{"$defs":{` + list(200*scale, `"@":{"$anchor":"a@","type":"null"}`) + `},"anyOf":[` + list(200*scale, `{"$ref":"#a@"}`) + `]}`,
		"counts":              `{"anyOf":[` + list(60*scale, `{"minItems":%,"maxItems":999999999,"maxLength":99%}`) + `]}`,
		"one bound":           `{"anyOf":[` + list(40*scale, `{"type":"number","minimum":-1234567%.123456}`) + `]}`,
		"two bounds":          `{"anyOf":[` + list(25*scale, `{"minimum":-123456789012%.123,"maximum":123456789012%.123}`) + `]}`,
		"formats":             `{"anyOf":[{"format":"` + strings.Join(formats, `"},{"format":"`) + `"}]}`,
		"longest format":      `{"anyOf":[` + list(300*scale, `{"format":"date-time"}`) + `]}`,
		"negated classes":     `{"anyOf":[` + list(scale, `{"pattern":"@`+strings.Repeat(`\\W`, 300)+`"}`) + `]}`,
		"Unicode classes":     `{"pattern":"` + strings.Repeat(`\\pL\\PC`, 2*scale) + `"}`,
	}
}

// forms are templates with the signs of each way to write calls.
func forms() map[string]string {
	all := map[string]string{
		"JSON": "<tool_call> <think>", "XML": "<tool_call> <function= <parameter=", "Gemma": "<|tool_call> <channel|>",
		"Llama": `<|start_header_id|> ipython "parameters":`, "Mixtral": "[TOOL_CALLS]", "Mistral": "[TOOL_CALLS] [ARGS]",
		"Harmony": "<|channel|> <|message|>", "Inkling": formtest.Inkling().Template,
	}
	for _, family := range formtest.Families()[1:] { // the first is XML
		all[family.Name] = family.Template + " <think>"
	}
	return all
}

func languageOf(template string) *Language {
	return &Language{Dialect: chat.ReadDialect(gguf.Metadata{"tokenizer.chat_template": template})}
}

func jobWith(t *testing.T, fields string) *client.Job {
	t.Helper()
	job, err := parse.Job([]byte(`{"prompt":"x",` + fields + `}`))
	if err != nil {
		t.Fatal(err)
	}
	return &job
}

func asFormat(schema string) string {
	return `"response_format":{"type":"json_schema","json_schema":{"schema":` + schema + `}}`
}

type costlyJob struct{ template, fields string }

func costlyJobs(scale int) map[string]costlyJob {
	jobs := map[string]costlyJob{}
	for name, schema := range costlySchemas(scale) {
		jobs[name] = costlyJob{"", asFormat(schema)}
		if !strings.Contains(schema, "$ref") && !strings.Contains(name, "properties") && name != "required names" {
			schema = `{"properties":{"v":` + schema + `}}`
		}
		for _, form := range []string{"XML", "Gemma", "DeepSeek V3.2"} {
			if !strings.Contains(schema, "$ref") {
				jobs[name+" in "+form] = costlyJob{
					forms()[form], `"tools":[{"function":{"name":"f","strict":true,"parameters":` + schema + `}}]`,
				}
			}
		}
	}
	jobs["untyped parameters in XML"] = costlyJob{
		forms()["XML"], `"tools":[{"function":{"name":"f","strict":true,"parameters":{"properties":{` +
			list(5*scale, `"@":{"minLength":1%}`) + `}}}}]`,
	}
	for form, template := range forms() {
		jobs["tools in "+form] = costlyJob{
			template, `"tools":[` + list(51*scale, `{"function":{"name":"@_has_a_name_of_thirty_bytes","strict":true}}`) + `]`,
		}
		jobs["long name in "+form] = costlyJob{
			template, `"tools":[{"function":{"strict":true,"name":"` + strings.Repeat("a", 5000*scale) + `"}}]`,
		}
		jobs["any object in "+form] = costlyJob{
			template, `"response_format":{"type":"json_object"},"tools":[{"function":{"name":"f"}}]`,
		}
	}
	return jobs
}

func TestCommonDivisorsFitTheirEstimate(t *testing.T) {
	for _, divisor := range strings.Fields("0.001 0.25 0.0625 60 997 1024 3600 86400") {
		job := jobWith(t, `"response_format":{"type":"json_schema","json_schema":{"strict":true,"schema":{"type":"number","multipleOf":`+
			divisor+`}}}`)
		if _, err := languageOf("").buildGrammar(job, ThinkingOff); err != nil {
			t.Errorf("%s: %v", divisor, err)
		}
	}
}

func TestEveryFormsMarkersFitTheSmallestEstimate(t *testing.T) {
	job := jobWith(t, `"tools":[{"function":{"name":"f","strict":true}}]`)
	for form, template := range forms() {
		if grammar, err := languageOf(template).buildGrammar(job, ThinkingPossible); err != nil || grammar.Warnings() != nil {
			t.Errorf("%s: %v, %q", form, err, grammar.Warnings())
		}
	}
}

func TestEstimatesLeaveRoomForOtherJobs(t *testing.T) {
	const person = `{"type":"object","required":["name","age"],"additionalProperties":false,"properties":{
		"name":{"type":"string","maxLength":80},"age":{"type":"integer","minimum":0,"maximum":150},
		"born":{"type":"string","format":"date"},
		"mood":{"enum":["glad","sad"]},"tags":{"type":"array","items":{"type":"string","pattern":"^[a-z]+$"}}}}`
	cost := func(fields string) int64 {
		job := jobWith(t, fields)
		return footprint.Of([]byte(`{"prompt":"x",`+fields+`}`)) + footprint.GrammarBytes(job) + footprint.MatcherBytes(job)
	}
	mostBytes := map[string]int64{
		`"response_format":{"type":"json_object"}`: 140 << 10, asFormat(person): 550 << 10,
		asFormat(costlySchemas(10)["enum"]): 6 << 20,
	}
	for _, schema := range costlySchemas(10) {
		if fields := asFormat(schema); mostBytes[fields] == 0 {
			mostBytes[fields] = 15 << 20
		}
	}
	for fields, most := range mostBytes {
		if cost(fields) > most {
			t.Errorf("%.120s costs %d bytes, which is over %d", fields, cost(fields), most)
		}
	}
	job := jobWith(t, asFormat(person))
	if footprint.MatcherBytes(job) < constrain.MatcherBytes ||
		footprint.GrammarBytes(job) < int64(constrain.BytesPerNode*footprint.GrammarStates(job)) {
		t.Error("jobs are admitted by smaller figures than those that grammars and matchers keep to")
	}
}

func TestAGrammarBeyondItsEstimateIsRefused(t *testing.T) {
	job := jobWith(t, asFormat(`{"\u0070attern":"\\pL\\pN"},"strict":true`))
	var err error
	_, allocatedBytes := heap.Measure(func() { _, err = languageOf("").grammar(job, ThinkingOff, "") })
	if want := "too large"; err == nil || !strings.Contains(err.Error(), want) ||
		allocatedBytes > footprint.GrammarBytes(job)+constrain.ScratchBytes {
		t.Errorf("got %v after %d bytes, want %q", err, allocatedBytes, want)
	}
}

// FuzzEstimate looks for a small schema whose grammar has more states than its job was admitted for.
func FuzzEstimate(f *testing.F) {
	f.Add(`{"properties":{"a":{"format":"uri"},"b":{"pattern":"(?i)^[ɐ-ʯ]\\S.\\p{Lu}"},` +
		`"c":{"enum":[[{"":""}],"é"]}},"required":["d"]}`)
	f.Add(`{"additionalProperties":{"prefixItems":[{"minimum":0.1},{"$ref":"#"}]}}`)
	f.Fuzz(func(t *testing.T, schema string) {
		job, err := parse.Job([]byte(`{"prompt":"x",` + asFormat(schema) +
			`,"tools":[{"function":{"name":"f","strict":true,"parameters":` + schema + `}}]}`))
		if err != nil || strings.Contains(schema, `\u00`) || footprint.GrammarStates(&job) == footprint.MaxGrammarStates {
			return
		}
		for form, template := range forms() {
			if _, err := languageOf(template).buildGrammar(&job, ThinkingPossible); err != nil &&
				strings.Contains(err.Error(), "states, which") {
				t.Errorf("%s: %v", form, err)
			}
		}
	})
}
