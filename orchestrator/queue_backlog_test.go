package orchestrator

import (
	"math"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

func TestTheWaitBeforeAdmissionOutlivesAnOrchestrator(t *testing.T) {
	r := newQueueRig(t)
	first := r.orchestrate(queue.Config{})
	sent := time.Now()
	r.enqueue("a", "hello")
	acked := time.Now()
	first.crash()
	o := r.orchestrate(queue.Config{})
	workerStarted := time.Now()
	r.work()
	stats := r.await("a", "").Stats

	job := must(o.Explain(t.Context(), "", "a")).Jobs[0]
	const rounding = time.Millisecond
	if queued := job.Arrived(); queued.Before(sent.Add(-rounding)) || queued.After(acked.Add(rounding)) || job.Admitted.Before(workerStarted) {
		t.Errorf("sent from %v to %v, but queued at %v and admitted at %v", sent, acked, queued, job.Admitted)
	}
	if stats.E2E != job.Stats.E2E || math.Abs(stats.Ledger.TotalMS()-stats.E2E.TotalMS) > 0.01 {
		t.Errorf("the result has %+v and %v, and the history %+v", stats.E2E, stats.Ledger, job.Stats.E2E)
	}
	whileQueued := metrics.HistoryQuery{Since: sent, Until: workerStarted}
	if rows := must(o.History(t.Context(), whileQueued)).Requests; len(rows) != 1 || rows[0].BacklogMS != stats.E2E.BacklogMS {
		t.Errorf("the time in which it was queued has %+v", rows)
	}
	if direct := o.Run(t.Context(), client.Job{Prompt: client.Prompt{Text: "hello"}}, nil); direct.Stats.E2E.BacklogMS != 0 {
		t.Errorf("a direct job has %+v", direct.Stats.E2E)
	}
}
