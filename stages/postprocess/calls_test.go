package postprocess

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/stages/internal/generation"
)

// drawText draws text that is full of markers and JSON, and has no arguments.
func drawText(t *rapid.T, label string) string {
	scraps := []string{"[TOOL_CALLS]", "[TOOL", "[CALL_ID]", "<|python_tag|>", "<|", `{"name": `, `"f"`, `"Ada"`, "{", "}", "[",
		"]", ";", " ", "\n", "é"}
	return strings.Join(rapid.SliceOf(rapid.SampledFrom(scraps)).Draw(t, label), "")
}

func drawPieces(t *rapid.T, answer string) (pieces []string) {
	for letters := []rune(answer); len(letters) > 0; {
		n := rapid.IntRange(1, len(letters)).Draw(t, "letters")
		pieces, letters = append(pieces, string(letters[:n])), letters[n:]
	}
	return pieces
}

func TestCallsAreReadWhateverTheirArgumentsHold(t *testing.T) {
	forms := []struct{ template, open, call, between, close string }{ // @ stands for the arguments
		{llama, "", `{"name": "f", "parameters": @}`, "; ", ""},
		{llama, "<|python_tag|>", `{"name": "f", "parameters": @}`, "\n", ""},
		{mixtral, "[TOOL_CALLS][", `{"name": "f", "arguments": @, "id": "a1B2c3D4e"}`, ", ", "]"},
		{mistral, "", "[TOOL_CALLS]f[CALL_ID]a1B2c3D4e[ARGS]@", "", ""},
		{mistral, "", "[TOOL_CALLS]f[ARGS]@", "", ""},
	}
	property.Check(t, func(t *rapid.T) {
		form := rapid.SampledFrom(forms).Draw(t, "form")
		var written, want []string
		for range rapid.IntRange(1, 3).Draw(t, "calls") {
			var encoded strings.Builder
			encoder := json.NewEncoder(&encoded)
			encoder.SetEscapeHTML(false)
			if err := encoder.Encode(map[string]string{drawText(t, "key"): drawText(t, "value")}); err != nil {
				t.Fatal(err)
			}
			arguments := strings.TrimSpace(encoded.String())
			written, want = append(written, strings.Replace(form.call, "@", arguments, 1)), append(want, "f"+arguments)
		}
		answer := form.open + strings.Join(written, form.between) + form.close
		if got := split(form.template, "", generation.ThinkingOff, drawPieces(t, answer)...); got != "||"+strings.Join(want, " ") {
			t.Fatalf("%q: got %q", answer, got)
		}
	})
}

func TestAnAnswerWithoutCallsKeepsEveryByte(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		template, answer := rapid.SampledFrom([]string{llama, mixtral, mistral}).Draw(t, "template"), drawText(t, "answer")
		if template != llama { // after Mistral's marker, a name alone is a call
			answer = strings.ReplaceAll(answer, `"name"`, `"age"`)
		}
		fields := rapid.SampledFrom([]string{"", asJSON}).Draw(t, "fields")
		if got := split(template, fields, generation.ThinkingOff, drawPieces(t, answer)...); got != "|"+answer+"|" {
			t.Fatalf("%q: got %q", answer, got)
		}
	})
}
