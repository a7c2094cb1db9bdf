package callform

import (
	"slices"
	"strings"
)

// Of tells the form from the text of a chat template. A new family adds a row here.
func Of(template string) Form {
	for _, row := range []struct {
		substrings string // the first row counts whose substrings are all in the template
		form       Form
	}{
		{"<|tool_call|>", granite()},
		{"[TOOL_CALLS] [ARGS]", mistral()},
		{"[TOOL_CALLS]", mixtral()},
		{"</arg_key><arg_value>", glm("")},
		{"<arg_key>", glm("\n")},
		{"<minimax:tool_call> <invoke", miniMax()},
		{"<|tool_calls_section_begin|>", kimi()},
		{"｜DSML｜ function_calls>", dsml("function_calls")},
		{"｜DSML｜ tool_calls>", dsml("tool_calls")},
		{"<｜tool▁sep｜> ```json", deepSeekV3()},
		{"<｜tool▁sep｜>", deepSeekV31()},
		{"<|tool_call>", gemma()},
		{"<tool_call> <function= <parameter=", qwenXML()},
		{"<tool_call>", Hermes()},
		{`<|start_header_id|> ipython "parameters":`, llama()},
		{"tools", Form{}},
	} {
		if !slices.ContainsFunc(strings.Fields(row.substrings), func(s string) bool { return !strings.Contains(template, s) }) {
			return row.form
		}
	}
	return Hermes()
}

// Hermes is the form of Qwen 2.5, Qwen3 and many more. A model whose template knows no tools is taught it.
func Hermes() Form {
	return Form{Opens: []string{"<tool_call>"}, Close: "</tool_call>", Gap: "\n", ArgumentsKey: "arguments"}
}

// Granite 3.1 writes the first marker, although its template has the second.
func granite() Form {
	return Form{Opens: []string{"<tool_call>", "<|tool_call|>"}, Grouping: Array, ArgumentsKey: "arguments"}
}

func llama() Form {
	return Form{Opens: []string{"<|python_tag|>"}, ArgumentsKey: "parameters", Bare: true}
}

func mixtral() Form {
	return Form{Opens: []string{"[TOOL_CALLS]"}, Grouping: Array, ArgumentsKey: "arguments", ID: NineLetters}
}

func mistral() Form {
	return Form{Opens: []string{"[TOOL_CALLS]"}, AfterName: "[ARGS]", ID: NineLetters}
}

func gemma() Form {
	return Form{Opens: []string{"<|tool_call>"}, Close: "<tool_call|>", BeforeName: "call:", Gemma: true}
}

// qwenXML is also Nemotron's.
func qwenXML() Form {
	return Form{
		Opens: []string{"<tool_call>"}, Close: "</tool_call>", Gap: "\n",
		BeforeName: "<function=", AfterName: ">", End: "</function>",
		Tags: &Tags{BeforeKey: "<parameter=", AfterKey: ">", AfterValue: "</parameter>", Line: "\n", Pad: "\n"},
	}
}

// GLM has line ends between its tags up to 4.6.
func glm(line string) Form {
	return Form{
		Opens: []string{"<tool_call>"}, Close: "</tool_call>", Lead: line,
		Tags: &Tags{BeforeKey: "<arg_key>", AfterKey: "</arg_key>", BeforeValue: "<arg_value>", AfterValue: "</arg_value>", Line: line},
	}
}

func miniMax() Form {
	return Form{
		Opens: []string{"<minimax:tool_call>"}, Close: "</minimax:tool_call>", Lead: "\n", Gap: "\n", Grouping: Section, Between: "\n",
		BeforeName: "<invoke name=", AfterName: ">", End: "</invoke>",
		Tags: &Tags{BeforeKey: "<parameter name=", AfterKey: ">", AfterValue: "</parameter>", Quote: `"`, Line: "\n"},
	}
}

func kimi() Form {
	return Form{
		Opens: []string{"<|tool_calls_section_begin|>"}, Close: "<|tool_calls_section_end|>", Grouping: Section,
		BeforeName: "<|tool_call_begin|>", ID: Numbered, AfterName: "<|tool_call_argument_begin|>", End: "<|tool_call_end|>",
	}
}

// deepSeekV3 is also R1's.
func deepSeekV3() Form {
	return Form{
		Opens: []string{"<｜tool▁calls▁begin｜>"}, Close: "<｜tool▁calls▁end｜>", Grouping: Section, Between: "\n",
		BeforeName: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>", AfterName: "\n```json\n", End: "\n```<｜tool▁call▁end｜>",
	}
}

func deepSeekV31() Form {
	return Form{
		Opens: []string{"<｜tool▁calls▁begin｜>"}, Close: "<｜tool▁calls▁end｜>", Grouping: Section,
		BeforeName: "<｜tool▁call▁begin｜>", AfterName: "<｜tool▁sep｜>", End: "<｜tool▁call▁end｜>",
	}
}

// dsml is the markup of DeepSeek V3.2 and V4, in which section names the element around the calls.
func dsml(section string) Form {
	return Form{
		Opens: []string{"<｜DSML｜" + section + ">"}, Close: "</｜DSML｜" + section + ">",
		Lead: "\n\n", Gap: "\n", Grouping: Section, Between: "\n",
		BeforeName: "<｜DSML｜invoke name=", AfterName: ">", End: "</｜DSML｜invoke>",
		Tags: &Tags{
			BeforeKey: "<｜DSML｜parameter name=", AfterKey: ">", AfterValue: "</｜DSML｜parameter>",
			Quote: `"`, IsString: ` string="true"`, IsJSON: ` string="false"`, Line: "\n", Blank: "\n",
		},
	}
}
