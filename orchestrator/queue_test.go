package orchestrator

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

func TestAJobWaitsForAWorkerAndKeepsItsResult(t *testing.T) {
	r := newQueueRig(t)
	backlogs := make(chan metrics.Backlog, 100)
	r.orchestrate(queue.Config{OnBacklog: func(b metrics.Backlog) { backlogs <- b }})
	r.expect("sluice.result", `{"id": "a"}`, `"status":"not_found"`)
	r.enqueue("a", "hello")
	r.expect("sluice.result", `{"id": "a"}`, `"status":"pending"`)
	r.eventually("a backlog of 1 is reported", func() bool {
		b := <-backlogs
		return b.Pending == 1 && b.Batches == 0 && b.OldestSeconds > 0 && b.UsedShare > 0 && b.UsedShare < 0.01
	})
	r.work()
	if result := r.await("a", ""); result.Text != "hello" || result.Queue.Sequence != 1 {
		t.Errorf("got %+v", result)
	}
	r.expect("sluice.result", `{"id": "a"}`, `"text":"hello"`)
	bucket := must(must(jetstream.New(r.conn)).KeyValue(t.Context(), "sluice-results"))
	if value := must(bucket.Get(t.Context(), "a")).Value(); !strings.Contains(string(value), `"text":"hello"`) {
		t.Errorf("the bucket holds %s", value)
	}
	must(0, r.conn.Publish("sluice.jobs", []byte("no reply subject, and no id")))
	r.await("q-2", "")
	r.settled(2)
	must(0, bucket.Delete(t.Context(), "a"))
	r.enqueue("a", "the id is free again")
	r.await("a", "")
}

func TestTheBacklogCountsNamedBatches(t *testing.T) {
	r := newQueueRig(t)
	backlogs := make(chan metrics.Backlog, 100)
	r.orchestrate(queue.Config{OnBacklog: func(b metrics.Backlog) { backlogs <- b }})
	for _, label := range []string{`"id":"1","batch":"a"`, `"id":"2","batch":"a"`, `"id":"1","batch":"b"`, `"id":"1"`} {
		r.expect("sluice.queue", `{"prompt":"x",`+label+`}`, `"seq"`)
	}
	r.eventually("two batches wait", func() bool { b := <-backlogs; return b.Pending == 4 && b.Batches == 2 })
	r.work()
	r.eventually("the queue is empty", func() bool { return <-backlogs == metrics.Backlog{} })
}

func TestAnIDRunsOnce(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.orchestrate(queue.Config{})
	r.work()
	for _, prompt := range []string{"wait", "wait", "wait", "another job"} { // all while the first runs
		r.enqueue("a", prompt)
	}
	<-r.started
	r.enqueue("b", "overtakes the duplicates")
	r.await("b", "")
	close(r.gate)
	r.await("a", "id_conflict")
	r.settled(2)
	r.expect("sluice.queue", "{ \"prompt\":\"wait\",\n\"stream\": true, \"id\":\"a\" }", `"seq":6`)
	r.settled(2)
	r.expect("sluice.result", "a", `"text":"wait"`)
	if runs := r.runsOf("a"); runs != 1 {
		t.Errorf("it ran %d times", runs)
	}
}

func TestAFailedJobRunsAgain(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	r.enqueue("a", "fail once")
	r.await("a", "context_exceeded")
	r.expect("sluice.result", "a", `"rerun":true`)
	r.enqueue("a", "another job")
	r.await("a", "id_conflict")
	r.enqueue("a", "fail once")
	r.await("a", "")
	r.settled(2)
}

func TestPoisonedJobsGetAResult(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	r.ask("sluice.queue", `{"prompt`)
	r.await("q-1", "invalid_job")
	r.ask("sluice.queue", `{"id": "b", "promt": "hi"}`)
	r.await("b", "invalid_job")
	r.enqueue("c", "panic")
	if result := r.await("c", "stage_failed"); !strings.HasSuffix(result.Error.Message, "panic: a bug") {
		t.Errorf("got %v", result.Error)
	}
	r.enqueue("d", "the next job runs")
	r.await("d", "")
	r.settled(4)
	r.eventually("the poison queue has three jobs", func() bool { return r.state("sluice-poison").Msgs == 3 })
	poison := must(must(jetstream.New(r.conn)).Stream(t.Context(), "sluice-poison"))
	header := must(poison.GetMsg(t.Context(), 3)).Header
	if got := fmt.Sprint(header["Sluice-Id"], header["Sluice-Sequence"], header["Sluice-Code"]); got != "[c] [3] [stage_failed]" {
		t.Errorf("the last copy has the headers %s", got)
	}
}

func TestCancelInTheQueue(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.enqueue("waiting", "hello")
	r.enqueue("running", "wait")
	r.expect("sluice.cancel", "waiting", `"cancelled"`)
	r.await("waiting", "cancelled")
	r.work()
	<-r.started
	r.expect("sluice.cancel", "running", `"cancelled"`)
	r.await("running", "cancelled")
	r.enqueue("done", "hello")
	r.await("done", "")
	r.expect("sluice.cancel", "done", `"finished"`)
	r.expect("sluice.cancel", "unknown", `"not_found"`)
	r.settled(3)
	if r.runsOf("waiting") != 0 {
		t.Error("a cancelled job ran")
	}
}

func TestACancelledJobRunsAgainOnlyIfItIsSentAgain(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	for range 2 {
		r.enqueue("waiting", "hello")
		r.enqueue("running", "wait")
	}
	r.expect("sluice.cancel", "waiting", `"cancelled"`)
	r.work()
	<-r.started
	r.expect("sluice.cancel", "running", `"cancelled"`)
	r.settled(2)
	if waiting, running := r.runsOf("waiting"), r.runsOf("running"); waiting != 0 || running != 1 {
		t.Errorf("the jobs ran %d and %d times", waiting, running)
	}
	close(r.gate)
	_, collect := r.submit([]*client.Job{{ID: "waiting", Prompt: client.Prompt{Text: "hello"}},
		{ID: "running", Prompt: client.Prompt{Text: "wait"}}})
	if results := collect(); results[0].Text != "hello" || results[1].Text != "wait" {
		t.Errorf("got %+v", results)
	}
}

func TestAFullQueueRefusesNewJobsAndKeepsOldOnes(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{QueueBytes: 2000})
	long := strings.Repeat("x", 700)
	r.enqueue("a", long)
	r.enqueue("b", long)
	r.expect("sluice.queue", long, `"err_code":10077`)
	_, collect := r.submit(jobsOf(long, long, long))
	r.work()
	collect()
	r.settled(5)
}

func TestAFullBucketPausesTheQueue(t *testing.T) {
	r := newQueueRig(t)
	m := r.orchestrate(queue.Config{ResultBytes: 100_000})
	r.work()
	must(must(jetstream.New(r.conn)).Publish(t.Context(), resultSubjects+"a", make([]byte, 99_000)))
	r.enqueue("b", strings.Repeat("x", 2000))
	r.eventually("the queue says why it has paused", func() bool {
		return strings.Contains(fmt.Sprint(m.queue.Err()), "--result-storage")
	})
	r.expect("sluice.result", "b", `"pending"`)
	if used, _ := m.Allowance().Bytes(); used == 0 || !m.Health().Degraded {
		t.Errorf("a result that waits for room claims %d bytes, and the health is %+v", used, m.Health())
	}
	must(0, must(must(jetstream.New(r.conn)).Stream(t.Context(), "KV_sluice-results")).Purge(t.Context())) // as the TTL would
	r.await("b", "")
	r.settled(2)
	r.eventually("the queue is well", func() bool { return m.queue.Err() == nil })
	if runs := r.runsOf("b"); runs != 1 {
		t.Errorf("it ran %d times", runs)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.encodings != 1 {
		t.Errorf("the result was encoded %d times", r.encodings)
	}
}

func TestALargeResultIsStoredByReference(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	_, collect := r.submit(jobsOf("large"))
	collected := collect()[0]
	if len(collected.Text) != 2<<20 {
		t.Errorf("the client got %d bytes", len(collected.Text))
	}
	var stored client.Result
	must(0, json.Unmarshal([]byte(r.ask("sluice.result", collected.ID)), &stored))
	ref := stored.Ref
	var whole []byte
	for piece := range ref.Pieces {
		query := must(json.Marshal(wire.Query{Ref: ref.Name, Piece: piece}))
		whole = append(whole, must(r.conn.Request("sluice.result", query, testTimeout)).Data...)
	}
	var result client.Result
	if err := json.Unmarshal(whole, &result); err != nil || len(result.Text) != 2<<20 {
		t.Errorf("got %d bytes, %v", len(result.Text), err)
	}
	for _, ttl := range []time.Duration{30 * 24 * time.Hour, time.Minute} {
		r.orchestrate(queue.Config{ResultTTL: ttl})
		bulk := must(must(jetstream.New(r.conn)).Stream(t.Context(), "OBJ_sluice-queued-outputs"))
		if got := bulk.CachedInfo().Config.MaxAge; got != ttl {
			t.Errorf("results last for %v, and their bulk for %v", ttl, got)
		}
	}
}

func TestASecondSubmitterRepeatsNoWork(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	sent, _ := r.submit(jobsOf("one", "one", "fail once"))
	<-sent
	jobs := jobsOf("new", "one", "one", "fail once")
	sent, collect := r.submit(jobs)
	<-sent
	if stored := r.state("sluice-queue").LastSeq; stored != 4 {
		t.Errorf("%d jobs were stored", stored)
	}
	r.work()
	if results := collect(); results[2].Text != "one" || results[3].Error == nil {
		t.Errorf("got %+v", results)
	}
	jobs[0].Prompt.Text = "changed, under the same id"
	_, collect = r.submit(jobs)
	if results := collect(); !errors.Is(results[0].Err(), client.ErrIDConflict) || results[3].Text != "fail once" {
		t.Errorf("got %+v", results)
	}
	r.settled(5)
}

func TestASubmissionRefusesWhatItCannotSend(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	jobs := jobsOf("one", "two", "same", "same", "")
	jobs[0].ID, jobs[1].ID, jobs[2].ID, jobs[3].ID = "a", "a", "b", "b"
	_, collect := r.submit(jobs)
	for i, want := range []error{client.ErrIDConflict, client.ErrIDConflict, nil, nil, client.ErrInvalidJob} {
		if got := collect()[i].Err(); !errors.Is(got, want) {
			t.Errorf("job %d: got %v, want %v", i, got, want)
		}
	}
	r.settled(1)
}
