package jobsfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// outline gives each entry's prompt, or "!" and its line.
func outline(t *testing.T, text string) (got []string) {
	t.Helper()
	for _, entry := range Parse([]byte(text)) {
		if entry.Err == nil {
			got = append(got, entry.Job.Prompt.Text)
			continue
		}
		want := client.ErrInvalidJob
		if len(text) > wire.MaxJobBytes {
			want = client.ErrContextExceeded
		}
		if !errors.Is(entry.Err, want) || !strings.Contains(entry.Err.Error(), fmt.Sprintf("line %d: ", entry.Line)) {
			t.Errorf("%q: error %v does not name line %d", text, entry.Err, entry.Line)
		}
		got = append(got, fmt.Sprint("!", entry.Line))
	}
	return got
}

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
		"[INST] café\n\n日本 🙂\n",
		"[INST] café\n{\"prompt\":\"日本 🙂\"}",
	}
	for _, layout := range layouts {
		for _, newline := range []string{"\n", "\r\n", "\r"} {
			if got := outline(t, strings.ReplaceAll(layout, "\n", newline)); !slices.Equal(got, want) {
				t.Errorf("%q with %q: got %q", layout, newline, got)
			}
		}
	}
}

func TestBadJobSpoilsOnlyItself(t *testing.T) {
	for text, want := range map[string][]string{
		"{\"prompt\":\"a\"}\n\n{\"prompt\":\n{\"prompt\":\"b\"}":                {"a", "!3", "b"},
		"{\"promt\":\"a\"}\nb\ncaf\xe9\n":                                       {"!1", "b", "!3"},
		"{\n  \"prompt\": oops,\n  \"seed\": 1\n}\n{\"prompt\":\"b\"}":          {"!1", "b"},
		"[\n {\"prompt\":\"a\"},\n 7,\n\n {\"top_k\":\"x\"}, \"\", \"b\"]":      {"a", "!3", "!5", "!5", "b"},
		"[\n {\"prompt\":\"a\"},\n {\"prompt\" \"x\"},\n {\"prompt\":\"b\"}\n]": {"a", "!3", "b"},
		"[{\"prompt\":\"a\"},": {"!1"},
		"{\"id\":\"x\",\"prompt\":\"a\"}\n{\"id\":\"x\",\"prompt\":\"b\"}":         {"a", "!2"},
		"{\"prompt\":\"" + strings.Repeat("x", wire.MaxJobBytes) + "\"}\nb\n# c\n": {"!1", "b"},
		"# a heading\n": {"# a heading"},
	} {
		if got := outline(t, text); !slices.Equal(got, want) {
			t.Errorf("%.80q: got %.80q, want %q", text, got, want)
		}
	}
}

func TestBlankFileHasNoJobs(t *testing.T) {
	for _, text := range []string{"", "\ufeff\r\n\n", "[]"} {
		if entries := Parse([]byte(text)); len(entries) > 0 {
			t.Errorf("%q gave %v", text, entries)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"{\"prompt\":\"a\"}\nb", "[\n{\n \"prompt\":[1]},\n\"x\",\n,\n]", "\xff\xfea\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entries := Parse([]byte(text))
		for i, entry := range entries {
			if entry.Err == nil && entry.Job.Validate() != nil || i > 0 && entry.Line < entries[i-1].Line {
				t.Fatalf("entry %d is invalid or out of order: %+v", i, entry)
			}
		}
	})
}
