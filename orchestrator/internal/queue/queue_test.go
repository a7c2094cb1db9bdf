package queue

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
)

// These tests look inside a queue. Package orchestrator tests it as a whole, with workers and faults.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testTimeout = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fakePipeline is a pipeline that has room once open is closed. It never finishes a job with the prompt "wait".
type fakePipeline struct {
	Pipeline // for ReadLarge, which no test here reaches
	open     chan struct{}
}

func (s fakePipeline) WaitForRoom(ctx context.Context) error {
	select {
	case <-s.open:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (fakePipeline) Refused(client.Result) {}

func (fakePipeline) Admit(job client.Job, _ time.Time, _ wire.Trace) (run func(context.Context) client.Result, release func()) {
	return func(ctx context.Context) client.Result {
		if job.Prompt.Text == "wait" {
			<-ctx.Done()
		}
		return client.Result{ID: job.ID}
	}, func() {}
}

func (fakePipeline) Serves(string, string) (serves, known bool) { return true, true }
func (fakePipeline) Context(string) int                         { return 0 }
func (fakePipeline) Resolve(c parse.Choice) parse.Choice        { return c }
func (fakePipeline) WouldBlock(parse.Choice) bool               { return false }
func (fakePipeline) ShareOrder(modelOrder) modelOrder           { return nil }
func (fakePipeline) ShareNames([]string) []string               { return nil }
func (fakePipeline) HasPeers() bool                             { return true }
func (fakePipeline) MemoryBytes() int64                         { return 64 << 20 }
func (fakePipeline) Encode(_ context.Context, result client.Result) ([]byte, error) {
	return result.MarshalJSON()
}

func connect(t *testing.T) *nats.Conn {
	t.Parallel()
	return brokertest.Connect(t, brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()}))
}

func start(t *testing.T, conn *nats.Conn) (q *Queue, open func()) {
	pipeline := fakePipeline{open: make(chan struct{})}
	q = must(Start(conn, pipeline, Config{
		QueueBytes: 64 << 20, ResultBytes: 64 << 20, OnBacklog: func(metrics.Backlog) {}, Log: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(q.Close)
	return q, func() { close(pipeline.open) }
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	if wait.Retry(ctx, holds) != nil {
		t.Fatalf("never: %s", what)
	}
}

func writes(t *testing.T, q *Queue) uint64 {
	return must(q.js.Stream(t.Context(), "KV_sluice-results")).CachedInfo().State.LastSeq
}

func TestAResultThatWasStoredButNotAckedIsAnnouncedAgain(t *testing.T) {
	conn := connect(t)
	q, open := start(t, conn)
	ctx, body := t.Context(), []byte(`{"id": "a", "prompt": "hello"}`)
	announced := must(conn.SubscribeSync("sluice.results.a"))
	must(0, q.Enqueue(ctx, body))
	j := readJob(1, body)
	// Even an error stands, since it answers this very message. The loser gets the winner's.
	must(q.store(ctx, j, must(q.encode(ctx, j, protocol.Failure("a", client.ErrOverloaded))), stored{}))
	winner := must(q.store(ctx, j, must(q.encode(ctx, j, client.Result{ID: "a"})), stored{}))
	if winner.Error == nil {
		t.Error("a second result replaced the first")
	}
	open()
	if got := must(announced.NextMsg(testTimeout)).Data; !bytes.Equal(got, winner.body) {
		t.Errorf("%s was announced", got)
	}
	eventually(t, "the queue is empty", func() bool { return must(q.streamState(ctx, false)).Msgs == 0 })
	if got := writes(t, q); got != 1 {
		t.Errorf("%d results were written", got)
	}
}

func TestJobsThatAnotherOrchestratorEndedAreNoLoss(t *testing.T) {
	conn := connect(t)
	idle, _ := start(t, conn)
	_, open := start(t, conn)
	open()
	for _, job := range [][2]string{{"first", "wait"}, {"a", "hello"}, {"a", "a conflict"}} {
		must(0, idle.Enqueue(t.Context(), fmt.Appendf(nil, `{"id": %q, "prompt": %q}`, job[0], job[1])))
	}
	eventually(t, "only the first is left", func() bool {
		left, _ := idle.index.sweep()
		return left == 1 && idle.index.reached() == 3
	})
	if result := must(idle.readResult(t.Context(), "a")); result.Error != nil || writes(t, idle) != 1 {
		t.Errorf("after %d writes the result is %s", writes(t, idle), result.body)
	}
}

// Stored results hold these hashes, and the ids of jobs that have none are made from them.
func TestJobHashesNeverChange(t *testing.T) {
	for body, want := range map[string]string{
		`{"id": "a", "prompt": "Hi", "max_tokens": 3, "seed": 1, "cache_salt": "s"}`:                 "557122ba249930efef22ef162ec84444",
		`{"id": "a", "prompt": "Hi", "max_tokens": 3, "seed": 1, "cache_salt": "s", "priority": -2}`: "557122ba249930efef22ef162ec84444",
		`{"id": "b", "messages": [{"role": "user", "content": "<Hi>"}], "stop": "x"}`:                "06fa94540f2f1922e149f492e380ab60",
	} {
		if got := readJob(1, []byte(body)).receipt.JobHash; got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
	if (&client.Job{User: "a"}).Hash() == (&client.Job{User: "b"}).Hash() {
		t.Error("two users would share a result")
	}
}

func TestTheRateLeavesOutIdleTime(t *testing.T) {
	var meter rateMeter
	var got []string
	for second, state := range [][2]uint64{{0, 7}, {0, 7}, {100, 7}, {90, 17}, {60, 47}, {5, 0}} {
		b := meter.observe(time.Unix(int64(second), 0), state[0], state[1])
		got = append(got, fmt.Sprintf("{%v %v %v}", b.Pending, b.JobsPerSecond, b.FinishSeconds))
	}
	if want := "[{0 0 0} {0 0 0} {100 0 0} {90 10 9} {60 20 3} {5 0 0}]"; fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
}

func TestAMessageOverTheDefaultPayloadIsNotParsed(t *testing.T) {
	j := readJob(1, []byte(`{"id":"a","prompt":"`+strings.Repeat("x", 1<<20)+`"}`))
	if j.job.ID != "a" || j.invalid == nil || !strings.Contains(j.invalid.Error(), "in pieces") {
		t.Errorf("%s got %v", j.job.ID, j.invalid)
	}
}
