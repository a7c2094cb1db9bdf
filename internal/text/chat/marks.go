package chat

import (
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/tokenizer"
)

// Marks go through the template inside messages, and show where the prompt is edited afterwards. A caller cannot write
// one, because escaping doubles the character in their middle.
const (
	leadMark = "\ufdd1" + tokenizer.EscapeMark + "\ufdd2"
	veilMark = "\ufdd1" + tokenizer.EscapeMark + "\ufdd3"
	endMark  = "\ufdd1" + tokenizer.EscapeMark + "\ufdd4"
)

// lead puts words before the calls of a message, where the template has no place for them. The first call's name
// carries their number to that place.
func (a *adapter) lead(message jinja.Value, words string) {
	function := field(callsOf(message)[0], "function")
	set(function, "name", leadMark+strconv.Itoa(len(a.leads))+leadMark+text(function, "name"))
	a.leads = append(a.leads, words)
}

// veil makes a user's message look like a result to Qwen's templates. They would otherwise begin a new turn there, and
// drop the reasoning of the current one.
func veil(words string) string { return resultOpen + veilMark + words + veilMark + resultClose }

// finish edits the prompt at its marks.
func (a *adapter) finish(prompt string) string {
	if a.findsQueries {
		prompt = strings.ReplaceAll(strings.ReplaceAll(prompt, resultOpen+veilMark, ""), veilMark+resultClose, "")
	}
	if a.leads == nil {
		return prompt
	}
	callStart := HarmonyStart
	if opens := a.dialect.Calls.Opens; len(opens) > 0 {
		callStart = opens[0]
	}
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(prompt, leadMark)
		if !found {
			out.WriteString(prompt)
			return out.String()
		}
		var number string
		number, prompt, _ = strings.Cut(rest, leadMark)
		start := strings.LastIndex(before, callStart)
		if start < 0 {
			start = len(before)
		}
		out.WriteString(before[:start])
		if i, err := strconv.Atoi(number); err == nil {
			out.WriteString(a.leads[i])
			a.leads[i] = "" // the name comes again with the result
		}
		out.WriteString(before[start:])
	}
}

// openTurn fixes Gemma 4's prompt after calls that came with text: its template closes the turn and opens no other.
func openTurn(prompt string) string {
	const closed, opened = "<turn|>\n", "<|turn>model\n"
	for _, thought := range []string{"", "<|channel>thought\n", "<|channel>thought\n<channel|>"} {
		if before, found := strings.CutSuffix(prompt, closed+thought); found {
			return before + closed + opened + thought
		}
	}
	return prompt
}
