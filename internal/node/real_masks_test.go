//go:build integration

package node_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// BenchmarkRealBesideAGrammar measures a plain job while another runs, which is plain too or has a grammar.
func BenchmarkRealBesideAGrammar(b *testing.B) {
	const tokens = 96
	var patterns []string
	for i := range 24 {
		patterns = append(patterns, fmt.Sprintf(`{"type":"string","minLength":9000,"pattern":"^[^%c]*$"}`, 0x100+i))
	}
	format := func(schema string) string {
		return `"response_format":{"type":"json_schema","json_schema":{"strict":true,"schema":` + schema + `}}`
	}
	n := start(b, testmodel.Real(b, "granite", "q8_0"), node.Local{})
	n.Model.TuneRuntime()
	plain := parseJob(b, `{"prompt":"Why is the sky blue?","max_tokens":%d,"ignore_eos":true}`, tokens)
	run(b, n, plain) // loads the experts
	for _, c := range [][2]string{
		{"plain", `"ignore_eos":true`},
		{"quick_masks", format(`{"type":"string","minLength":9000}`)}, // a new mask for each token
		{"slow_masks", format(`{"anyOf":[` + strings.Join(patterns, ",") + `]}`)},
	} {
		b.Run(c[0], func(b *testing.B) {
			ctx, stop := context.WithCancel(b.Context())
			var neighbour sync.WaitGroup
			begun, otherTokens := make(chan struct{}), 0
			begin := sync.OnceFunc(func() { close(begun) })
			neighbour.Go(func() {
				defer begin()
				job := parseJob(b, `{"prompt":"Tell a long story.","seed":1,"stream":true,"max_tokens":2000,%s}`, c[1])
				result := n.Orchestrator.Run(ctx, job, func(delta client.Delta) error {
					otherTokens += len(delta.Tokens)
					begin()
					return nil
				})
				if ctx.Err() == nil {
					b.Errorf("the other job ended too early: %v", result.Err())
				}
			})
			<-begun
			for b.Loop() {
				run(b, n, plain)
			}
			stop()
			neighbour.Wait()
			b.ReportMetric(float64(b.N*tokens)/b.Elapsed().Seconds(), "tokens/s")
			b.ReportMetric(float64(otherTokens)/b.Elapsed().Seconds(), "other-tokens/s")
		})
	}
}
