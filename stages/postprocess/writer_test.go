package postprocess

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

const callF = `<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>`

// writeAnswer gives a writer a token for each of the texts, and then the end token.
func writeAnswer(t *testing.T, fields string, thinking generation.Thinking, texts ...string) ([]stages.Chunk, stages.Report) {
	t.Helper()
	file, err := gguf.Open(testmodel.Scripted(t, testmodel.Script{}))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	tok, err := tokenizer.New(file.Metadata)
	if err != nil {
		t.Fatal(err)
	}
	job, err := parse.Job([]byte(`{"prompt":"x","tools":[{"function":{"name":"f"}}]` + fields + "}"))
	if err != nil {
		t.Fatal(err)
	}
	w := writer{detokenizer: newDetokenizer(job.Stop), answer: generation.Answer{
		Job: &job, Vocabulary: tok.Vocabulary, Plan: generation.Plan{MaxTokens: 999, PromptTokens: 1, Thinking: thinking},
	}}
	w.begin(generation.NewLanguage(tok.Vocabulary, file.Metadata), "request")
	defer w.close()
	const end, first = 1, 2 // tokens of the model
	w.appendText = func(text []byte, token int32) []byte { return append(text, texts[token-first]...) }
	var in stages.Chunk
	for i := range texts {
		in.Tokens = append(in.Tokens, int32(first+i))
	}
	in.Tokens = append(in.Tokens, end)
	var chunks []stages.Chunk
	for w.finishReason == "" {
		chunks = append(chunks, w.write(&in)...)
	}
	return chunks, w.report(true)
}

func resultOf(chunks []stages.Chunk) (result client.Result) {
	var joined outputs.Builder
	for _, chunk := range chunks {
		joined.Append(chunk)
	}
	outputs.SetResult(&result, joined.Output())
	return result
}

func TestTextAndCallsComeInTheOrderInWhichTheyWereWritten(t *testing.T) {
	chunks, _ := writeAnswer(t, `,"stream":true`, generation.ThinkingOff, "a"+callF[:44], callF[44:]+"b"+callF+"c")
	var got []string
	for _, chunk := range chunks {
		got = append(got, chunk.Text)
		for _, fragment := range chunk.ToolCallDeltas {
			got = append(got, fmt.Sprint(fragment.Index, fragment.Name, fragment.Arguments))
		}
		got = append(got, strings.Repeat("whole", len(chunk.ToolCalls)))
	}
	got = slices.DeleteFunc(got, func(s string) bool { return s == "" })
	if want := []string{"a", `0f{"n":`, "0 1}", "whole", "b", `1f{"n": 1}`, "whole", "c"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASecondCallEndsAnAnswerThatMayHaveOnlyOne(t *testing.T) {
	for _, stream := range []string{"", `,"stream":true`} {
		second := `<tool_call>{"name": "f", "arguments": {"n": 2`
		chunks, report := writeAnswer(t, `,"parallel_tool_calls":false`+stream, generation.ThinkingOff, callF, second, "}}", "more")
		got := resultOf(chunks)
		if len(got.ToolCalls) != 1 || got.PartialToolCall != nil || len(got.Tokens) != 2 || report.FinishReason != client.FinishToolCalls ||
			len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], `second call, of "f"`) {
			t.Errorf("got %+v, and %+v", got, report)
		}
	}
}

func TestACallThatTheModelLeavesIncompleteEndsWithLength(t *testing.T) {
	for _, broken := range []string{`{"s": "first li`, `{"s": g("x")}}`} {
		chunks, report := writeAnswer(t, "", generation.ThinkingOff, callF, `<tool_call>{"name": "f", "arguments": `+broken)
		got := resultOf(chunks)
		if len(got.ToolCalls) != 1 || got.PartialToolCall == nil || report.FinishReason != client.FinishLength || len(report.Warnings) != 1 {
			t.Errorf("%s: got %+v, and %+v", broken, got, report)
		}
	}
}

func TestALongCallFitsInAMessageOrIsCutOffByName(t *testing.T) {
	line := strings.Repeat(`print(\"é`+"\u2028"+`\")\n`, 1<<10)
	encoded, _ := wire.Marshal(line)
	for lines, fits := range map[int]bool{wire.MaxToolCallBytes / len(encoded): true, wire.MaxToolCallBytes/len(encoded) + 1: false} {
		texts := slices.Concat([]string{`<tool_call>{"name": "f", "arguments": {"s": "`}, slices.Repeat([]string{line}, lines), []string{`"}}`})
		chunks, report := writeAnswer(t, "", generation.ThinkingOff, texts...)
		got := resultOf(chunks)
		if fits && (len(got.ToolCalls) != 1 || got.ToolCalls[0].Function.Arguments != `{"s": "`+strings.Repeat(line, lines)+`"}`) {
			t.Errorf("a call of %d lines gives %+v", lines, report)
		}
		if !fits && (got.PartialToolCall == nil || report.FinishReason != client.FinishLength || got.Text != "" ||
			!strings.Contains(fmt.Sprint(report.Warnings), fmt.Sprint(wire.MaxToolCallBytes))) {
			t.Errorf("a call of %d lines gives %+v", lines, report)
		}
	}
}

func TestReasoningTokensAreThoseBetweenItsMarkers(t *testing.T) {
	for _, c := range []struct {
		thinking generation.Thinking
		texts    []string
		want     int
	}{
		{generation.ThinkingPossible, []string{"<think>", "\n", "a", "b", "</think>", "c"}, 3},
		{generation.ThinkingOpen, []string{"a", "bc", callF[:11], callF[11:]}, 2},
		{generation.ContinuesReasoning, []string{" a", "b"}, 2},
		{generation.ThinkingOff, []string{"<think>", "a"}, 0},
	} {
		if _, report := writeAnswer(t, `,"stop":"bcd"`, c.thinking, c.texts...); report.Usage.ReasoningTokens != c.want {
			t.Errorf("%q: got %d, want %d", c.texts, report.Usage.ReasoningTokens, c.want)
		}
	}
}

func TestReasoningThatWasTurnedOffIsNamed(t *testing.T) {
	const off = `,"reasoning_effort":"none"`
	for _, c := range []struct {
		fields   string
		thinking generation.Thinking
		text     string
		isNamed  bool
	}{
		{off, generation.ThinkingOpen, "Hm.</think>Yes.", true},
		{off, generation.ThinkingPossible, "<think>Hm.</think>Yes.", true},
		{off, generation.ThinkingPossible, "<think>\n\n</think>Yes.", false},
		{off, generation.ThinkingClosed, "Yes.", false},
		{"", generation.ThinkingOpen, "Hm.</think>Yes.", false},
	} {
		_, report := writeAnswer(t, c.fields, c.thinking, c.text)
		if strings.HasPrefix(strings.Join(report.Warnings, ""), "reasoning_effort: reasoning is off") != c.isNamed {
			t.Errorf("%+v: got %q", c, report.Warnings)
		}
	}
}
