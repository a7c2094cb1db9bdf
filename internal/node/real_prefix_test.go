//go:build integration

package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// BenchmarkRealNextTurn times a chat's second turn with the first in the prefix cache, and under another salt.
func BenchmarkRealNextTurn(b *testing.B) {
	n := start(b, testmodel.Real(b, "granite", "q8_0"), node.Local{})
	n.Model.TuneRuntime()
	var log strings.Builder
	for day := range 107 {
		fmt.Fprintf(&log, "On day %d the river stood at %d centimetres. ", day+1, 100+day*37%90)
	}
	turn := func(salt string, messages ...client.Message) client.Result {
		result := run(b, n, client.Job{Messages: messages, CacheSalt: salt, MaxTokens: new(24), Temperature: new(0.0),
			Date: "2025-01-02"})
		waitUntilIdle(b, n)
		if b.Failed() {
			b.FailNow()
		}
		return result
	}
	for round := 0; b.Loop(); round++ {
		first := client.Message{Role: "user", Content: log.String() + "What is this about?"}
		answer := turn(fmt.Sprint("warm", round), first)
		chat := []client.Message{first, {Role: "assistant", Content: answer.Text},
			{Role: "user", Content: "How high was it on the third day?"}}
		warm, cold := turn(fmt.Sprint("warm", round), chat...), turn(fmt.Sprint("cold", round), chat...)
		if !slices.Equal(warm.Tokens, cold.Tokens) {
			b.Fatalf("got %q, and cold %q", warm.Text, cold.Text)
		}
		b.ReportMetric(float64(warm.Usage.PromptTokens), "prompt-tokens")
		b.ReportMetric(float64(warm.Usage.CachedTokens), "cached-tokens")
		b.ReportMetric(cold.Stats.E2E.TTFTMS, "cold-ms")
		b.ReportMetric(warm.Stats.E2E.TTFTMS, "warm-ms")
		b.ReportMetric(cold.Stats.E2E.TTFTMS/warm.Stats.E2E.TTFTMS, "x-sooner")
	}
}
