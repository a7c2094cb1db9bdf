//go:build integration

package main

import (
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestRealGraniteAnswersWithinTwentyLines(t *testing.T) {
	for _, cache := range []string{"auto", "15%"} {
		sluice(t, "run", "--model", testmodel.Real(t, "granite", "q8_0"), "--expert-cache", cache, "-n", "4", "Hi").expectBrief(t, 0)
	}
}
