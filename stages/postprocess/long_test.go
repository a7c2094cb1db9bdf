package postprocess

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages/internal/generation"
)

// longAnswer is a start and then one piece again and again, all of which is held back.
type longAnswer struct {
	template     string
	thinking     generation.Thinking
	start, piece string
}

func longAnswers() map[string]longAnswer {
	return map[string]longAnswer{
		"white space":           {tagged, generation.ThinkingOff, "a", "\n \t"},
		"leading white space":   {llama, generation.ThinkingPossible, "", "   "},
		"a call in reasoning":   {xml, generation.ThinkingOpen, "<tool_call>", "</a>"},
		"a header":              {harmony, generation.ThinkingPossible, "<|channel|>", "<|a"},
		"the start of a name":   {llama, generation.ThinkingOff, `{"name": "`, "g"},
		"calls":                 {"<|tool_call|>", generation.ThinkingOff, "", `<tool_call>[{"name": "f"}]`},
		"calls with parameters": {xml, generation.ThinkingOff, "", xmlCall},
		"calls without markers": {llama, generation.ThinkingOff, "", llamaCall},
	}
}

// prepare returns a function that sorts an answer of so many pieces, for a job whose tools grow with it.
func (a longAnswer) prepare(tb testing.TB, pieces int) func() {
	dialect := chat.ReadDialect(gguf.Metadata{"tokenizer.chat_template": a.template})
	job, err := parse.Job(fmt.Appendf(nil, `{"prompt":"x","tools":[{"function":{"name":"%s"}},
		{"function":{"name":"f","parameters":{"properties":{"s":{"enum":[%s1]}}}}}]}`, strings.Repeat("g", pieces+1), strings.Repeat("1,", pieces)))
	if err != nil {
		tb.Fatal(err)
	}
	return func() {
		s, piece := newSplitter(&dialect, &job, a.thinking), []byte(a.piece)
		s.add([]byte(a.start))
		for range pieces {
			s.add(piece)
		}
		s.end()
	}
}

func TestALongAnswerAllocatesInProportion(t *testing.T) {
	for name, answer := range longAnswers() {
		allocatedBytes := func(pieces int) uint64 {
			sort := answer.prepare(t, pieces)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			sort()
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
				sort := answer.prepare(b, pieces)
				for b.Loop() {
					sort()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*pieces), "ns/piece")
			})
		}
	}
}
