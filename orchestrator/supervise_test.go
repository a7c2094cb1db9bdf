package orchestrator

import (
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// A worker may die of a job before it has listed it. That must count as a death, not as a lost message.
func TestAMessageIsLostOnlyOnTheWordOfEveryWorker(t *testing.T) {
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	o, err := Start(conn, Config{Stages: []Stage{{Name: "a"}}})
	if err != nil {
		t.Fatal(err)
	}
	defer o.Close()
	o.handleWorker([]byte(`{"v":1,"inbox":"w","stages":[{"stage":"a"}]}`))
	r := newRequest(intake.Caller{Claim: o.allowance.Claim()}, false)
	if err := o.admitJob(r, client.Job{Prompt: client.Prompt{Text: "x"}}); err != nil {
		t.Fatal(err)
	}
	j := r.jobs[0]
	o.mu.Lock()
	defer o.mu.Unlock()
	a, w := j.attempt, o.workers[0]
	o.beats = a.workedBeat + lostBeats
	w.heardBeat = o.beats - 4
	o.checkProgress(a)
	if j.losses != 0 {
		t.Error("a message was taken for lost while its worker was silent")
	}
	w.heardBeat = o.beats - 1
	o.checkProgress(a)
	if j.losses != 1 {
		t.Error("a live worker that does not have the job showed no loss")
	}
}
