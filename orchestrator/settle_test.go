package orchestrator_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestAttemptsThatAreGivenUp(t *testing.T) {
	together(t, map[string]func(*rig){
		"a dead worker has reported":       aDeadWorkerHasReported,
		"a dead worker has not":            aDeadWorkerHasNotReported,
		"the reports are lost":             theReportsAreLost,
		"a stage fails":                    aFailedStageHasItsTime,
		"the orchestrator closes":          closingAsksForReports,
		"the history quotes nobody":        theHistoryQuotesNobody,
		"the model has gone":               aJobKeepsTheNameOfItsModel,
		"very many attempts":               veryManyAttempts,
		"the id is free before the result": theIDIsFreeAtOnce,
		"a cancelled job has its work":     aCancelledJobHasItsWork,
	})
}

func (r *rig) addsUp(result client.Result) *metrics.Stats {
	r.t.Helper()
	s := result.Stats
	if s == nil || math.Abs(s.Ledger.TotalMS()-s.E2E.TotalMS) > 1e-3 || result.Error != nil && s.Ledger["other"] > 1e-3 {
		r.t.Fatalf("job %s ended with %v, and has the stats %+v", result.ID, result.Error, s)
	}
	return s
}

func (r *rig) cancel(o *orchestrator.Orchestrator, id string) {
	r.t.Helper()
	if status, err := o.Cancel(r.ctx, id); status != "cancelled" {
		r.t.Fatalf("cancelling gave %q, %v", status, err)
	}
}

func named(id string, job client.Job) client.Job {
	job.ID = id
	return job
}

func aCancelledJobHasItsWork(r *rig) {
	o := r.orchestrator(orchestrator.Config{})
	model, _ := pausedAt(3)
	for _, spec := range model.specs() {
		r.worker(stages.Config{Replica: spec.Name + "-1"}, spec)
	}
	done := r.startUntil(o, named("a", toyJob("four", 9)), 3)
	r.cancel(o, "a")
	s := r.addsUp(receive(r, done))
	prefill, decode := s.Stages[0], s.Stages[1]
	if prefill.Unfinished || prefill.TokensIn != 4 || !decode.Unfinished || decode.TokensOut != 2 || decode.Replica != "decode-1" ||
		len(s.Edges) != 1 || s.Edges[0].SizeBytes != toyKVBytes || len(s.Attempts) != 1 {
		r.t.Errorf("the stats are %+v", s)
	}
	if summary, _ := o.Summary(r.ctx); summary.CompletionTokens != 3 || summary.Stages[1].TokensOut != 2 || summary.Stages[1].BusyShare == 0 {
		r.t.Errorf("the summary is %+v", summary)
	}
}

// The stage waits for experts from its start, and sends a token after it has reported twice.
func aDeadWorkerHasReported(r *rig) {
	o := r.orchestrator(orchestrator.Config{Stages: streaming("a")})
	reported, attempts := make(chan struct{}, 64), atomic.Int64{}
	spec := stage("a", func(ctx context.Context, task *stages.Task) error {
		if attempts.Add(1) > 1 {
			return task.Send(ctx, stages.Chunk{Tokens: []int32{1, 2}})
		}
		since := time.Now()
		defer task.Meter(func() (map[string]time.Duration, stages.Report) {
			reported <- struct{}{}
			return map[string]time.Duration{metrics.LedgerExpertWait: time.Since(since)}, stages.Report{TokensOut: 7}
		})()
		<-reported
		<-reported
		_ = task.Send(ctx, stages.Chunk{Tokens: []int32{1}})
		<-ctx.Done()
		return ctx.Err()
	})
	kill := r.killableWorker(stages.Config{Replica: "doomed"}, spec)
	done := r.startUntil(o, prompt("x"), 1)
	kill()
	r.worker(stages.Config{}, spec)
	s := r.addsUp(r.succeeded(receive(r, done)))
	first := s.Attempts[0]
	if s.Ledger["expert_wait"] < 1000 || first.RetryReason != "worker_lost" || first.Stages[0].TokensOut != 7 ||
		first.Stages[0].Replica != "doomed" || s.Attempts[1].StartMS < first.EndMS {
		r.t.Errorf("the stats are %+v", s)
	}
	if summary, _ := o.Summary(r.ctx); summary.Stages[0].TokensOut != 7 {
		r.t.Errorf("the summary has %+v", summary.Stages)
	}
}

func isReport(_ string, f *protocol.Frame) bool { return f != nil && f.Kind == protocol.KindReport }

func aDeadWorkerHasNotReported(r *rig) {
	o := r.orchestrator(orchestrator.Config{MaxAttempts: 1})
	model, _ := pausedAt(3)
	conn := r.lossy(isReport)
	r.workerOn(conn, stages.Config{}, model.specs()...)
	done := r.startUntil(o, toyJob("x", 9), 3)
	conn.Close()
	result := receive(r, done)
	r.failed(result, client.ErrStageFailed, "died")
	if s := r.addsUp(result); s.Bottleneck != "retry" || s.Ledger["prefill"] == 0 || s.Ledger["decode"] == 0 || s.Stages[1].GenMS != 0 {
		r.t.Errorf("the stats are %+v", s)
	}
}

func theReportsAreLost(r *rig) {
	o := r.orchestrator(orchestrator.Config{})
	model, _ := pausedAt(3)
	r.workerOn(r.lossy(isReport), stages.Config{}, model.specs()...)
	done := r.startUntil(o, named("a", toyJob("x", 9)), 3)
	r.cancel(o, "a")
	if summary, _ := o.Summary(r.ctx); summary.Running+int(summary.Failed["cancelled"]) == 0 {
		r.t.Error("the job is neither running nor counted")
	}
	if _, err := o.Explain(r.ctx, "", "a"); errors.Is(err, client.ErrUnknownJob) {
		r.t.Error(err)
	}
	r.addsUp(receive(r, done))
}

func theIDIsFreeAtOnce(r *rig) {
	o := r.orchestrator(orchestrator.Config{})
	model, _ := pausedAt(3)
	r.workerOn(r.lossy(isReport), stages.Config{}, model.specs()...)
	done := r.startUntil(o, named("a", toyJob("x", 9)), 3)
	r.cancel(o, "a")
	r.answered(toyJob("x", 2), o.Run(r.ctx, named("a", toyJob("x", 2)), nil))
	r.failed(receive(r, done), client.ErrCancelled, "on request")
}

func aFailedStageHasItsTime(r *rig) {
	r.orchestrator(orchestrator.Config{Stages: streaming("a", "b")})
	r.worker(stages.Config{}, stage("a", relay), stage("b", func(_ context.Context, task *stages.Task) error {
		defer task.Charge(metrics.LedgerPreprocess)()
		time.Sleep(50 * time.Millisecond)
		return stages.ErrInvalidJob.Withf("no")
	}))
	result := r.run(prompt("x"))
	r.failed(result, client.ErrInvalidJob, "no")
	if s := r.addsUp(result); s.Ledger["preprocess"] < 50 || !s.Stages[1].Unfinished {
		r.t.Errorf("the stats are %+v", s)
	}
}

func closingAsksForReports(r *rig) {
	o := r.orchestrator(orchestrator.Config{})
	model, _ := pausedAt(3)
	r.worker(stages.Config{}, model.specs()...)
	done := r.startUntil(o, toyJob("x", 9), 3)
	o.Close()
	if s := r.addsUp(receive(r, done)); s.Stages[1].TokensOut != 2 {
		r.t.Errorf("the stats are %+v", s)
	}
}

func veryManyAttempts(r *rig) {
	const retries = 19
	o := r.orchestrator(orchestrator.Config{Stages: streaming("a")})
	var attempts atomic.Int64
	r.worker(stages.Config{}, stage("a", func(_ context.Context, task *stages.Task) error {
		task.Report(stages.Report{TokensIn: 1})
		if attempts.Add(1) <= retries {
			return protocol.ErrLost
		}
		return nil
	}))
	s := r.addsUp(r.succeeded(r.run(prompt("x"))))
	summary, _ := o.Summary(r.ctx)
	if len(s.Attempts) != 17 || s.E2E.Retries != retries || summary.Stages[0].TokensIn != retries+1 {
		r.t.Errorf("%d attempts are listed for %d retries, and the summary has %+v", len(s.Attempts), s.E2E.Retries, summary.Stages)
	}
}

func theHistoryQuotesNobody(r *rig) {
	o := r.orchestrator(orchestrator.Config{Stages: streaming("a")})
	r.worker(stages.Config{}, stage("a", func(ctx context.Context, task *stages.Task) error {
		if task.Job().ID == "fault" {
			return protocol.ErrFault.Withf("choked on a secret")
		}
		task.Report(stages.Report{Usage: &stages.Usage{PromptTokens: 100, CachedTokens: 90}})
		_ = task.Send(ctx, stages.Chunk{Tokens: []int32{1}})
		<-ctx.Done()
		return ctx.Err()
	}))
	for _, id := range []string{"stopped", "fault"} {
		result := o.Run(r.ctx, named(id, prompt("x")), func(client.Delta) error { return errors.New("a secret address") })
		found, err := o.Explain(r.ctx, "", id)
		if err != nil || found.Jobs[0].ErrorMessage == "" || strings.Contains(found.Jobs[0].ErrorMessage, "secret") {
			r.t.Errorf("the history has %+v, %v", found, err)
		}
		if id == "stopped" && r.addsUp(result).E2E.CachedTokens != 90 {
			r.t.Errorf("the cached tokens are not in %+v", result.Stats)
		}
	}
}

func aJobKeepsTheNameOfItsModel(r *rig) {
	o := r.orchestrator(orchestrator.Config{NoWorkerTimeout: time.Second})
	model, _ := pausedAt(3)
	w := r.worker(stages.Config{}, model.specs()...)
	r.awaitWorkers(o, 3)
	done := r.startUntil(o, named("begun", toyJob("x", 9)), 3)
	w.Close()
	r.failed(o.Run(r.ctx, named("later", toyJob("x", 9)), nil), client.ErrNoWorker, "")
	r.failed(receive(r, done), client.ErrNoWorker, "")
	if summary, _ := o.Summary(r.ctx); len(summary.Models) != 1 || summary.Models[0].Name != "toy" || summary.Models[0].Failed != 2 {
		r.t.Errorf("the models are %+v", summary.Models)
	}
}
