package answer

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/text/callform/formtest"
)

func TestInklingsMessagesAreSplit(t *testing.T) {
	const start, marker, end = "<|message_model|>", "<|content_invoke_tool_json|>", "<|end_message|>"
	f := formtest.Inkling()
	inkling, call := f.Template, f.Write("f", `{"n":1}`)
	checkRows(t, []row{
		{inkling, mayReason, f.Think("Hm.") + f.Say(" Wait.\n") + call + f.Write("g", "{}"), "Hm.| Wait.\n|" + `f{"n":1} g{}`},
		{inkling, mayReason, strings.TrimPrefix(f.Think("Hm."), start) + f.Say("A `"), "Hm.|A `|"},
		{inkling, mayReason, start + "Ada<|content_text|>Yes" + end, "|Yes|"},
		{inkling, mayReason, start + marker + `{"name":"f","args":{"n":1}}` + end, `||f{"n":1}`},
		{inkling, mayReason, start + "other" + marker + `{"name": "f", "args": {'n': 1}` + end + f.Say("Done."), `|Done.|f{"n": 1}`},
		{inkling, mayReason, start + "<|content_thinking|>Hm." + call, `Hm.||f{"n":1}`},
		{inkling, mayReason, "No header <b>" + end, "|No header <b>|"},
		{inkling, mayReason, start + "Yes", "|Yes|"},
		{inkling, mayReason, start + "f" + marker + "no call" + end, "|f" + marker + "no call|"},
		{inkling, noTools, call, "|f" + marker + `{"name":"f","args":{"n":1}}|`},
		{inkling, cutOff, f.Think("Hm.") + start, "Hm.||"},
		{inkling, cutOff, f.Think("Hm.") + start + "wea", "Hm.||…"},
		{inkling, cutOff, call[:strings.Index(call, "1")], `||f{"n":…`},
		{inkling, continued | inReasoning, " so." + end + f.Say("Yes"), " so.|Yes|"},
		{inkling, continued, " five" + end + call, `| five|f{"n":1}`},
		{inkling, asJSON, f.Say(`["` + end + start + `"]`), `|["` + end + start + `"]|`},
	})
}

func TestInklingsReasoningAndTextKeepEveryByte(t *testing.T) {
	f := formtest.Inkling()
	property.Check(t, func(t *rapid.T) {
		reasoning, text := drawText(t, "reasoning", scraps()), drawText(t, "text", scraps())
		answer, h := f.Think(reasoning)+f.Say(text), rapid.SampledFrom([]how{plain, asJSON, noTools, cutOff}).Draw(t, "how")
		parts := splitParts(f.Template, h, drawPieces(t, answer)...)
		if span := parts.ReasoningSpans[0]; describe(parts) != reasoning+"|"+text+"|" || answer[span.From:span.To] != reasoning {
			t.Fatalf("%q: got %+v", answer, parts)
		}
	})
}
