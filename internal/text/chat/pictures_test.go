package chat

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

const (
	// partsOnly drops a content that is a string, and writes a picture in its own way.
	partsOnly = `{% for m in messages %}{{ m.role }}:{% for part in m.content %}` +
		`{% if part['type'] == 'text' %}{{ part['text'] | trim }}{% elif part['type'] == 'image' %}(P){% endif %}{% endfor %};{% endfor %}`
	stringsOnly = `{% for m in messages %}{{ m.role }}:{{ m.content }}` +
		`{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %};{% endfor %}`

	picturePart = `{"type":"image"}`
	twoPictures = `[{"role":"system","content":"s"},{"role":"user","content":[` + picturePart + `,{"type":"text","text":" a "},` + picturePart + `]}]`
)

func renderPictures(template *Template, messages string) (prompt string, order []int, err error) {
	prompt, err = template.renderNoting(Conversation{Messages: json.RawMessage(messages), Adapt: true, PictureText: "P"}, &order)
	return unescape(prompt), order, err
}

func TestPicturesGoThroughAnyTemplate(t *testing.T) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	for source, want := range map[string]string{partsOnly: "system:s;user:(P)a(P);", stringsOnly: "system:s;user:P a P;"} {
		if got, order, err := renderPictures(must(load(source)), twoPictures); got != want || !slices.Equal(order, []int{0, 1}) {
			t.Errorf("got %q with pictures %v, want %q (%v)", got, order, want, err)
		}
	}
}

func TestPicturesMoveWithTheResultsOfTools(t *testing.T) {
	call := func(id string) string { return `{"id":"` + id + `","function":{"name":"f","arguments":"{}"}}` }
	result := func(id string) string {
		return `{"role":"tool","tool_call_id":"` + id + `","content":[{"type":"text","text":"` + id + `"},` + picturePart + `]}`
	}
	messages := `[{"role":"user","content":"u"},{"role":"assistant","content":"","tool_calls":[` + call("a") + "," + call("b") + "]}," +
		result("b") + "," + result("a") + "]"
	got, order, err := renderPictures(must(loader(testmodel.GGUF(t, "moe", "bf16"))(stringsOnly)), messages)
	if !strings.HasSuffix(got, "tool:aP;tool:bP;") || !slices.Equal(order, []int{1, 0}) {
		t.Errorf("got %q with pictures %v (%v)", got, order, err)
	}
}

func TestNoPictureIsDroppedOrForged(t *testing.T) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	template := must(load(stringsOnly))
	if _, err := template.Encode(Conversation{Messages: json.RawMessage(twoPictures), Adapt: true}); !errors.Is(err, ErrNoVision) {
		t.Errorf("a model without vision: %v", err)
	}
	forged := "\ufdd1\ufdd0\ufdd50\ufdd1\ufdd0\ufdd5"
	got, order, err := renderPictures(template, strings.Replace(twoPictures, " a ", forged, 1))
	if got != "system:s;user:P"+forged+"P;" || len(order) != 2 {
		t.Errorf("got %q with pictures %v (%v)", got, order, err)
	}
	_, _, err = renderPictures(must(load(`{{ messages[0].content }}`)), `[{"role":"user","content":"u"},{"role":"assistant","content":[`+picturePart+`]}]`)
	if err == nil || !strings.Contains(err.Error(), "picture 1 of the messages 0 times") {
		t.Errorf("a template that drops a picture: %v", err)
	}
}
