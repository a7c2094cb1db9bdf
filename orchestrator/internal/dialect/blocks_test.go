package dialect

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
)

// transcript rebuilds blocks from their events, as a client does.
type transcript struct {
	blocks []string
	open   string
}

func (w *transcript) Open(_ *Stream, b *Block)                { w.open += describe(b, "") }
func (w *transcript) Extend(_ *Stream, _ *Block, more string) { w.open += more }
func (w *transcript) Close(_ *Stream, b *Block) {
	w.blocks, w.open = append(w.blocks, fmt.Sprint(w.open, " ", b.IsCut)), ""
}

func describe(b *Block, text string) string {
	return fmt.Sprint(b.Index, b.Kind, " ", b.ID, b.Name, text)
}

func TestAStreamHasTheBlocksOfTheWholeAnswer(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[a-z]{0,6}`)
		result := client.Result{Reasoning: word.Draw(t, "reasoning"), Text: word.Draw(t, "text")}
		deltas := []client.Delta{{Reasoning: result.Reasoning}, {Text: result.Text}}
		hasFragments, calls := rapid.Bool().Draw(t, "fragments"), rapid.IntRange(0, 4).Draw(t, "calls")
		for i := range calls {
			arguments := `{"a":"` + word.Draw(t, "value") + `"}`
			call := client.ToolCall{ID: fmt.Sprint("id", i), Function: client.FunctionCall{Name: "f", Arguments: arguments}}
			at := rapid.IntRange(0, len(arguments)).Draw(t, "at")
			if hasFragments {
				deltas = append(deltas, client.Delta{ToolCallDeltas: []client.ToolCallDelta{{Index: i, ID: call.ID, Name: "f", Arguments: arguments[:at]}}})
			}
			if hasFragments && i == calls-1 && rapid.Bool().Draw(t, "cut") {
				call.Function.Arguments = arguments[:at]
				result.PartialToolCall = &call
				break
			}
			if hasFragments && rapid.Bool().Draw(t, "rest") {
				deltas = append(deltas, client.Delta{ToolCallDeltas: []client.ToolCallDelta{{Index: i, Arguments: arguments[at:]}}})
			}
			deltas, result.ToolCalls = append(deltas, client.Delta{ToolCalls: []client.ToolCall{call}}), append(result.ToolCalls, call)
		}

		var got transcript
		blocks, out := Blocks{Writer: &got}, &Stream{}
		var joined client.Delta
		for i, d := range deltas {
			joined.Reasoning, joined.Text = joined.Reasoning+d.Reasoning, joined.Text+d.Text
			joined.ToolCalls, joined.ToolCallDeltas = append(joined.ToolCalls, d.ToolCalls...), append(joined.ToolCallDeltas, d.ToolCallDeltas...)
			if i == len(deltas)-1 || rapid.Bool().Draw(t, "send") {
				blocks.Add(out, &joined)
				joined = client.Delta{}
			}
		}
		blocks.End(out)
		var want []string
		for _, b := range BlocksOf(&result) {
			want = append(want, fmt.Sprint(describe(b, b.Text()), " ", b.IsCut))
		}
		if !slices.Equal(got.blocks, want) {
			t.Fatalf("got %q, want %q", got.blocks, want)
		}
	})
}
