//go:build integration

package chat

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

const inkling, deepSeekV4 = "thinkingmachines-Inkling-2-Small", "deepseek-ai-DeepSeek-V4-Flash-0731"

// The forms that are expected are those that each template writes for a conversation that it takes whole, and Harmony's
// for commentary before a call.
func TestHistoriesThatTemplatesRefuseOrCut(t *testing.T) {
	const (
		user     = `{"role":"user","content":"Go"},`
		cut      = `{"role":"assistant","content":"","tool_calls":[{"id":"1","function":{"name":"f","arguments":"{\"text\": \"first li"}}]},`
		twoCalls = `{"role":"assistant","content":"Wait.","reasoning":"Hm.","tool_calls":[
			{"id":"1","function":{"name":"f","arguments":"{}"}},{"id":"2","function":{"name":"g","arguments":""}}]},`
		first, second = `{"role":"tool","tool_call_id":"1","content":"one"}`, `{"role":"tool","tool_call_id":"2","content":"two"}`
		later         = `,{"role":"assistant","content":"Done."},{"role":"user","content":"More"}`
		harmonyCalls  = `<|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>` +
			`<|start|>assistant to=functions.f<|channel|>commentary json<|message|>{}<|call|>` +
			`<|start|>functions.f to=assistant<|channel|>commentary<|message|>"one"<|end|>` +
			`<|start|>assistant to=functions.g<|channel|>commentary json<|message|>{}<|call|>` +
			`<|start|>functions.g to=assistant<|channel|>commentary<|message|>"two"<|end|>`
	)
	response := func(text string) string { return "\n<tool_response>\n" + text + "\n</tool_response>" }
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	for _, c := range []struct{ template, messages, want string }{
		{"qwen3_5_think", user + cut + first, "<function=f>\n<parameter=arguments>\n{\"text\": \"first li\n</parameter>"},
		{"qwen3", user + cut + first, `{"name": "f", "arguments": {"text": "first li}`},
		{"qwen3_6", user + twoCalls + second + "," + first, "user" + response("one") + response("two")},
		{"qwen3_6", user + twoCalls + second, "user" + response("No result.") + response("two")},
		{"qwen3_6", user + twoCalls + `{"role":"function","name":"g","content":"two"}`, response("No result.") + response("two")},
		{"qwen3_6", user + twoCalls + first + `,{"role":"system","content":"Hurry."}`, "<think>\nHm.\n</think>\n\nWait."},
		{"qwen3_6", user + twoCalls + first + `,{"role":"system","content":"Hurry."}`, "<|im_start|>user\nHurry.<|im_end|>\n<|im_start|>assistant"},
		{"qwen3_6", user + `{"role":"assistant","content":"<think>a</think>b </think> c"}` + later, "assistant\nb </think> c<|im_end|>"},
		{"qwen3_6", first, "<|im_start|>user\nHello.<|im_end|>\n<|im_start|>user" + response("one")},
		{"qwen3_6", user + `{"role":"assistant","tool_calls":[{"type":"custom","custom":{"name":"patch","input":"+a"}}]}`,
			"<function=patch>\n<parameter=input>\n+a\n"},
		{"qwen3_6", user + `{"role":"assistant","tool_calls":[{"name":"f","args":{"p":"a"}}]}`, "<function=f>\n<parameter=p>\na\n"},
		{"gptoss", user + twoCalls + second + "," + first, "Go<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>" + harmonyCalls},
		{"gptoss", user + twoCalls + first + "," + second + later, "Go<|end|>" + harmonyCalls},
		{"gptoss", user + twoCalls + first + "," + user + second, harmonyCalls + "<|start|>user<|message|>Go"},
		{"gptoss", user + first, "<|start|>user<|message|>" + response("one")[1:]},
		{"gemma4_v6", user + twoCalls + first, "<|turn>model\n<|channel>thought\nHm.\n<channel|><|tool_call>call:f{}<tool_call|>"},
		{"gemma4_v10", user + twoCalls + first, "Wait.<turn|>\n<|turn>model\n"},
		{"deepseekv3_v5", user + twoCalls + second, "f<｜tool▁sep｜>{}<｜tool▁call▁end｜>"},
		{"deepseekv3_v5", user + twoCalls + second, "No result.<｜tool▁output▁end｜><｜tool▁output▁begin｜>two"},
		{"deepseekv3", user + cut + first + later + "," + cut + first, "More<｜Assistant｜><｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function"},
		{"deepseek-ai-DeepSeek-V3.2", user + twoCalls + first, "<result>one</result>\n<result>No result.</result>\n</function_results>"},
		{"Kimi-K2-Thinking", user + cut + first + "," + twoCalls + second, "## Return of functions.g:2\ntwo"},
		{"moonshotai-Kimi-K2", user + cut + first + "," + twoCalls + second, "<|tool_call_begin|>functions.g:1<|"},
		{"moonshotai-Kimi-K2", user + cut + first + "," + twoCalls + second, `## Return of functions.g:1\ntwo`},
		{deepSeekV4, user + twoCalls + second, "<tool_result>No result.</tool_result>\n\n<tool_result>two</tool_result>"},
		{"glm5_3_flash", user + twoCalls + second, "<tool_response>No result.</tool_response><tool_response>two</tool_response>"},
		{inkling, user + cut + first + "," + strings.Replace(twoCalls, "{", `{"name":"Ada",`, 1) + first,
			"<|content_model_end_sampling|><|message_tool|>f<|content_text|>one<|end_message|><|message_model|><|content_thinking|>Hm."},
		{"mistral_v2", user + cut + first, "</tool_call><|im_end|> [INST] " + response("one")[1:] + " [/INST]"},
		{"mistral_7b_v0_3", user + twoCalls + first + later, `[INST] Go[/INST]Wait.[TOOL_CALLS] [{"name": "f"`},
	} {
		got, err := must(load(publicTemplate(c.template))).render(Conversation{Messages: []byte("[" + c.messages + "]"), Adapt: true})
		if got = unescape(got); !strings.Contains(got, c.want) {
			t.Errorf("%s, %s:\n got %q and %v\nwant %q", c.template, c.messages, got, err, c.want)
		}
	}
}

func TestAnEffortBecomesTheNearestThatTheModelHas(t *testing.T) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	const closed, plain = "<think>\n\n</think>\n\n", "|><｜User｜>" // nothing between the start token and the user
	for name, wants := range map[string][]string{
		"qwen3_8":            {closed, "set to low", "set to low", "<think>\n", "set to xhigh", "set to xhigh", "set to xhigh"},
		"gptoss":             {": low\n", ": low\n", ": low\n", ": medium\n", ": high\n", ": high\n", ": high\n"},
		"glm5_3_flash":       {": Low", ": Low", ": Low", ": High", ": High", ": Max", ": Max"},
		deepSeekV4:           {"</think>", plain, plain, plain, "Absolute maximum", "Beyond maximum", "Beyond maximum"},
		inkling:              {": 0<", ": 0.1<", ": 0.2<", ": 0.7<", ": 0.9<", ": 0.99<", ": 0.99<"},
		"mistral_medium_3_5": {`"none"`, `"high"`, `"high"`, `"high"`, `"high"`, `"high"`, `"high"`},
	} {
		template := must(load(publicTemplate(name)))
		for i, effort := range allEfforts {
			got, err := template.render(Conversation{Messages: []byte("[" + probeUser + "]"), ReasoningEffort: effort, Adapt: true})
			if !strings.Contains(got, wants[i]) || effort != "none" && strings.HasSuffix(got, closed) {
				t.Errorf("%s, %s: got %q and %v, want %q", name, effort, got, err, wants[i])
			}
		}
	}
}

func TestReasoningIsTurnedOnAndOffUnderEachTemplatesName(t *testing.T) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	for name, endings := range map[string][2]string{
		"glm4moe":                   {"<|assistant|>", "/nothink<|assistant|>\n<think></think>"},
		"GLM-4.7-Flash":             {"<|assistant|><think>", "<|assistant|></think>"},
		"nemotron_3_nano":           {"assistant\n<think>\n", "assistant\n<think></think>"},
		"deepseekv3_v5":             {"<｜Assistant｜><think>", "<｜Assistant｜></think>"},
		"deepseek-ai-DeepSeek-V3.2": {"<｜Assistant｜><think>", "<｜Assistant｜><think></think>"},
		deepSeekV4:                  {"<｜Assistant｜><think>", "<｜Assistant｜></think>"},
	} {
		template := must(load(publicTemplate(name)))
		for _, c := range []struct{ effort, kwargs, want string }{
			{"high", "", endings[0]}, {"none", "", endings[1]},
			{"", `{"enable_thinking":true}`, endings[0]}, {"high", `{"enable_thinking":false}`, endings[1]},
		} {
			got, err := template.render(Conversation{
				Messages: []byte("[" + probeUser + "]"), ReasoningEffort: c.effort, Kwargs: []byte(c.kwargs), Adapt: true,
			})
			if !strings.HasSuffix(got, c.want) {
				t.Errorf("%s, %s%s: got %q and %v, want %q", name, c.effort, c.kwargs, got, err, c.want)
			}
		}
	}
}

func TestASummaryOfAToolGainsOnlyWhatItLacks(t *testing.T) {
	const tools = `[{"type":"function","function":{"name":"f","parameters":{"$schema":"x","type":"object","properties":{
		"a":{"title":"A","type":"string","description":"Plain"},"b":{"type":"integer","description":"Lines","minimum":1,"default":2},
		"c":{"$ref":"#/$defs/C"}},"$defs":{"C":{"enum":["x"]}},"additionalProperties":false}}}]`
	const want = `// (JSON Schema: {"$defs": {"C": {"enum": ["x"]}}})
type f = (_: {
// Plain
a?: string,
// Lines (JSON Schema: {"minimum": 1})
b?: number, // default: 2,
// (JSON Schema: {"$ref": "#/$defs/C"})
c?: any,
}) => any;`
	template := must(loader(testmodel.GGUF(t, "moe", "bf16"))(publicTemplate("gptoss")))
	got, err := template.render(Conversation{Messages: []byte("[" + probeUser + "]"), Tools: []byte(tools), Adapt: true})
	if !strings.Contains(got, want) {
		t.Errorf("got %s and %v", got, err)
	}
}

// agentHistory is one long turn, in which each round has two calls.
func agentHistory(rounds, resultBytes int) Conversation {
	var messages strings.Builder
	messages.WriteString("[" + probeSystem + "," + probeUser)
	for i := range rounds {
		fmt.Fprintf(&messages, `,{"role":"assistant","content":"Next.","reasoning_content":"Hm.","tool_calls":[
			{"id":"a%[1]d","function":{"name":"f","arguments":"{\"p\":\"x\"}"}},{"id":"b%[1]d","function":{"name":"f","arguments":"{}"}}]},
			{"role":"tool","tool_call_id":"b%[1]d","content":"%[2]s"},{"role":"tool","tool_call_id":"a%[1]d","content":"a"}`,
			i, strings.Repeat("word ", resultBytes/5))
	}
	return Conversation{Messages: []byte(messages.String() + "]"), Tools: []byte(probeTools), Adapt: true}
}

// Allocated bytes stand in for time, since every step of a template allocates.
func TestRenderingIsLinearInTheMessages(t *testing.T) {
	forEachTemplate(t, func(t *testing.T, name string, template *Template) {
		allocated := func(rounds int) uint64 {
			c := agentHistory(rounds, 100)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			must(template.render(c))
			runtime.ReadMemStats(&after)
			return after.TotalAlloc - before.TotalAlloc
		}
		most := uint64(13)
		if name == "mistral_v2" { // it copies a list for each message, and its models' short context bounds that
			most = 25
		}
		if short, long := allocated(40), allocated(400); long > most*short {
			t.Errorf("10 times the messages took %d bytes instead of %d", long, short)
		}
	})
}

func BenchmarkAgentHistories(b *testing.B) {
	load := loader(testmodel.GGUF(b, "moe", "bf16"))
	for _, name := range []string{"qwen3_8", "gptoss", "gemma4_v9", "gemma4_v10"} {
		for _, rounds := range []int{1000, 10_000} {
			b.Run(fmt.Sprint(name, "/", rounds), func(b *testing.B) {
				template, c := must(load(publicTemplate(name))), agentHistory(rounds, 3000)
				b.SetBytes(int64(len(c.Messages)))
				b.ReportAllocs()
				for b.Loop() {
					must(template.render(c))
				}
			})
		}
	}
}
