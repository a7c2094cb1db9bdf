package orchestrator

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

// largeJob has a prompt of about 1.4 MiB, in which every place differs.
func largeJob(id string) *client.Job {
	var text []byte
	for i := range 220_000 {
		text = strconv.AppendInt(append(text, ' '), int64(i), 10)
	}
	return &client.Job{ID: id, Prompt: client.Prompt{Text: string(text)}}
}

func (r *queueRig) awaitPieces(count uint64) {
	r.Helper()
	r.eventually("the pieces are "+strconv.FormatUint(count, 10), func() bool { return r.state("sluice-pieces").Msgs == count })
}

func (r *queueRig) purge(name string, options ...jetstream.StreamPurgeOpt) {
	must(0, must(must(jetstream.New(r.conn)).Stream(r.Context(), name)).Purge(r.Context(), options...))
}

func TestALargeQueuedJobOutlivesItsOrchestrator(t *testing.T) {
	r := newQueueRig(t)
	first := r.orchestrate(queue.Config{})
	job := largeJob("big")
	sent, collect := r.submit([]*client.Job{job})
	<-sent
	first.crash()
	r.awaitPieces(3)
	r.orchestrate(queue.Config{})
	r.expect("sluice.result", "big", "pending")
	r.work()
	if result := collect()[0]; result.Text != job.Prompt.Text || result.Queue.JobHash != job.Hash() {
		t.Fatalf("got %d bytes, %+v and %v", len(result.Text), result.Queue, result.Err())
	}
	r.settled(1)
	r.awaitPieces(0)

	_, collect = r.submit([]*client.Job{job})
	if collect()[0].Text != job.Prompt.Text || r.runsOf("big") != 1 {
		t.Errorf("the job ran %d times", r.runsOf("big"))
	}
	job.Prompt.Text += "!"
	_, collect = r.submit([]*client.Job{job})
	if result := collect()[0]; !errors.Is(result.Err(), client.ErrIDConflict) {
		t.Errorf("another job with the id got %v", result.Err())
	}
}

func TestPiecesAreNeverLeftBehind(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{OrphanTime: time.Millisecond})
	sent, _ := r.submit([]*client.Job{largeJob("cancelled"), largeJob("waiting")})
	<-sent
	r.awaitPieces(6)
	r.expect("sluice.cancel", "cancelled", `"cancelled"}`)
	r.awaitPieces(3)

	r.expect("sluice.internal.pieces.crashed.name", "the start of a job", `"seq":7`)
	r.awaitPieces(3)
	r.purge("sluice-queue")
	r.await("waiting", "job_lost")
	r.awaitPieces(0)
}

func TestAJobThatLostAPieceIsSentAgain(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	job := largeJob("big")
	sent, collect := r.submit([]*client.Job{job})
	<-sent
	r.purge("sluice-pieces", jetstream.WithPurgeKeep(2))
	r.work()
	r.await("big", "job_lost")
	if result := collect()[0]; result.Text != job.Prompt.Text || r.runsOf("big") != 1 {
		t.Errorf("got %d bytes in %d runs, and %v", len(result.Text), r.runsOf("big"), result.Err())
	}
}

func TestALargeQueuedJobNeedsMemory(t *testing.T) {
	r := newQueueRig(t)
	o := r.orchestrate(queue.Config{})
	sent, collect := r.submit([]*client.Job{largeJob("stored")})
	<-sent
	o.allowance.Resize(4 << 20)
	r.work()
	_, collectRefused := r.submit([]*client.Job{largeJob("refused")})
	for _, result := range append(collect(), collectRefused()...) {
		if result.Error == nil || result.Error.Retryable || !strings.Contains(result.Error.Message, "--memory") {
			t.Errorf("%s got %v", result.ID, result.Err())
		}
	}
	r.awaitPieces(0)
}

func TestAForgedStubReadsNothing(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{})
	sent, _ := r.submit([]*client.Job{largeJob("big")})
	<-sent
	r.expect("sluice.queue", `{"id":"a","pieces":{"name":"guess","size_bytes":9,"job_hash":"0"}}`, "seq")
	r.expect("sluice.queue", `{"id":"b","pieces":{"name":"*","size_bytes":9,"job_hash":"0"}}`, "seq")
	r.work()
	r.eventually("both are refused", func() bool {
		return strings.Contains(r.ask("sluice.result", "a"), "job_lost") && strings.Contains(r.ask("sluice.result", "b"), "invalid_job")
	})
}
