package messages

import (
	"cmp"
	"encoding/base64"
	"strings"

	"github.com/sluice/sluice/client"
)

// thinking is whether the model reasons, and what the caller sees of that.
type thinking struct {
	Type         string `json:"type"`
	BudgetTokens int    `json:"budget_tokens"`
	Display      string `json:"display"`
}

// isOn reports whether the answer may have thinking blocks. A caller that asked for none reads its text from content[0].
func (t thinking) isOn() bool { return t.Type != "" && t.Type != "disabled" }

// isOmitted reports whether reasoning travels in a block's signature, and not as its text.
func (t thinking) isOmitted() bool { return t.Display == "omitted" }

// effort returns a job's reasoning_effort. A model has levels and no budget, so a budget picks a level.
func (t thinking) effort(given string) (string, error) {
	switch t.Type {
	case "":
		return cmp.Or(given, "none"), nil
	case "disabled":
		return "none", nil
	case "adaptive", "between_tools":
		return cmp.Or(given, "medium"), nil
	case "enabled":
		return cmp.Or(given, levelOf(t.BudgetTokens)), nil
	}
	return "", client.ErrInvalidJob.Withf("thinking.type must be enabled, adaptive, between_tools or disabled (found %.40q)", t.Type)
}

func levelOf(budgetTokens int) string {
	switch {
	case budgetTokens < 4096:
		return "low"
	case budgetTokens < 16384:
		return "medium"
	}
	return "high"
}

// signaturePrefix marks Sluice's signatures. They prove nothing, since a caller may put any text in a prompt anyway.
const signaturePrefix = "sluice:"

func (t thinking) signature(reasoning string) string {
	if !t.isOmitted() {
		return signaturePrefix
	}
	return signaturePrefix + base64.StdEncoding.EncodeToString([]byte(reasoning))
}

// reasoningIn returns the reasoning that a signature carries, if any.
func reasoningIn(signature string) string {
	encoded, isOurs := strings.CutPrefix(signature, signaturePrefix)
	reasoning, err := base64.StdEncoding.DecodeString(encoded)
	if !isOurs || err != nil {
		return ""
	}
	return strings.ToValidUTF8(string(reasoning), "\uFFFD")
}
