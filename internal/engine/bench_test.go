package engine

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"
)

// BenchmarkEngine measures the engine without the split, for profiling. It needs a GGUF file:
//
//	BENCH_MODEL=granite.gguf go test ./internal/engine -run '^$' -bench Engine -cpuprofile cpu.prof
func BenchmarkEngine(b *testing.B) {
	path := os.Getenv("BENCH_MODEL")
	if path == "" {
		b.Fatal("set BENCH_MODEL to a GGUF file")
	}
	e := open(b, path, Config{ISA: os.Getenv("BENCH_ISA"), Prefix: noPrefixes()})
	generateAlone(b, e, randomTokens(0, 512), 1) // loads the experts

	b.Run("prefill512", func(b *testing.B) {
		for b.Loop() {
			generateAlone(b, e, randomTokens(1, 512), 1)
		}
		b.ReportMetric(512*float64(b.N)/b.Elapsed().Seconds(), "tokens/s")
	})
	for _, c := range []struct{ sequences, context int }{{1, 16}, {8, 16}, {1, 4096}} {
		b.Run(fmt.Sprintf("decode%dx%d", c.sequences, c.context), func(b *testing.B) {
			sequences := make([]*Sequence, c.sequences)
			for i := range sequences {
				sequences[i] = e.NewSequence()
				defer sequences[i].Release()
				generate(b, sequences[i], randomTokens(uint64(i), c.context), 1)
			}
			const steps = 32
			start := time.Now()
			for b.Loop() {
				var group sync.WaitGroup
				for i, s := range sequences {
					group.Go(func() { decodeText(b, s, randomTokens(uint64(i), steps)) })
				}
				group.Wait()
			}
			b.ReportMetric(float64(steps*c.sequences*b.N)/time.Since(start).Seconds(), "tokens/s")
		})
	}
}

func decodeText(b *testing.B, s *Sequence, tokens []int32) {
	_, err := s.Extend(b.Context(), tokens[:1], func([]float32) (int32, bool) {
		tokens = tokens[1:]
		if len(tokens) == 0 {
			return 0, false
		}
		return tokens[0], true
	})
	if err != nil {
		b.Error(err)
	}
}
