package messages

import (
	"cmp"

	"github.com/sluice/sluice/client"
)

// thinking is whether the model reasons, and what the caller sees of that.
type thinking struct {
	Type         string `json:"type"`
	BudgetTokens int    `json:"budget_tokens"`
	Display      string `json:"display"`
}

// effort returns a job's reasoning_effort. A model has levels and no budget, so a budget picks a level.
func (t thinking) effort(given string) (string, error) {
	switch t.Type {
	case "", "disabled":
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
