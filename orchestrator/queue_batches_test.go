package orchestrator

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

// sentBatch is jobs that were sent with the ids 0, 1 and so on.
type sentBatch struct {
	*queueRig
	sender  *client.Sender
	jobs    []*client.Job
	tickets []client.Ticket
}

func (r *queueRig) client() *client.Client { return client.New(r.conn, "") }

func (r *queueRig) sendBatch(name string, prompts ...string) sentBatch {
	b := sentBatch{queueRig: r, sender: r.client().NewSender(nil), jobs: jobsOf(prompts...)}
	for i, job := range b.jobs {
		job.ID, job.Batch = fmt.Sprint(i), name
		b.tickets = append(b.tickets, must(b.sender.Send(r.Context(), job)))
	}
	return b
}

// expect compares each job's text or error code, with a star if its result was reused.
func (b sentBatch) expect(want string) {
	b.Helper()
	var got []string
	for i, job := range b.jobs {
		result, _ := b.sender.Wait(b.Context(), job, b.tickets[i])
		switch {
		case result.ID != job.ID || result.Batch != job.Batch:
			b.Fatalf("%+v answers %+v", result, job)
		case result.Error != nil:
			got = append(got, result.Error.Code)
		case b.tickets[i].Reuses(result):
			got = append(got, result.Text+"*")
		default:
			got = append(got, result.Text)
		}
	}
	if strings.Join(got, ", ") != want {
		b.Fatalf("got %q, want %s", got, want)
	}
}

// expectList waits for a list of "name: waiting answered failed cancelled".
func (r *queueRig) expectList(want string) {
	r.Helper()
	var got []string
	defer func() { r.Logf("the list is %q", got) }()
	r.eventually("the list is "+want, func() bool {
		got = nil
		for _, b := range must(r.client().Batches(r.Context())) {
			got = append(got, fmt.Sprintf("%s: %d %d %d %d", b.Name, b.Waiting, b.Answered, b.Failed, b.Cancelled))
		}
		return strings.Join(got, ", ") == want
	})
}

func (r *queueRig) expectNoLoss() {
	r.Helper()
	if strings.Contains(r.log.String(), "lost") {
		r.Error("jobs were reported as lost")
	}
}

func TestBatchesScopeIDsAndAnEditReplacesAJob(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.sendBatch("a.csv *", "draft", "two", "three")
	first, other := r.sendBatch("a.csv *", "one", "two", "three"), r.sendBatch("b", "x", "fail once")
	r.expectList("a.csv *: 3 0 0 0, b: 2 0 0 0")
	r.work()
	first.expect("one, two, three")
	other.expect("x, context_exceeded")
	if runs := r.runsOf(wire.KeyOf("a.csv *", "0").RunID()); runs != 1 {
		t.Errorf("the job that was replaced while it waited made %d runs", runs)
	}
	r.expectList("a.csv *: 0 3 0 0, b: 0 1 1 0")

	r.sendBatch("a.csv *", "one", "edited", "three", "four").expect("one*, edited, three*, four")
	r.sendBatch("b", "x", "fail once").expect("x*, fail once")
	r.expectList("a.csv *: 0 4 0 0, b: 0 2 0 0")
	first.expect("one, id_conflict, three")
	r.expect("sluice.result", `{"id": 1, "batch": "a.csv *"}`, `"text":"edited"`)
	r.expect("sluice.result", `{"id": "1"}`, `not_found`)
}

func TestACancelledBatchKeepsItsResultsAndGoesOnLater(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{Concurrency: 1})
	r.orchestrate(queue.Config{Concurrency: 1})
	r.work()
	r.sendBatch("a", "one").expect("one")
	r.settled(1)
	cancelled, behind := r.sendBatch("a", "one", "wait", "wait", "four", "five"), r.sendBatch("b", "x")
	<-r.started
	<-r.started
	if status := must(r.client().CancelBatch(t.Context(), "a")); status.Cancelled != 4 || status.Answered != 1 || status.Waiting != 0 {
		t.Errorf("got %+v", status)
	}
	cancelled.expect("one*, cancelled, cancelled, cancelled, cancelled")
	behind.expect("x") // so both running jobs have stopped
	r.expect("sluice.result", `{"id": "3", "batch": "a"}`, `"status":"cancelled"`)
	r.expectList("a: 0 1 0 4, b: 0 1 0 0")

	close(r.gate)
	r.sendBatch("a", "one", "wait", "wait", "four", "five").expect("one*, wait, wait, four, five")
	r.expectList("a: 0 5 0 0, b: 0 1 0 0")
	r.expectNoLoss()
}

func TestACancelOutlivesARestartAndEmptiesTheQueueWithoutWorkers(t *testing.T) {
	r := newQueueRig(t)
	m := r.orchestrate(queue.Config{})
	before, head := r.sendBatch("head", "one", "two"), r.sendBatch("kept", "x")
	behind := r.sendBatch("behind", "three")
	must(r.client().CancelBatch(t.Context(), "head"))
	must(r.client().CancelBatch(t.Context(), "behind"))
	r.eventually("the head is gone", func() bool { return r.state("sluice-queue").Msgs == 2 })
	m.Close()

	r.orchestrate(queue.Config{})
	r.expectList("behind: 0 0 0 1, head: 0 0 0 2, kept: 1 0 0 0")
	r.work()
	before.expect("cancelled, cancelled")
	head.expect("x")
	behind.expect("cancelled")
	r.settled(1)
	r.expectNoLoss()
}

func TestJobsWithoutABatchAreCancelledEachWithAResult(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	unnamed, named := r.sendBatch("", "one", "two"), r.sendBatch("a", "x")
	r.expect("sluice.batches", `{"action": "cancel"}`, "invalid_job")
	r.expectList(": 2 0 0 0, a: 1 0 0 0")
	must(r.client().CancelBatch(t.Context(), ""))
	unnamed.expect("cancelled, cancelled")
	r.expect("sluice.result", `{"id": "other"}`, `{"id":"other","status":"not_found"}`)

	again := r.sendBatch("", "one")
	r.work()
	r.await("1", "cancelled")
	again.expect("one")
	named.expect("x")
}

func TestAForgottenBatchIsComputedAnew(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	r.sendBatch("a", "one", "fail once").expect("one, context_exceeded")
	r.sendBatch("ab", "x").expect("x")
	waiting := r.sendBatch("a", "one", "wait")
	must(r.client().ForgetBatch(t.Context(), "a"))
	waiting.expect("cancelled, cancelled")
	r.expect("sluice.result", `{"id": "0", "batch": "a"}`, `not_found`)
	r.expectList("ab: 0 1 0 0")
	if _, err := r.client().ForgetBatch(t.Context(), "a"); !errors.Is(err, client.ErrUnknownBatch) {
		t.Errorf("got %v", err)
	}
	if got := r.state("KV_sluice-results").Msgs; got != 1 {
		t.Errorf("%d results are stored", got)
	}
	r.sendBatch("a", "one").expect("one")
}

func TestABatchIsNoLongerListedOnceItsResultsExpire(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{ResultTTL: time.Second})
	r.sendBatch("a", "one")
	r.expectList("a: 1 0 0 0")
	r.work()
	r.expectList("")
	if state := r.state("sluice-batches"); state.LastSeq != 1 || state.Msgs != 0 {
		t.Errorf("the records are %+v", state)
	}
}

func TestALostJobOfABatchIsCountedAndSentAgain(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	sent := r.sendBatch("a", "one")
	r.expectList("a: 1 0 0 0")
	must(0, must(must(jetstream.New(r.conn)).Stream(t.Context(), "sluice-queue")).Purge(t.Context()))
	r.expectList("a: 0 0 1 0")
	r.work()
	sent.expect("one")
	r.expectList("a: 0 1 0 0")
}

func TestIDsOfAnyTextAndMetadataComeBack(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	const metadata = `{"z":[1.50,12345678901234567890,"<é>"],"a":null}`
	label := `"id":"inv/2024.pdf *.>","batch":"b","metadata":` + metadata
	spaced := strings.Replace(label, `,"a"`, ",\n \"a\"", 1)
	announced := must(r.conn.SubscribeSync("sluice.results.b.*"))
	for job, want := range map[string]string{`"prompt":"Hi"`: `"text":"Hi"`, `"prompt":"Hi","top_p":7`: "invalid_job"} {
		r.expect("sluice.jobs", "{"+job+","+spaced+"}", label)
		r.expect("sluice.queue", "{"+job+","+spaced+"}", `"seq"`)
		if got := string(must(announced.NextMsg(testTimeout)).Data); !strings.Contains(got, label) || !strings.Contains(got, want) {
			t.Errorf("%s gave %s", job, got)
		}
	}
	r.expect("sluice.jobs", `{"id": 7.0, "prompt": "Hi", "stream": true}`, `{"type":"delta","id":"7",`)

	large := client.Job{ID: "a/b", Batch: "c.d", Metadata: []byte(metadata), Prompt: client.Prompt{Text: "Hi"}}
	large.ChatTemplateKwargs = fmt.Appendf(nil, `{"a":%q}`, strings.Repeat("x", 1<<20))
	must(r.client().Queue(t.Context(), large))
	r.expect("sluice.result", `{"id": "a/b", "batch": "c.d"}`, `"id":"a/b","batch":"c.d","metadata":`+metadata)
	r.eventually("its pieces are gone", func() bool { return r.state("sluice-pieces").Msgs == 0 })
	for id := range r.runs {
		if !wire.ValidID(id) {
			t.Errorf("a stage got the id %q", id)
		}
	}
}

func TestAPrivateBatchIsNotAnnounced(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	announced := must(r.conn.SubscribeSync("sluice.results.>"))
	r.work()
	r.sendBatch(wire.NewPrivateBatch(), "secret").expect("secret")
	r.sendBatch("open", "x")
	if got := must(announced.NextMsg(testTimeout)).Subject; got != "sluice.results.open.0" {
		t.Errorf("%s was announced", got)
	}
}

func TestResultsThatFillTheMemoryCanBeReplacedAndWaitForAForget(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	r.sendBatch("a", "one", "two").expect("one, two")
	js := must(jetstream.New(r.conn))
	config := must(js.Stream(t.Context(), "KV_sluice-results")).CachedInfo().Config
	if config.MaxMsgs <= 0 {
		t.Fatal("the number of results has no limit")
	}
	config.MaxMsgs = 2 // in place of the tens of thousands that the least memory holds
	must(js.UpdateStream(t.Context(), config))

	r.sendBatch("a", "one", "edited").expect("one*, edited")
	waiting := r.sendBatch("b", "x")
	r.awaitLog("raise --memory")
	must(r.client().ForgetBatch(t.Context(), "a"))
	waiting.expect("x")
}

func TestACancelByIDCoversTheCopiesInABatch(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	for range 2 {
		r.expect("sluice.queue", `{"id": "1", "batch": "a", "prompt": "Hi"}`, `"seq"`)
	}
	r.expect("sluice.cancel", `{"id": "1", "batch": "a"}`, "cancelled")
	r.work()
	r.eventually("the queue is empty", func() bool { return r.state("sluice-queue").Msgs == 0 })
	r.expect("sluice.result", `{"id": "1", "batch": "a"}`, `"code":"cancelled"`)
	r.expectList("a: 0 0 1 0")
}

func TestAnEditThatIsUndoneWhileItRunsLeavesTheFirstAnswer(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.work()
	r.sendBatch("a", "one").expect("one")
	r.sendBatch("a", "wait")
	<-r.started
	r.sendBatch("a", "one")
	r.sendBatch("behind", "x").expect("x") // so the last job has been delivered
	close(r.gate)
	r.eventually("the queue is empty", func() bool { return r.state("sluice-queue").Msgs == 0 })
	r.expect("sluice.result", `{"id": "0", "batch": "a"}`, `"text":"one"`)
}

// Whatever was sent and cancelled before, on two orchestrators, each id ends with the answer to its last job.
func TestTheLastJobOfAnIDInABatchWins(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	r.orchestrate(queue.Config{})
	r.work()
	const ids = 8
	random := rand.New(rand.NewPCG(1, 2))
	send := func(id int) (prompt string) {
		prompt = fmt.Sprint("p", random.IntN(3))
		r.expect("sluice.queue", fmt.Sprintf(`{"id": %d, "batch": "a", "prompt": %q}`, id, prompt), `"seq"`)
		return prompt
	}
	for step := range 40 {
		id := random.IntN(ids)
		send(id)
		if step%7 == 0 {
			r.ask("sluice.cancel", fmt.Sprintf(`{"id": %d, "batch": "a"}`, id))
		} else if step%17 == 0 {
			must(r.client().CancelBatch(t.Context(), "a"))
		}
	}
	var last []string
	for id := range ids {
		last = append(last, send(id))
	}
	r.eventually("the queue is empty", func() bool { return r.state("sluice-queue").Msgs == 0 })
	r.expectList("a: 0 8 0 0")
	for id, prompt := range last {
		r.eventually(fmt.Sprint(id, " has the answer ", prompt), func() bool {
			return strings.Contains(r.ask("sluice.result", fmt.Sprintf(`{"id": %d, "batch": "a"}`, id)), `"text":"`+prompt)
		})
	}
	r.expectNoLoss()
}

func TestAListOfSeveralPagesHasEachBatchOnce(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	sender := r.client().NewSender(nil)
	var want []string
	for i := range 120 {
		job := jobsOf("x")[0]
		job.ID, job.Batch = "0", fmt.Sprintf("b %03d", i)
		must(sender.Send(r.Context(), job))
		want = append(want, job.Batch+": 1 0 0 0")
	}
	r.expectList(strings.Join(want, ", "))
}
