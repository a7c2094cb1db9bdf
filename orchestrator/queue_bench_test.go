package orchestrator

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
)

func runtimeFigure(name string) float64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// BenchmarkBacklogMemory queues and looks up b.N jobs of 500 KB, one after the other, with server and orchestrator in
// this process. It
// reports how far the live heap grew, and how often the collector ran in the five seconds that the jobs then waited.
func BenchmarkBacklogMemory(b *testing.B) {
	const liveHeap, collections = "/gc/heap/live:bytes", "/gc/cycles/total:gc-cycles"
	server := brokertest.Start(b, broker.Config{Listen: "127.0.0.1:0", DataDir: b.TempDir()})
	conn := must(server.Connect("orchestrator"))
	defer conn.Close()
	defer must(Start(conn, Config{Stages: []Stage{{Name: "absent"}}, Queue: &QueueConfig{QueueBytes: 4 << 30}})).Close()
	sender, prompt := brokertest.Connect(b, server), strings.Repeat("x", 500_000)
	runtime.GC()
	before, peak := runtimeFigure(liveHeap), 0.0
	b.ResetTimer()
	var body []byte
	for i := range b.N {
		body = fmt.Appendf(body[:0], `{"id": "%d", "prompt": "%s"}`, i, prompt)
		must(sender.Request("sluice.queue", body, testTimeout))
		must(sender.Request("sluice.result", fmt.Append(nil, i), testTimeout))
		peak = max(peak, runtimeFigure(liveHeap)-before)
	}
	b.StopTimer()
	cycles := runtimeFigure(collections)
	time.Sleep(5 * time.Second)
	b.ReportMetric(peak/(1<<20), "MiB-grown")
	b.ReportMetric(runtimeFigure(collections)-cycles, "collections-waiting")
}
