package chat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/charset"
)

// overrideKey holds the user's template in a model's metadata, so that every reader sees the same one. It is never saved.
const overrideKey = "sluice.chat_template"

// The markers of ChatML.
const (
	ChatMLStart = "<|im_start|>"
	ChatMLEnd   = "<|im_end|>"
)

// chatML is the template of a model that has none.
const chatML = `{% for message in messages %}{{ '` + ChatMLStart + `' ~ message.role ~ '\n' }}{{ message.content }}` +
	`{{ '` + ChatMLEnd + `\n' }}{% endfor %}{% if add_generation_prompt %}{{ '` + ChatMLStart + `assistant\n' }}{% endif %}`

// sourceOf returns the template that is in force for a model.
func sourceOf(metadata gguf.Metadata) string {
	override, _ := metadata.Text(overrideKey)
	return cmp.Or(override, ownSource(metadata))
}

func ownSource(metadata gguf.Metadata) string {
	source, _ := metadata.Text("tokenizer.chat_template")
	if source == "chatml" { // llama.cpp takes the name for the template
		source = ""
	}
	forTools, _ := metadata.Text("tokenizer.chat_template.tool_use")
	return cmp.Or(source, forTools, chatML)
}

// FallsBack reports whether a model chats in ChatML because it has no template.
func FallsBack(metadata gguf.Metadata) bool { return sourceOf(metadata) == chatML }

// Override puts a template from ReadFile in place of the model's.
func Override(metadata gguf.Metadata, source string) { metadata[overrideKey] = source }

// Fingerprint adds the hash of an overriding template to a model's fingerprint, which is HEADER or HEADER+WEIGHTS.
func Fingerprint(ofFile string, metadata gguf.Metadata) string {
	source := normalize(sourceOf(metadata))
	if source == normalize(ownSource(metadata)) {
		return ofFile
	}
	header, _, _ := strings.Cut(ofFile, "+")
	return fmt.Sprintf("%s-%016x%s", header, xxh3.HashString(source), ofFile[len(header):])
}

// normalize treats the ends of lines as Jinja does.
func normalize(source string) string {
	return strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
}

// ReadFile reads a Jinja template, and checks that it compiles.
func ReadFile(path string) (string, error) {
	text, err := charset.ReadFile(path, nil, maxTemplateBytes)
	if err != nil {
		return "", err
	}
	source := string(text)
	if json.Valid(text) {
		return "", fmt.Errorf("%s: it is JSON; save the text of its chat_template in a file of its own", path)
	}
	if !strings.Contains(source, "messages") {
		return "", fmt.Errorf("%s: it never reads the variable messages, so it is no Jinja chat template", path)
	}
	if _, err := compile(source); err != nil {
		return "", fmt.Errorf("%s: it cannot be read as Jinja: %w", path, err)
	}
	return source, nil
}
