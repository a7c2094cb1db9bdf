package orchestrator_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestARecordNamesWhatHeldItsJobUp(t *testing.T) {
	together(t, map[string]func(*rig){"a prompt that runs": besidePrompts(false), "one that ended": besidePrompts(true), "a death": afterADeath})
}

// besidePrompts runs a chat that waits for its engine while a short and a long prompt are computed. A longer one was before it.
func besidePrompts(doTheyEnd bool) func(*rig) {
	return func(r *rig) {
		o := r.orchestrator(orchestrator.Config{Stages: streaming("a")})
		chat, others := newGate(), newGate()
		r.worker(stages.Config{Replica: "box"}, stage("a", func(ctx context.Context, task *stages.Task) (err error) {
			since, text := time.Now(), task.Job().Prompt.Text
			task.Report(stages.Report{Usage: &stages.Usage{PromptTokens: len(text)}})
			switch text[0] {
			case 'c':
				err = chat.pass(ctx)
				task.Account(since, map[string]time.Duration{metrics.LedgerBatchWait: time.Since(since) / 2})
			case 'o':
				err = others.pass(ctx)
			}
			return err
		}))
		start := func(id string, tokens int) <-chan client.Result {
			job := prompt(strings.Repeat(id[:1], tokens))
			job.ID = id
			return r.start(job)
		}
		r.succeeded(receive(r, start("earlier", 9000)))
		long, short := start("other-long", 3223), start("other-short", 300)
		receive(r, others.reached)
		receive(r, others.reached)
		done := start("chat", 5)
		receive(r, chat.reached)
		time.Sleep(200 * time.Millisecond) // long enough to count as a wait
		if doTheyEnd {
			others.open()
			receive(r, long)
			receive(r, short)
		} else {
			defer others.open()
		}
		chat.open()
		r.succeeded(receive(r, done))
		got := o.Metrics().Summary().Recent[0].Evidence.Rival
		if got.Job != "other-long" || got.Replica != "box" || doTheyEnd && got.PromptTokens != 3223 {
			r.t.Errorf("the rival is %+v", got)
		}
	}
}

func afterADeath(r *rig) {
	o, g := r.orchestrator(orchestrator.Config{Stages: streaming("a")}), newGate()
	kill := r.killableWorker(stages.Config{Replica: "doomed"}, stages.Spec{Name: "a", Stage: g})
	done := r.start(prompt("x"))
	receive(r, g.reached)
	kill()
	g.open()
	r.worker(stages.Config{}, stages.Spec{Name: "a", Stage: g})
	r.succeeded(receive(r, done))
	if advice := strings.Join(o.Metrics().Summary().Advice, " "); !strings.Contains(advice, "Worker doomed, which ran a, fell silent") {
		r.t.Error(advice)
	}
}
