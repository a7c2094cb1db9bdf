package answer

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/text/callform/formtest"
)

// longAnswer is a start and then one piece again and again.
type longAnswer struct {
	template     string
	how          how
	start, piece string
}

func longAnswers() map[string]longAnswer {
	const arguments, value = `<tool_call>{"name": "f", "arguments": {"s": `, "<tool_call><function=f><parameter=s>\n"
	answers := map[string]longAnswer{
		"text":                   {tagged, plain, "", "word "},
		"white space":            {tagged, plain, "a", "\n \t"},
		"leading white space":    {llama, mayReason, "", "   "},
		"mentions":               {tagged, plain, "", "<tool_call> a"},
		"drafts":                 {xml, inReasoning, "", xmlCall + " no "},
		"unclosed drafts":        {gemma, mayReason, "", `<|channel>thought<|tool_call>call:f{s:"<channel|>`},
		"a header":               {harmony, mayReason, "<|channel|>", "<|a"},
		"the start of a name":    {llama, plain, `<|python_tag|>{"name": "`, "g"},
		"calls without names":    {tagged, plain, "", `<tool_call>{"arguments": {"a": "`},
		"a string":               {tagged, plain, arguments + `"`, `a\n `},
		"quotes before brackets": {tagged, plain, arguments + `["`, `"}}}}`},
		"closing brackets":       {tagged, plain, arguments + "[[[[[[1", "}}}}"},
		"words":                  {gemma, plain, "<|tool_call>call:f{l:[", "a,b,"},
		"a value":                {xml, plain, value, "<b>\n"},
		"opening tags":           {xml, plain, value, "<parameter=s>\n"},
		"closing tags":           {xml, plain, value, "</function></tool_call>a"},
		"calls without end tags": {xml, plain, "", value + "</function></tool_call>"},
		"calls":                  {granite, plain, "", `<tool_call>[{"name": "f"}]`},
		"calls with parameters":  {xml, plain, "", xmlCall},
		"calls without markers":  {llama, plain, "", llamaCall},
	}
	for _, family := range append(formtest.Families(), formtest.Inkling()) {
		call := family.Write("f", `{"s": "@"}`)
		start, end, _ := strings.Cut(call, "@")
		answers["calls of "+family.Name] = longAnswer{family.Template, plain, "", call}
		answers["starts of "+family.Name] = longAnswer{family.Template, plain, "", start}
		answers["ends of "+family.Name] = longAnswer{family.Template, plain, start, end + "a"}
	}
	return answers
}

func (a longAnswer) split(pieces int) {
	s, piece := NewSplitter(configFor(a.template, a.how)), []byte(a.piece)
	s.Add([]byte(a.start))
	for range pieces {
		s.Add(piece)
	}
	s.End(Finished)
}

func TestALongAnswerAllocatesInProportion(t *testing.T) {
	for name, answer := range longAnswers() {
		allocatedBytes := func(pieces int) uint64 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			answer.split(pieces)
			runtime.ReadMemStats(&after)
			return after.TotalAlloc - before.TotalAlloc
		}
		if short, long := allocatedBytes(500), allocatedBytes(5000); long > 25*short {
			t.Errorf("%s allocates %d bytes, and %d at ten times the length", name, short, long)
		}
	}
}

// BenchmarkLongAnswer should take as long for a piece at either length.
func BenchmarkLongAnswer(b *testing.B) {
	for name, answer := range longAnswers() {
		for _, pieces := range []int{2000, 20_000} {
			b.Run(fmt.Sprint(name, "/", pieces), func(b *testing.B) {
				for b.Loop() {
					answer.split(pieces)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*pieces), "ns/piece")
			})
		}
	}
}
