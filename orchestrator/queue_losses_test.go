package orchestrator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

const lostWarning = "NATS has lost jobs that it had acknowledged"

func cutInHalf(path string) { must(0, os.Truncate(path, must(os.Stat(path)).Size()/2)) }

// damagedRig queues jobs of one size, stops NATS, lets damage change the stream's folder, and starts NATS again.
func damagedRig(t *testing.T, count, promptBytes int, before func(*queueRig), damage func(folder string)) (*queueRig,
	[]*client.Job) {
	t.Parallel()
	config := broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()}
	server := brokertest.Start(t, config)
	r := queueRigOn(t, server.URL())
	m := r.orchestrate(queue.Config{})
	jobs := make([]*client.Job, count)
	for i := range jobs {
		jobs[i] = &client.Job{ID: fmt.Sprintf("job-%03d", i), Prompt: client.Prompt{Text: strings.Repeat("x", promptBytes)}}
		r.enqueue(jobs[i].ID, jobs[i].Prompt.Text)
	}
	r.expect("sluice.result", jobs[count-1].ID, `"pending"`)
	m.Close()
	before(r)
	server.Close()
	damage(filepath.Join(config.DataDir, "jetstream", "$G", "streams", "sluice-queue"))
	return queueRigOn(t, brokertest.Start(t, config).URL()), jobs
}

func TestLostJobsAreReported(t *testing.T) {
	nothing := func(*queueRig) {}
	cut := func(folder string) { cutInHalf(filepath.Join(folder, "msgs", "1.blk")) }
	cutAfterACrash := func(folder string) {
		cut(folder)
		must(0, os.Remove(filepath.Join(folder, "msgs", "index.db"))) // so the stream forgets how far it had counted
	}
	deliverAll := func(r *queueRig) {
		consumer := must(must(jetstream.New(r.conn)).Consumer(r.Context(), "sluice-queue", "orchestrators"))
		for msg := range must(consumer.Fetch(100)).Messages() {
			must(0, msg.NakWithDelay(500*time.Millisecond))
		}
		must(consumer.Info(r.Context()))
	}
	for name, c := range map[string]struct {
		count, promptBytes, firstLost, lost int
		before                              func(*queueRig)
		damage                              func(string)
	}{
		"cut in half":         {100, 10, 50, 50, nothing, cut},
		"cut after a crash":   {100, 10, 50, 50, nothing, cutAfterACrash},
		"cut after delivery":  {100, 10, 50, 50, deliverAll, cutAfterACrash},
		"an earlier file cut": {30, 100_000, 5, 5, nothing, cut},
		"deleted":             {10, 10, 0, 10, nothing, func(folder string) { must(0, os.RemoveAll(folder)) }},
	} {
		t.Run(name, func(t *testing.T) {
			r, jobs := damagedRig(t, c.count, c.promptBytes, c.before, c.damage)
			r.orchestrate(queue.Config{AckWait: shortAckWait})
			r.await(jobs[c.firstLost].ID, "job_lost")
			r.awaitLog(fmt.Sprintf("jobs=%d first_ids=\"[%s ", c.lost, jobs[c.firstLost].ID))
			for i, job := range jobs {
				want := `"pending"`
				if c.firstLost <= i && i < c.firstLost+c.lost {
					want = `"code":"job_lost"`
				}
				r.expect("sluice.result", job.ID, want)
			}
			_, collect := r.submit(jobs)
			r.work()
			for i, result := range collect() {
				if result.Text != jobs[i].Prompt.Text || r.runsOf(result.ID) != 1 {
					t.Errorf("%s ran %d times, with error %v", result.ID, r.runsOf(result.ID), result.Error)
				}
			}
			r.awaitLog(lostWarning)
			r.eventually("the journal is empty", func() bool { return r.state("sluice-journal").Msgs == 0 })
		})
	}
}

func TestALossFromAQueueWithNoJournalIsCounted(t *testing.T) {
	r, _ := damagedRig(t, 100, 10,
		func(r *queueRig) { must(0, must(jetstream.New(r.conn)).DeleteStream(r.Context(), "sluice-journal")) },
		func(folder string) { cutInHalf(filepath.Join(folder, "msgs", "1.blk")) })
	r.orchestrate(queue.Config{})
	r.awaitLog("jobs=50")
}

func TestAWaitingSubmitterSendsALostJobAgain(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	jobs := jobsOf("one", "two", "three")
	sent, collect := r.submit(jobs)
	<-sent
	r.expect("sluice.result", jobs[0].ID, `"pending"`)
	must(0, must(must(jetstream.New(r.conn)).Stream(t.Context(), "sluice-queue")).DeleteMsg(t.Context(), 2))
	r.awaitLog("jobs=1 ")
	r.work()
	if results := collect(); results[0].Text+results[1].Text+results[2].Text != "onetwothree" {
		t.Errorf("got %+v", results)
	}
	r.awaitLog(lostWarning)
}
