package orchestrator

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/internal/queue"
	"github.com/sluice/sluice/orchestrator/requestlog"
	"github.com/sluice/sluice/stages"
)

// resultSubjects starts the subject of each key in the bucket of results.
const resultSubjects = "$KV.sluice-results."

// testTimeout is how long a test waits for something that must happen.
const testTimeout = time.Minute

// queueRig is a NATS server with JetStream, and a client of it.
type queueRig struct {
	*testing.T
	url         string
	conn        *nats.Conn
	announced   *nats.Subscription
	log         logText // of orchestrators and submitters
	memoryBytes int64   // of each orchestrator

	gate      chan struct{} // jobs with the prompt "wait" end once it is closed
	started   chan string   // the ids of those jobs
	mu        sync.Mutex
	runs      map[string]int // by id
	encodings int            // of results, each of which may write to the object store
}

type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (r *queueRig) awaitLog(text string) {
	r.Helper()
	r.eventually("the log has "+text, func() bool { return strings.Contains(r.log.String(), text) })
}

func newQueueRig(t *testing.T) *queueRig {
	t.Parallel()
	return queueRigOn(t, brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()}).URL())
}

func queueRigOn(t *testing.T, url string) *queueRig {
	r := &queueRig{T: t, url: url, gate: make(chan struct{}), started: make(chan string, 100), runs: map[string]int{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.log.String())
		}
	})
	r.conn = r.connect()
	r.announced = must(r.conn.SubscribeSync("sluice.results.*"))
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *queueRig) connect() *nats.Conn {
	conn := must(broker.Connect(broker.Remote{URL: r.url}))
	r.Cleanup(conn.Close)
	return conn
}

// work starts a worker whose stage echoes the prompt, unless the prompt tells it otherwise.
func (r *queueRig) work() { r.workAs("", "") }

// workAs is work with a model, whose fingerprint follows the prompt in each answer.
func (r *queueRig) workAs(model, fingerprint string) *stages.Worker {
	echo := func(ctx context.Context, task *stages.Task) error {
		job := task.Job()
		r.countRun(job.ID)
		text := job.Prompt.Text
		switch text {
		case "wait":
			r.started <- job.ID
			select {
			case <-r.gate:
			case <-ctx.Done():
				return ctx.Err()
			}
		case "large":
			text = strings.Repeat("x", 2<<20)
		}
		return task.Send(ctx, stages.Chunk{Text: text + fingerprint})
	}
	worker := must(stages.Start(r.connect(), stages.Config{}, stages.Spec{
		Name: "echo", Stage: stages.Func(echo), Concurrency: 64, Model: model, Fingerprint: fingerprint,
	}))
	r.Cleanup(worker.Close)
	return worker
}

func (r *queueRig) countRun(id string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs[id]++
	return r.runs[id]
}

func (r *queueRig) runsOf(id string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runs[id]
}

// member is one orchestrator with its share of the queue.
type member struct{ *Orchestrator }

// faulty is a pipeline that fails on the prompts "panic" and "fail once".
type faulty struct {
	queue.Pipeline
	rig *queueRig
}

func (p faulty) Admit(job client.Job, queuedAt time.Time, trace wire.Trace) (wait func(context.Context) client.Result, release func()) {
	if job.Prompt.Text == "panic" {
		panic("a bug")
	}
	if job.Prompt.Text == "fail once" && p.rig.countRun(job.ID) == 1 {
		return func(context.Context) client.Result { return protocol.Failure(job.ID, client.ErrContextExceeded) }, func() {}
	}
	return p.Pipeline.Admit(job, queuedAt, trace)
}

func (p faulty) Encode(ctx context.Context, result client.Result) ([]byte, error) {
	p.rig.mu.Lock()
	p.rig.encodings++
	p.rig.mu.Unlock()
	return p.Pipeline.Encode(ctx, result)
}

func (r *queueRig) orchestrate(config queue.Config) member {
	conn := r.connect()
	config.Log = slog.New(slog.NewTextHandler(&r.log, nil))
	config.QueueBytes, config.ResultBytes = cmp.Or(config.QueueBytes, 64<<20), cmp.Or(config.ResultBytes, 64<<20)
	o := must(newOrchestrator(conn, Config{
		Stages: []Stage{{Name: "echo"}}, Queue: &QueueConfig{}, MemoryBytes: r.memoryBytes, Log: config.Log,
		RequestLog: requestlog.New(config.Log, requestlog.All),
	}))
	config.ResultTTL = cmp.Or(config.ResultTTL, o.config.ResultTTL)
	if config.OnBacklog == nil {
		config.OnBacklog = o.metrics.SetBacklog
	}
	o.queue = must(queue.Start(conn, faulty{forQueue{o}, r}, config))
	r.Cleanup(o.Close)
	must(0, o.listen())
	return member{o}
}

// crash stops the member without a word to anyone.
func (m member) crash() {
	m.conn.Close()
	m.Close()
}

func (r *queueRig) ask(subject, body string) string {
	r.Helper()
	reply, err := r.conn.Request(subject, []byte(body), testTimeout)
	if err != nil {
		r.Fatalf("%s: %v", subject, err)
	}
	return string(reply.Data)
}

func (r *queueRig) expect(subject, body, want string) {
	r.Helper()
	if got := r.ask(subject, body); !strings.Contains(got, want) {
		r.Fatalf("%s %s: want %s, got %s", subject, body, want, got)
	}
}

func (r *queueRig) enqueue(id, prompt string) {
	r.Helper()
	r.expect("sluice.queue", fmt.Sprintf(`{"id": %q, "prompt": %q}`, id, prompt), `"seq":`)
}

// await returns the first announcement for id that has the error code, where "" is success.
func (r *queueRig) await(id, code string) (result client.Result) {
	r.Helper()
	for {
		msg, err := r.announced.NextMsg(testTimeout)
		if err != nil {
			r.Fatalf("no announcement of %s with code %q: %v", id, code, err)
		}
		result = client.Result{}
		must(0, json.Unmarshal(msg.Data, &result))
		if msg.Subject == "sluice.results."+id && cmp.Or(result.Error, &client.Error{}).Code == code {
			return result
		}
	}
}

func (r *queueRig) eventually(what string, holds func() bool) {
	r.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(testTimeout); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			r.Fatalf("never: %s", what)
		}
	}
}

func (r *queueRig) state(name string) (state jetstream.StreamState) {
	r.Helper()
	r.eventually("the stream "+name+" answers", func() bool {
		stream, err := must(jetstream.New(r.conn)).Stream(r.Context(), name)
		if err == nil {
			state = stream.CachedInfo().State
		}
		return err == nil
	})
	return state
}

// settled waits for an empty queue, and checks how many results were ever written.
func (r *queueRig) settled(writes uint64) {
	r.Helper()
	r.eventually("the queue is empty", func() bool { return r.state("sluice-queue").Msgs == 0 })
	if got := r.state("KV_sluice-results").LastSeq; got != writes {
		r.Errorf("%d results were written, want %d", got, writes)
	}
}

// submit sends jobs, and returns a function that collects their results.
func (r *queueRig) submit(jobs []*client.Job) (sent <-chan struct{}, collect func() []client.Result) {
	ctx, cancel := context.WithTimeout(r.Context(), testTimeout)
	s := client.New(r.conn, "").QueueAll(ctx, jobs, slog.New(slog.NewTextHandler(&r.log, nil)))
	sent = s.Sent()
	r.Cleanup(func() {
		cancel()
		<-sent
	})
	return sent, func() (results []client.Result) {
		for _, job := range jobs {
			result, _ := s.Wait(ctx, job.ID)
			must(0, ctx.Err())
			results = append(results, result)
		}
		return results
	}
}

func jobsOf(prompts ...string) (jobs []*client.Job) {
	for _, prompt := range prompts {
		jobs = append(jobs, &client.Job{Prompt: client.Prompt{Text: prompt}})
	}
	return jobs
}
