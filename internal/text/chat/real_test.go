//go:build integration

package chat

import (
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestRealSamePromptsAsTransformers(t *testing.T) {
	for _, name := range []string{"granite", "smol"} {
		compareWithTransformers(t, name, testmodel.Real(t, name, "bf16"))
	}
}

func TestRealGraniteTakesEveryHistory(t *testing.T) {
	template := must(loader(testmodel.Real(t, "granite", "q8_0"))(""))
	checkEveryText(t, "granite", template)
	checkNextStep(t, "granite", template)
}
