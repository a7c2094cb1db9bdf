package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestAChatTemplateFileReplacesTheModels(t *testing.T) {
	t.Parallel()
	run := []string{"run", "--json", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--temperature", "0", "--ignore-eos", "-n", "8"}
	path := writeFile(t, "template.jinja", "\ufeffQ: {{ messages[0].content }}\r\n<think>\r\n")
	got := sluice(t, append(run, "--chat-template", path, "Hi")...).results(t, 0)[0]
	raw := sluice(t, append(run, "--raw", "Q: Hi\n<think>")...).results(t, 0)[0]
	if !slices.Equal(got.Tokens, raw.Tokens) || got.Usage.PromptTokens != raw.Usage.PromptTokens {
		t.Errorf("got %+v, and from the raw prompt %+v", got, raw)
	}
	if got.Text != "" || got.Reasoning == "" {
		t.Errorf("the template opened reasoning, but the text is %q and the reasoning %q", got.Text, got.Reasoning)
	}
	if got.Fingerprint == raw.Fingerprint {
		t.Errorf("both have the fingerprint %s", got.Fingerprint)
	}

	// The model does not exist, so the template must be checked first.
	broken := sluice(t, "run", "--model", "missing.gguf", "--chat-template", writeFile(t, "broken.jinja", "{{ messages"), "Hi")
	if broken.status == 0 || !strings.Contains(broken.stderr, "broken.jinja: it cannot be read as Jinja") {
		t.Errorf("got %+v", broken)
	}
}
