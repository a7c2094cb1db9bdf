package answer

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/text/callform/formtest"
	"github.com/sluice/sluice/internal/text/constrain"
)

func TestEveryFamilysCallsAreReadWhereverTheyStand(t *testing.T) {
	const arguments = `{"s": " 1\n", "n": 2, "list": [true, "a"], "optional": null, "path": ""}`
	for _, family := range formtest.Families() {
		template, one, two := family.Template+" <think>", family.Write("f", arguments), family.Write("f", arguments, "{}")
		checkRows(t, []row{
			{template, plain, two, "||f" + arguments + " f{}"},
			{template, forced, two, "||f" + arguments + " f{}"},
			{template, asJSON, two, "||f" + arguments + " f{}"},
			{template, mayReason, "\n<think>Hm.</think>\nWait." + one + "\nDone.", "Hm.|Wait.Done.|f" + arguments},
			{template, inReasoning, "Hm." + two, "Hm.||f" + arguments + " f{}"},
			{template, inReasoning, "Hm." + one + "No.</think>Yes", "Hm." + one + "No.|Yes|"},
			{template, plain, family.Write("made.up-2", `{"a": 1}`), `||made.up-2{"a": 1}`},
			{template, noTools, "So" + one, "|So" + one + "|"},
			{template, cutOff, one[:strings.Index(one, " 1")+2], `||f{"s": " 1…`},
			{template, plain, "A " + family.Tokens[0] + " opens calls.", "|A " + family.Tokens[0] + " opens calls.|"},
		})
	}
}

func TestMistakesInTheFamiliesFormsAreRepaired(t *testing.T) {
	template := func(name string) string { return formtest.Named(name).Template }
	glm, miniMax, kimi := template("GLM-4.5"), template("MiniMax"), template("Kimi")
	v3, v31, v32 := template("DeepSeek V3"), template("DeepSeek V3.1"), template("DeepSeek V3.2")
	dsml := func(key, word, value string) string {
		return `<｜DSML｜invoke name="f"><｜DSML｜parameter name="` + key + `"` + word + ">" + value + "</｜DSML｜parameter></｜DSML｜invoke>"
	}
	const begin, end, sep = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁sep｜>"
	checkRows(t, []row{
		{glm, plain, "\nYes\n", "|Yes\n|"},
		{glm, continued, "\nYes", "|\nYes|"},
		{glm, plain, "<tool_call> f <arg_key> n </arg_key><arg_value>1</arg_value>", `||f{"n": 1}`},
		{glm, plain, "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>a\n<arg_key>n</arg_key>\n<arg_value>1\n</tool_call>", `||f{"s": "a", "n": 1}`},
		{glm, plain, `<tool_call>f{"n": 1}</tool_call>` + callF, `||f{"n": 1} ` + calledF},
		{glm, plain, "<tool_call>f<arg_key>s</arg_key>a</tool_call>", "|a</tool_call>|f…"},
		{glm, plain, "<tool_call>f<arg_key>s</arg_key><arg_value>a<arg_key>n</arg_key><arg_value>1</tool_call>", `||f{"s": "a", "n": 1}`},
		{glm, cutOff, "<tool_call>wea", "||…"},
		{miniMax, plain, "<invoke name=f>\n<parameter name='n'>1</parameter>\n</invoke>", `||f{"n": 1}`},
		{miniMax, plain, `<invoke name="g"></invoke>`, `|<invoke name="g"></invoke>|`},
		{miniMax, plain, `<minimax:tool_call><invoke name="f"><parameter name="n">1</parameter><invoke name="f"></invoke>`, `||f{"n": 1} f{}`},
		{miniMax, cutOff, "<minimax:tool_call>\n<invoke name=\"f\">\n</invoke>\n<inv", "||f{}"},
		{kimi, plain, `<|tool_call_begin|> f:12 <|tool_call_argument_begin|> {"n": 1 <|tool_call_end|>`, `||f{"n": 1}`},
		{kimi, plain, `<|tool_calls_section_begin|><|tool_call_begin|>functions.g2<|tool_call_argument_begin|><|tool_call_end|>`, `||g2{}`},
		{v3, plain, begin + "function" + sep + "f\n{\"n\": 1}" + end, `||f{"n": 1}`},
		{v3, plain, begin + "function" + sep + "g\n```\n{'n': 1}}\n```\n<｜tool▁calls▁end｜>", `||g{"n": 1}`},
		{v31, plain, begin + "f" + sep + `"{\"n\": 1}"` + end, `||f{"n": 1}`},
		{v32, plain, dsml("mixed", ` string="true"`, "1") + dsml("mixed", ` string="false"`, "1"), `||f{"mixed": "1"} f{"mixed": 1}`},
		{v32, plain, dsml("other", ` string="true"`, "[]") + dsml("other", "", "[]"), `||f{"other": "[]"} f{"other": []}`},
		{v32, plain, dsml("n", ` string="true"`, "1") + dsml("s", ` string="false"`, "1"), `||f{"n": 1} f{"s": "1"}`},
	})
}

// A file about a model's own syntax holds a whole call, with every tag that could end the value.
func TestAValueMayQuoteAWholeCall(t *testing.T) {
	for _, family := range formtest.Families() {
		arguments := `{"text": ` + constrain.Quote("Write:\n"+family.Write("weather", `{"city": "Paris"}`)+"\nThat is all.") + `, "n": 1}`
		checkRows(t, []row{{family.Template, plain, family.Write("f", arguments), "||f" + arguments}})
	}
}

// The files of TestNG and many other programs have the tags that MiniMax writes its arguments in.
func TestAValueMayHoldTagsLikeThoseOfArguments(t *testing.T) {
	for _, value := range []string{
		"<suite>\n  <parameter name=\"a\" value=\"1\"/>\n  <parameter name=\"path\" value=\"2\" />\n</suite>\n",
		"<parameter name=\"path\"/>\n<parameter name=\"b\">2</parameter>\n<parameter name=\"c\">3</parameter>",
		"<bean>\n<parameter name=\"a\" type=\"int\">1</parameter>\n<parameter name=\"b\"/>\n</bean>",
		"<parameter>\n<name>a</name>\n</parameter>\n<parameter>\n<name>b</name>\n</parameter>",
		`Add <parameter name="x"> here.`, "<arg_key>k</arg_key>", "Add <parameter=x> here.",
	} {
		for _, family := range formtest.Families() {
			first, last := `{"s": `+constrain.Quote(value)+`, "n": 1}`, `{"n": 1, "s": `+constrain.Quote(value)+`}`
			checkRows(t, []row{{family.Template, plain, family.Write("f", first, last), "||f" + first + " f" + last}})
		}
	}
}

func TestTextAfterABrokenValueStartsWithAWholeCharacter(t *testing.T) {
	for _, start := range []string{"[1]", "[12]"} {
		parts := splitParts(xml, plain, function("list", start+strings.Repeat("é", shortValueBytes)))
		if len(parts.Text) == 0 || !utf8.Valid(parts.Text) {
			t.Errorf("the text is %q", parts.Text)
		}
	}
}
