// Package formtest writes tool calls as models do, for tests. It follows their templates, and does not use package callform.
package formtest

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
)

// Family is a way to write calls.
type Family struct {
	Name string
	// Template has as much of the family's template as tells its form.
	Template string
	// Tokens are the markers that its vocabulary has as tokens.
	Tokens []string
	// ValueEnd, if set, is the tag that ends a value without escapes.
	ValueEnd string

	open, call, between, close string
	argument                   string // empty where the arguments are a JSON object
	none                       string // in place of no arguments
	thought, text              string // empty where reasoning is between <think> tags
}

// Families returns those whose calls start with a name.
func Families() []Family {
	deepSeek := strings.Fields("<｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜>")
	glm := strings.Fields("<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>")
	return []Family{{
		Name: "Nemotron", Template: "<tool_call> <function= <parameter=", Tokens: glm[:2], ValueEnd: "</parameter>",
		call:     "<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>\n",
		argument: "<parameter=$key>\n$value\n</parameter>\n",
	}, {
		Name: "GLM-4.5", Template: "<arg_key>", Tokens: glm, ValueEnd: "</arg_value>",
		call:     "\n<tool_call>$name\n$arguments</tool_call>",
		argument: "<arg_key>$key</arg_key>\n<arg_value>$value</arg_value>\n",
	}, {
		Name: "GLM-4.7", Template: "</arg_key><arg_value>", Tokens: glm, ValueEnd: "</arg_value>",
		call:     "<tool_call>$name$arguments</tool_call>",
		argument: "<arg_key>$key</arg_key><arg_value>$value</arg_value>",
	}, {
		Name: "MiniMax", Template: "<minimax:tool_call> <invoke", ValueEnd: "</parameter>",
		Tokens: []string{"<minimax:tool_call>", "</minimax:tool_call>"},
		open:   "\n<minimax:tool_call>\n", call: "<invoke name=\"$name\">\n$arguments</invoke>\n", close: "</minimax:tool_call>",
		argument: "<parameter name=\"$key\">$value</parameter>\n",
	}, {
		Name: "DeepSeek V3", Template: "<｜tool▁sep｜> ```json", Tokens: deepSeek,
		open: "<｜tool▁calls▁begin｜>", between: "\n", close: "<｜tool▁calls▁end｜>",
		call: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>",
	}, {
		Name: "DeepSeek V3.1", Template: "<｜tool▁sep｜>", Tokens: deepSeek,
		open: "<｜tool▁calls▁begin｜>", close: "<｜tool▁calls▁end｜>",
		call: "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",
	}, {
		Name: "DeepSeek V3.2", Template: "｜DSML｜ function_calls>", Tokens: []string{"｜DSML｜"}, ValueEnd: "</｜DSML｜parameter>",
		open: "\n\n<｜DSML｜function_calls>\n", close: "</｜DSML｜function_calls>",
		call:     "<｜DSML｜invoke name=\"$name\">\n$arguments</｜DSML｜invoke>\n",
		argument: "<｜DSML｜parameter name=\"$key\" string=\"$isString\">$value</｜DSML｜parameter>\n",
	}, {
		Name: "DeepSeek V4", Template: "｜DSML｜ tool_calls>", Tokens: []string{"｜DSML｜"}, ValueEnd: "</｜DSML｜parameter>",
		open: "\n\n<｜DSML｜tool_calls>\n", close: "</｜DSML｜tool_calls>",
		call:     "<｜DSML｜invoke name=\"$name\">\n$arguments</｜DSML｜invoke>\n",
		argument: "<｜DSML｜parameter name=\"$key\" string=\"$isString\">$value</｜DSML｜parameter>\n", none: "\n",
	}, {
		Name: "Kimi", Template: "<|tool_calls_section_begin|>",
		Tokens: strings.Fields("<|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_end|> " +
			"<|tool_call_argument_begin|>"),
		open: "<|tool_calls_section_begin|>", close: "<|tool_calls_section_end|>",
		call: "<|tool_call_begin|>functions.$name:$number<|tool_call_argument_begin|>$arguments<|tool_call_end|>",
	}}
}

// Inkling is not among the Families, because its reasoning and text are messages too.
func Inkling() Family {
	return Family{
		Name: "Inkling", Template: "<|message_model|> <|content_text|>",
		Tokens:  strings.Fields("<|message_model|> <|content_thinking|> <|content_text|> <|content_invoke_tool_json|> <|end_message|>"),
		call:    `<|message_model|>$name<|content_invoke_tool_json|>{"name":"$name","args":$arguments}<|end_message|>`,
		thought: "<|message_model|><|content_thinking|>$words<|end_message|>", text: "<|message_model|><|content_text|>$words<|end_message|>",
	}
}

// Think returns the start of an answer that has this reasoning.
func (f Family) Think(words string) string {
	return strings.Replace(cmp.Or(f.thought, "<think>\n$words\n</think>\n\n"), "$words", words, 1)
}

// Say returns an answer that has this text.
func (f Family) Say(words string) string {
	return strings.Replace(cmp.Or(f.text, "$words"), "$words", words, 1)
}

// Named returns one of the Families, or Inkling.
func Named(name string) Family {
	for _, f := range append(Families(), Inkling()) {
		if f.Name == name {
			return f
		}
	}
	panic("no family " + name)
}

// Write returns an answer that calls a function once with each JSON object of arguments.
func (f Family) Write(function string, arguments ...string) string {
	calls := make([]string, len(arguments))
	for i, object := range arguments {
		calls[i] = strings.NewReplacer("$name", function, "$number", strconv.Itoa(i), "$arguments", f.spell(object)).Replace(f.call)
	}
	return f.open + strings.Join(calls, f.between) + f.close
}

func (f Family) spell(object string) (spelled string) {
	if f.argument == "" {
		return object
	}
	decoder := json.NewDecoder(strings.NewReader(object))
	_, _ = decoder.Token() // the brace
	for decoder.More() {
		key, _ := decoder.Token()
		var encoded json.RawMessage
		if err := decoder.Decode(&encoded); err != nil {
			panic(err)
		}
		value, isString := string(encoded), encoded[0] == '"'
		if isString {
			_ = json.Unmarshal(encoded, &value) // it has been checked
		}
		spelled += strings.NewReplacer("$key", key.(string), "$value", value, "$isString", strconv.FormatBool(isString)).Replace(f.argument)
	}
	return cmp.Or(spelled, f.none)
}
