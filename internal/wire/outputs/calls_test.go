package outputs

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
)

// drawFragments cuts whole fragments in random places.
func drawFragments(t *rapid.T, whole []client.ToolCallDelta) (fragments []client.ToolCallDelta) {
	for _, fragment := range whole {
		for rest := fragment.Arguments; fragment.ID != "" || rest != ""; fragment.ID, fragment.Name = "", "" {
			n := rapid.IntRange(0, len(rest)).Draw(t, "bytes")
			fragment.Arguments, rest = rest[:n], rest[n:]
			fragments = append(fragments, fragment)
		}
	}
	return fragments
}

func TestASecondAttemptRepeatsNoFragmentHoweverItCutsThem(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var whole []client.ToolCallDelta
		for i, arguments := range rapid.SliceOfN(rapid.StringMatching("[ab]{0,6}"), 1, 3).Draw(t, "arguments") {
			whole = append(whole, client.ToolCallDelta{Index: i, ID: fmt.Sprint("call_", i), Name: "f", Arguments: arguments})
		}
		first := drawFragments(t, whole)
		var caller, earlier Builder
		sent := client.Output{ToolCallDeltas: first[:rapid.IntRange(0, len(first)).Draw(t, "sent")]}
		caller.Append(sent)
		earlier.Append(sent)
		expected := earlier.Output()
		for piece := range slices.Chunk(drawFragments(t, whole), rapid.IntRange(1, 3).Draw(t, "in a piece")) {
			fresh, differs := Consume(&expected, client.Output{ToolCallDeltas: piece})
			if differs {
				t.Fatalf("%+v differs", piece)
			}
			caller.Append(fresh)
		}
		if got := caller.Output().ToolCallDeltas; !slices.Equal(got, whole) || !expected.IsEmpty() {
			t.Fatalf("got %+v, and %+v is still expected", got, expected)
		}
	})
}

func TestOtherFragmentsInASecondAttemptAreNoticed(t *testing.T) {
	for _, other := range []client.ToolCallDelta{
		{ID: "a", Name: "f", Arguments: "[}"}, {ID: "a", Name: "g"}, {ID: "b", Name: "f"}, {Index: 1, ID: "a", Name: "f"},
		{ID: "a", Name: "f", Arguments: "{} "},
	} {
		expected := client.Output{ToolCallDeltas: []client.ToolCallDelta{{ID: "a", Name: "f", Arguments: "{}"}, {Index: 1, ID: "b"}}}
		if _, differs := Consume(&expected, client.Output{ToolCallDeltas: []client.ToolCallDelta{other}}); !differs {
			t.Errorf("%+v passes", other)
		}
	}
}

func TestLargeCallsAreSplitIntoMessages(t *testing.T) {
	var whole client.Output
	for i, arguments := range []string{"{}", strings.Repeat(`é"`, wire.MaxToolCallBytes/4), "{}"} {
		whole.ToolCalls = append(whole.ToolCalls, client.ToolCall{ID: "a", Function: client.FunctionCall{Name: "f", Arguments: arguments}})
		whole.ToolCallDeltas = append(whole.ToolCallDeltas, client.ToolCallDelta{Index: i, ID: "a", Name: "f", Arguments: arguments})
	}
	whole.Text = strings.Repeat("\x00", 100<<10)
	var joined Builder
	for piece := range Split(whole) {
		message, _ := wire.Marshal(piece)
		var received client.Output
		if err := wire.DecodeJSON(message, &received); err != nil || len(message) > wire.MaxToolCallBytes+1<<10 {
			t.Fatalf("a piece has %d bytes: %v", len(message), err)
		}
		joined.Append(received)
		if !FragmentsAgree(new(joined.Output()), &received) {
			t.Fatal("a fragment came after its call")
		}
	}
	if got := joined.Output(); !slices.Equal(got.ToolCalls, whole.ToolCalls) || !slices.Equal(got.ToolCallDeltas, whole.ToolCallDeltas) {
		t.Error("the calls have changed")
	}
}

func TestFragmentsMustAgreeWithTheirCalls(t *testing.T) {
	fragment := func(index int, arguments string) client.Output {
		return client.Output{ToolCallDeltas: []client.ToolCallDelta{{Index: index, Name: "f", Arguments: arguments}}}
	}
	call := client.Output{ToolCalls: []client.ToolCall{{Function: client.FunctionCall{Name: "f", Arguments: "{}"}}}}
	for name, c := range map[string]struct {
		pieces []client.Output
		agree  bool
	}{
		"a start of the call":      {[]client.Output{fragment(0, "{"), call}, true},
		"a call without fragments": {[]client.Output{call, fragment(1, "{}"), call}, true},
		"an edited call":           {[]client.Output{fragment(0, `{"a"`), call}, false},
		"a late fragment":          {[]client.Output{call, fragment(0, "{")}, false},
		"calls out of order":       {[]client.Output{fragment(1, "{"), fragment(0, "{")}, false},
	} {
		var joined Builder
		agree := true
		for _, piece := range c.pieces {
			joined.Append(piece)
			agree = agree && FragmentsAgree(new(joined.Output()), &piece)
		}
		if agree != c.agree {
			t.Errorf("%s: got %v", name, agree)
		}
	}
}
