package chat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func readSaved(t *testing.T, content string) (string, error) {
	path := filepath.Join(t.TempDir(), "template.jinja")
	must(0, os.WriteFile(path, []byte(content), 0o600))
	return ReadFile(path)
}

func TestATemplateIsTheSameHoweverItIsSaved(t *testing.T) {
	const source = "{% for m in messages %}\né {{ m.content }}\n{% endfor %}\n<think>"
	tok := must(loader(testmodel.GGUF(t, "moe", "bf16"))("")).tokenizer
	windows := strings.ReplaceAll(source+"\n", "\n", "\r\n")
	fingerprints := map[string]bool{}
	for _, saved := range []string{
		source, source + "\n", "\ufeff" + windows, strings.ReplaceAll(source, "\n", "\r"),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
		must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(windows)),
	} {
		metadata := gguf.Metadata{"tokenizer.chat_template": "its own"}
		Override(metadata, must(readSaved(t, saved)))
		got := must(must(New(metadata, tok)).render(Conversation{Messages: []byte(`[{"content":"Hi"}]`)}))
		if got != "é Hi\n<think>" || ReadDialect(metadata).ThinkOpen != "<think>" {
			t.Errorf("%q: got %q and %+v", saved, got, ReadDialect(metadata))
		}
		fingerprints[Fingerprint("header+weights", metadata)] = true
	}
	if len(fingerprints) != 1 {
		t.Errorf("got the fingerprints %v", fingerprints)
	}
}

func TestOnlyAnotherTemplateChangesTheFingerprint(t *testing.T) {
	with := func(source, ofFile string) string {
		metadata := gguf.Metadata{"tokenizer.chat_template": "own"}
		Override(metadata, source)
		return Fingerprint(ofFile, metadata)
	}
	// A worker that has only the header must still fit one that has the weights.
	if with("own\r\n", "h+w") != "h+w" || with("a", "h+w") != with("a", "h")+"+w" || with("a", "h") == "h" ||
		with("a", "h") == with("b", "h") {
		t.Errorf("got %s, %s, %s and %s", with("own\r\n", "h+w"), with("a", "h+w"), with("a", "h"), with("b", "h"))
	}
}

func TestAFileThatIsNoTemplateIsRefusedByName(t *testing.T) {
	for content, want := range map[string]string{
		"": "never reads",
		"{{ .System }} {{ range .Messages }}{{ end }}": "never reads",
		`{"chat_template": "{{ messages }}"}`:          "it is JSON",
		"caf\xe9 {{ messages }}":                       "not UTF-8",
		"{\x00{\x00":                                   "not UTF-8",
		"{% for m in messages %}":                      "cannot be read as Jinja",
		strings.Repeat("é", maxTemplateBytes):          "larger than the limit",
	} {
		if _, err := readSaved(t, content); err == nil || !strings.Contains(err.Error(), want) ||
			!strings.Contains(err.Error(), "template.jinja") {
			t.Errorf("%.40q: got %v, want %q", content, err, want)
		}
	}
}
