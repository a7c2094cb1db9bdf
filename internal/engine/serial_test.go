package engine

import (
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device/cpu"
)

// BenchmarkSerialShare measures what more threads cannot speed up in a decode step: the time outside the jobs that the
// threads share. Each such job ends in a barrier. It needs a GGUF file, and takes BENCH_THREADS:
//
//	BENCH_MODEL=granite.gguf go test ./internal/engine -run '^$' -bench SerialShare
func BenchmarkSerialShare(b *testing.B) {
	path := os.Getenv("BENCH_MODEL")
	if path == "" {
		b.Fatal("set BENCH_MODEL to a GGUF file")
	}
	threads, _ := strconv.Atoi(os.Getenv("BENCH_THREADS"))
	e := open(b, path, Config{Prefix: noPrefixes(), IsSpeculationOff: true, Threads: threads})
	for cache := e.hardware.Experts; cache != nil && cache.Snapshot().Warming; {
		time.Sleep(10 * time.Millisecond)
	}
	s := e.NewSequence()
	defer s.Release()
	generate(b, s, randomTokens(0, 16), 2)

	var shared time.Duration
	var jobTasks []int
	e.hardware.Device.(*cpu.Device).Watch(func(tasks int, elapsed time.Duration) {
		shared, jobTasks = shared+elapsed, append(jobTasks, tasks)
	})
	const steps = 32
	for i := uint64(0); b.Loop(); i++ {
		decodeText(b, s, randomTokens(i, steps))
	}
	serial, allSteps := b.Elapsed()-shared, float64(steps*b.N)
	slices.Sort(jobTasks)
	b.ReportMetric(allSteps/b.Elapsed().Seconds(), "tokens/s")
	b.ReportMetric(100*serial.Seconds()/b.Elapsed().Seconds(), "serial-%")
	b.ReportMetric(math.Round(float64(serial.Microseconds())/allSteps), "serial-µs/step")
	b.ReportMetric(float64(len(jobTasks))/allSteps/float64(e.model.Layers), "barriers/layer")
	b.ReportMetric(float64(jobTasks[0]), "fewest-tasks")
	b.ReportMetric(float64(jobTasks[len(jobTasks)/2]), "median-tasks")
}
