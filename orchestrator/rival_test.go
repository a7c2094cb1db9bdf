package orchestrator

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// crowd has a chat that waited for half of its second on a worker, and so many jobs of the queue that run there.
func crowd(queuedJobs int) (o *Orchestrator, chat *attempt, path []pathStage) {
	o, route := &Orchestrator{attempts: map[string]*attempt{}}, []*replica{{worker: &worker{}}}
	for i := range queuedJobs {
		j := &job{ID: fmt.Sprint("queued-", i), request: &request{number: i + 1}}
		j.request.origin.Queued = true
		o.attempts[j.ID] = &attempt{job: j, route: route}
	}
	report := &protocol.Report{Spans: []protocol.Span{{EntriesNS: map[string]int64{metrics.LedgerBatchWait: 500 * ms}}}}
	return o, &attempt{job: &job{request: &request{}}, route: route, startNS: 1000 * ms, endNS: 2000 * ms}, []pathStage{{Report: report}}
}

func TestABatchIsARivalIfItRanMeanwhile(t *testing.T) {
	o, chat, path := crowd(1)
	want, queued := metrics.Rival{Job: "queued-0", IsQueued: true}, o.attempts["queued-0"]
	if got := o.rivalOf(chat, path); got != want {
		t.Errorf("while it runs: %+v", got)
	}
	clear(o.attempts)
	for endMS, want := range map[int64]metrics.Rival{900: {}, 1500: want} {
		queued.endNS = endMS * ms
		queued.noteEnded(nil)
		if got := o.rivalOf(chat, path); got != want {
			t.Errorf("after its end at %d ms: %+v", endMS, got)
		}
	}
}

func BenchmarkRivalAmong256Jobs(b *testing.B) {
	o, chat, path := crowd(256)
	for b.Loop() {
		o.rivalOf(chat, path)
	}
}
