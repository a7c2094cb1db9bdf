package jobsfile

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/wire"
)

func TestEverySpellingReadsAlike(t *testing.T) {
	want := []string{"[INST] café", "日本 🙂"}
	layouts := []string{
		"{\"prompt\":\"[INST] café\"}\n{\"prompt\":\"日本 🙂\"}\n",
		"\n  {\"prompt\":\"[INST] café\"}  \n\n \t\n{\"prompt\":\"日本 🙂\"}",
		"# two jobs\n{\"prompt\":\"[INST] café\"},\n// the second\n\ufeff{\"prompt\":\"日本 🙂\"},\n",
		"{\n  \"prompt\": \"[INST] café\",\n  \"stop\": [\n    \"x\"\n  ]\n}\n{\n\"prompt\": \"日本 🙂\"\n}\n",
		"[{\"prompt\":\"[INST] café\"},\"日本 🙂\"]",
		"[\n  {\n    \"prompt\": \"[INST] café\"\n  },\n  \"日本 🙂\",\n]\n",
		"```json\n[\n  \"[INST] café\",\n  \"日本 🙂\"\n]\n```\n",
		"[\n{\n\"prompt\": \"[INST] café\",\n\"metadata\": [\n{\n\"a\": 1\n}\n]\n}, {\"prompt\":\"日本 🙂\"}\n]",
		"{\n\"metadata\": [\n{\n\"a\": 1\n}\n],\n\"prompt\": \"[INST] café\"\n}\n[\"日本 🙂\"]\n",
		"[INST] café\n\n日本 🙂\n",
		"[INST] café\n{\"prompt\":\"日本 🙂\"}",
	}
	for _, layout := range layouts {
		for _, newline := range []string{"\n", "\r\n", "\r"} {
			if got := outline(t, "jobs", strings.ReplaceAll(layout, "\n", newline), Options{}); !slices.Equal(got, want) {
				t.Errorf("%q with %q: got %q", layout, newline, got)
			}
		}
	}
}

func TestBadJobSpoilsOnlyItself(t *testing.T) {
	for text, want := range map[string][]string{
		"{\"prompt\":\"a\"}\n\n{\"prompt\":\n{\"prompt\":\"b\"}":                   {"a", "!3", "b"},
		"{\"promt\":\"a\"}\nb\n{}\n":                                               {"!1", "b", "!3"},
		"{\n  \"prompt\": oops,\n  \"seed\": 1\n}\n{\"prompt\":\"b\"}":             {"!1", "b"},
		"[\n {\"prompt\":\"a\"},\n 7,\n\n {\"top_k\":\"x\"}, \"\", \"b\"]":         {"a", "!3", "!5", "!5", "b"},
		"[\n {\"prompt\":\"a\"},\n {\"prompt\" \"x\"},\n {\"prompt\":\"b\"}\n]":    {"a", "!3", "b"},
		"[{\"prompt\":\"a\"},":                                                     {"!1"},
		"{\"id\":\"x\",\"prompt\":\"a\"}\n{\"id\":\"x\",\"prompt\":\"b\"}":         {"a", "!2"},
		"{\"prompt\":\"" + strings.Repeat("x", wire.MaxJobBytes) + "\"}\nb\n# c\n": {"!1", "b"},
		"[\"a\", \"b\"] sort these\nc":                                             {"!1", "c"},
		"[\"a\", null]":                                                            {"a", "!1"},
		"a\n" + strings.Repeat("{\"seed\":1,\"prompt\":\"b\"}\n", 4):               {"a", "b", "b", "b", "b"},
		"# a heading\n": {"# a heading"},
	} {
		if got := outline(t, "jobs", text, Options{}); !slices.Equal(got, want) {
			t.Errorf("%.80q: got %.80q, want %q", text, got, want)
		}
	}
}

func TestLinesLongerThanTheWindow(t *testing.T) {
	long := strings.Repeat("é", windowBytes)
	want := []string{"a", long, "b"}
	for _, text := range []string{
		"a\r\n" + long + "\r\nb",
		`["a",` + strings.Repeat(" ", 3*windowBytes) + `"` + long + `",{"prompt":"b"}]`,
		"a\n" + strings.Repeat(" ", 2*windowBytes) + long + "\n" + strings.Repeat(" ", 2*windowBytes) + "\nb",
		"{\"prompt\":\"a\"}\n{\n \"prompt\":\"" + long + "\"\n}\n# " + long + "\nb",
	} {
		if got := outline(t, "jobs", text, Options{}); !slices.Equal(got, want) {
			t.Errorf("%.40q: got %.40q", text, got)
		}
	}
}

func TestPromptsAreNoTable(t *testing.T) {
	for _, text := range []string{
		"Hello, world\nGoodbye, moon\nRed, green",
		"Name three fruits, briefly.\nWhat is 1,000 + 2,000?\nSay a, b",
		"Give synonyms of these words, in this order: quick, prompt, fast.\nAnd of slow?",
		"\"Quoted, and never closed\nHi; there\na | b",
		"Translate\tthis, please.\nAnd that",
		"Hi\nprompts\ntext",
		"text",
		"List the title, description, and tags of Dune.\nList the title, description, and tags of Emma.",
		"Be quick, prompt, and kind to Ann.\nBe quick, prompt, and kind to Bob.",
		"What is 1,000 + 1?\nWhat is 2,000 + 2?",
		"1,2,3\n4,5,6",
	} {
		if got := outline(t, "prompts.txt", text, Options{}); !slices.Equal(got, strings.Split(text, "\n")) {
			t.Errorf("%q: got %q", text, got)
		}
	}
	if got := outline(t, "a.csv", "prompt\nid,text", Options{Lines: true}); !slices.Equal(got, []string{"prompt", "id,text"}) {
		t.Errorf("with --lines, got %q", got)
	}
}
