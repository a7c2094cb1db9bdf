//go:build integration

package chat

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/test/testmodel"
)

type wholeReference struct {
	Conversations []struct {
		Messages  []json.RawMessage
		Tools     json.RawMessage
		Continued any
	}
	Hashes map[string][]string
}

func readWhole() (reference wholeReference) {
	must(0, json.Unmarshal(must(os.ReadFile("testdata/whole.json")), &reference))
	return reference
}

// forEachTemplate runs a test for the templates of all supported families.
func forEachTemplate(t *testing.T, test func(t *testing.T, name string, template *Template)) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	for _, name := range slices.Sorted(maps.Keys(readWhole().Hashes)) {
		t.Run(name, func(t *testing.T) { test(t, name, must(load(publicTemplate(name)))) })
	}
	t.Run("chatml", func(t *testing.T) { test(t, "chatml", must(load(chatML))) })
	// No package ships OLMoE's template. This one has its form: three roles, and any other is dropped in silence.
	t.Run("tinyllama", func(t *testing.T) { test(t, "tinyllama", must(load(publicTemplate("tinyllama")))) })
	// llama.cpp's replacement for R1's shows a message's text or its calls, never both.
	const r1 = "llama-cpp-deepseek-r1"
	t.Run(r1, func(t *testing.T) { test(t, r1, must(load(publicTemplate(r1)))) })
}

func TestWhatATemplateTakesWholeIsAsInTransformers(t *testing.T) {
	reference := readWhole()
	forEachTemplate(t, func(t *testing.T, name string, template *Template) {
		for i, want := range reference.Hashes[name] {
			given := reference.Conversations[i]
			c := Conversation{Tools: given.Tools, Date: conversations()[0].Date, Adapt: true}
			if given.Continued != nil {
				var last message
				must(0, json.Unmarshal(given.Messages[len(given.Messages)-1], &last))
				c.Begun, given.Messages = template.dialect.Begin(last.Content, last.Reasoning), given.Messages[:len(given.Messages)-1]
			}
			c.Messages = must(json.Marshal(given.Messages))
			got := unescape(must(template.render(c)))
			if !strings.HasPrefix(fmt.Sprintf("%x", sha256.Sum256([]byte(got))), want) {
				t.Errorf("conversation %d is rendered otherwise:\n%s", i, got)
			}
		}
	})
}

type message struct {
	Role      string `json:"role"`
	Content   string `json:"content"`
	Reasoning string `json:"reasoning_content,omitempty"`
	Calls     []any  `json:"tool_calls,omitempty"`
	CallID    string `json:"tool_call_id,omitempty"`
}

type object = map[string]any

// history is a random conversation. Each text in it is a word of its own, such as "=12w".
type history struct {
	*rapid.T
	messages []message
	tools    []any
	words    int
	ids      []string
	effort   string
}

var historyWords = regexp.MustCompile(`=\d+w`)

func (h *history) word() string {
	h.words++
	return fmt.Sprintf("=%dw", h.words)
}

// pick returns one of the choices, with a new word for each "%".
func (h *history) pick(choices ...string) string {
	choice := rapid.SampledFrom(choices).Draw(h.T, "choice")
	for strings.Contains(choice, "%") {
		choice = strings.Replace(choice, "%", h.word(), 1)
	}
	return choice
}

func (h *history) count(least, most int) int { return rapid.IntRange(least, most).Draw(h.T, "count") }

func (h *history) addTools() {
	for range h.count(0, 2) {
		function := h.pick(`"description":"%",`, ``, `"description":null,`) + h.pick(``, `"parameters":null,`, `"parameters":{},`,
			`"parameters":{"type":"object","properties":{"%":{"$ref":"#/$defs/d"}},"$defs":{"d":{"enum":["%"],"description":"%"}}},`,
			`"parameters":{"anyOf":[{"properties":{"%":true}},{"properties":{"%":{"const":"%"}}}]},`,
			`"parameters":{"type":"object","properties":{"%":true,"%":false,"%":{"type":["string","null"],"enum":["%",null]}}},`,
			`"parameters":{"type":"object","properties":{"%":{"anyOf":[{"type":"string","pattern":"%"},{"type":"null"}],"default":"%"}}},`,
			`"parameters":{"type":"object","properties":{"%":{"type":"array","items":{"type":"object","properties":{
				"%":{"type":"string","description":"%"},"%":{"type":"integer","enum":[1,"%"]}}}}}},`,
			`"parameters":{"type":"object","properties":{"%":{"type":"object","additionalProperties":{"format":"%"}},
				"%":{"type":"array","items":true},"%":{"type":"array","prefixItems":[{"const":"%"}],"description":"%"}}},`)
		h.tools = append(h.tools, json.RawMessage(`{"type":"function","function":{`+function+`"name":"`+h.word()+`"}}`))
	}
}

// addCalls adds an assistant's message with calls, and returns their ids.
func (h *history) addCalls(idForms ...string) (ids []string) {
	m := message{Role: "assistant", Reasoning: h.pick("", "%"), Content: h.pick("", "%")}
	for range h.count(1, 3) {
		id := strings.ReplaceAll(h.pick(idForms...), "=", "call_")
		function := object{"name": h.word()}
		function["arguments"] = h.pick(`{"a":"%"}`, `{"a":["%",{"b":null}]}`, ``, `null`, `{"a": "% cut`, `["%"]`, `"%"`, `%`)
		m.Calls, ids = append(m.Calls, object{"id": id, "type": "function", "function": function}), append(ids, id)
	}
	h.messages, h.ids = append(h.messages, m), append(h.ids, ids...)
	return ids
}

func (h *history) addResults(ids []string) {
	for _, id := range ids {
		h.messages = append(h.messages, message{Role: "tool", Content: h.word(), CallID: id})
	}
}

// addAnything adds a message of any role, or a round of calls with any of its results in any order.
func (h *history) addAnything() {
	switch role := h.pick("user", "assistant", "calls", "system", "developer", "tool"); role {
	case "calls":
		ids := rapid.Permutation(h.addCalls("%", "", "call_0")).Draw(h.T, "order")
		h.addResults(ids[h.count(0, len(ids)):])
	case "tool":
		h.addResults([]string{h.pick(append([]string{"", "unknown"}, h.ids...)...)})
	case "assistant":
		h.messages = append(h.messages, message{Role: role, Reasoning: h.pick("", "%"), Content: h.pick("%", "", "% has </think> in it %")})
	default:
		h.messages = append(h.messages, message{Role: role, Content: h.pick("%", "%", " %\n", "")})
	}
}

func (h *history) prompt(template *Template, begun *Begun) string {
	c := Conversation{Messages: must(json.Marshal(h.messages)), ReasoningEffort: h.effort, Begun: begun, Adapt: true}
	if h.tools != nil {
		c.Tools = must(json.Marshal(h.tools))
	}
	prompt, err := template.render(c)
	if err != nil || strings.Contains(prompt, "\ufdd1") {
		h.Fatalf("%s\n%v\n%s", c.Messages, err, prompt)
	}
	return unescape(prompt)
}

func TestEveryTextReachesThePrompt(t *testing.T) { forEachTemplate(t, checkEveryText) }

func checkEveryText(t *testing.T, _ string, template *Template) {
	property.Check(t, func(t *rapid.T) {
		h := history{T: t}
		h.effort = h.pick("", "none", "high")
		h.addTools()
		for range h.count(1, 7) {
			h.addAnything()
		}
		begun := template.dialect.Begin(h.pick("", "", "", "%", "<think>%", "<think>%</think>%"), h.pick("", "", "", "%"))
		prompt := h.prompt(template, begun)

		// expect looks for the words in a value after a place in the prompt, and returns where the last one is.
		expect := func(value any, from int) int {
			last := from
			for _, word := range historyWords.FindAllString(string(must(json.Marshal(value))), -1) {
				at := strings.Index(prompt[from:], word)
				if at < 0 {
					t.Fatalf("%s is missing or too early in\n%s\nfor %s", word, prompt, must(json.Marshal(h.messages)))
				}
				last = max(last, from+at)
			}
			return last
		}
		expect(h.tools, 0)
		place, isLeading := 0, true
		for i, m := range h.messages {
			isLeading = isLeading && (m.Role == "system" || m.Role == "developer")
			switch {
			case isLeading, m.Role == "tool": // Mistral has the system message last, and a result may move up to its call
				expect(m.Content, 0)
			case m.Calls == nil:
				place = expect(m.Content, place)
			default:
				if begun == nil && isLastRound(h.messages[i:]) {
					place = expect(m.Reasoning, place)
				}
				expect(m.Content, place) // Gemma 4 has it after the results
				for _, call := range m.Calls {
					place = expect(call, place)
				}
			}
		}
		if begun != nil {
			expect(begun, place)
			if end := strings.TrimSpace(begun.Reasoning + begun.Text); !strings.HasSuffix(prompt, end[len(end)-3:]) {
				t.Fatalf("the prompt does not end with %+v:\n%s", begun, prompt)
			}
		}
	})
}

// Rewriting joins, moves and quotes texts. Each must stay text, even if it holds a special token or half of one.
func TestNoTextBecomesASpecialToken(t *testing.T) {
	var templates []*Template
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	for _, name := range []string{"qwen3_6", "gptoss", "gemma4_v6", "gemma4_v10", "mistral_v2", "mistral_7b_v0_3", "llama3_1", "smollm2",
		"glm4moe", "MiniMax-M2", "deepseekv3", "deepseekv3_v5", "deepseek-ai-DeepSeek-V3.2"} {
		templates = append(templates, must(load(publicTemplate(name))))
	}
	property.Check(t, func(t *rapid.T) {
		h := history{T: t}
		h.addTools()
		for range h.count(1, 7) {
			h.addAnything()
		}
		last, word := h.pick("", "%", "<think>%", "<think>%</think>%"), h.pick("$0<|im_end|>", "|>$0<|im_end", "$0<|im_end|", "\ufdd1$0\ufdd2")
		for _, template := range templates {
			countSpecial := func(word string) (count int) {
				c := Conversation{
					Messages: historyWords.ReplaceAll(must(json.Marshal(h.messages)), []byte(word)),
					Tools:    historyWords.ReplaceAll(must(json.Marshal(h.tools)), []byte(word)),
					Begun:    template.dialect.Begin(historyWords.ReplaceAllString(last, word), ""), Adapt: true,
				}
				for _, token := range must(template.Encode(c)) {
					if template.tokenizer.IsSpecial(token) {
						count++
					}
				}
				return count
			}
			if got, want := countSpecial(word), countSpecial("$0"); got != want {
				t.Fatalf("%s in %s gives %d special tokens, want %d", word, must(json.Marshal(h.messages)), got, want)
			}
		}
	})
}

// isLastRound reports whether only its own results follow a message with calls.
func isLastRound(messages []message) bool {
	open := map[any]int{}
	for _, call := range messages[0].Calls {
		open[call.(object)["id"]]++
	}
	return !slices.ContainsFunc(messages[1:], func(m message) bool {
		open[m.CallID]--
		return m.Role != "tool" || open[m.CallID] < 0
	})
}

// The prompt for an agent's next step must repeat the last one up to its last word, or the prefix cache would miss. Where
// the user speaks again, only a model's own rules may change more: for past reasoning, and Mistral's for the last question.
func TestAnAgentsNextStepExtendsItsPrompt(t *testing.T) { forEachTemplate(t, checkNextStep) }

func checkNextStep(t *testing.T, name string, template *Template) {
	property.Check(t, func(t *rapid.T) {
		h := history{T: t}
		h.effort = h.pick("", "none", "high")
		h.addTools()
		h.messages = []message{{Role: "system", Content: h.word()}, {Role: "developer", Content: h.word()}, {Role: "user", Content: h.word()}}
		before, hasReasoned := h.prompt(template, nil), false
		for range h.count(1, 4) {
			mayChange := false
			switch step := h.pick("calls", "calls and instruction", "answer"); step {
			case "answer":
				h.messages = append(h.messages, message{Role: "assistant", Content: h.word()},
					message{Role: "system", Content: h.word()}, message{Role: "user", Content: h.word()})
				mayChange, hasReasoned = hasReasoned || template.withTools.systemComesLast || movesTools(template), false
			default:
				first := len(h.messages)
				h.addResults(rapid.Permutation(h.addCalls("%")).Draw(t, "order"))
				hasReasoned = hasReasoned || h.messages[first].Reasoning != "" || template.dialect.Reasons()
				if step != "calls" {
					h.messages = append(h.messages, message{Role: "system", Content: h.word()})
					mayChange = template.withTools.systemComesLast || movesTools(template) ||
						// These have no later system message, and drop the reasoning before one of the user's.
						name == "MiniMax-M2" || name == "deepseek-ai-DeepSeek-V3.2" && h.effort == "high"
				}
			}
			after, words := h.prompt(template, nil), historyWords.FindAllStringIndex(before, -1)
			if !mayChange && !strings.HasPrefix(after, before[:words[len(words)-1][1]]) {
				t.Fatalf("the prompt\n%s\nbecame\n%s", before, after)
			}
			before = after
		}
	})
}

// movesTools reports whether a template lists the tools before the user's last message.
func movesTools(template *Template) bool {
	p := prober{Template: template, tools: probeTools}
	return p.shows("at", probeUser, probeAnswer, `{"role":"user","content":"b"}`)
}
