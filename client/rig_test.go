package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// patience is a timeout that a loaded machine does not reach.
const patience = 2 * time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is an orchestrator on a NATS server, and a client of it.
type rig struct {
	*client.Client
	t    testing.TB
	head *node.Node
	path string
}

func newRig(t testing.TB) *rig {
	head := must(node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()}}))
	t.Cleanup(head.Close)
	check(t, head.Orchestrate(orchestrator.Config{Queue: &orchestrator.QueueConfig{QueueBytes: 8 << 20, ResultBytes: 8 << 20}}))
	return &rig{Client: client.New(head.Conn, ""), t: t, head: head, path: testmodel.GGUF(t, "moe", "q8_0")}
}

// start is a rig with one worker for all stages.
func start(t testing.TB) (*rig, *node.Model) {
	r := newRig(t)
	return r, r.work(engine.Config{}, "prefill", "decode", "postprocess").Model
}

// work starts a worker with a connection and an engine of its own.
func (r *rig) work(config engine.Config, names ...string) *node.Node {
	worker := must(node.Connect(node.Config{Remote: broker.Remote{URL: r.head.URL()}}))
	r.t.Cleanup(worker.Close)
	config.Threads = 1
	check(r.t, worker.Work(must(node.Load(r.t.Context(), must(gguf.Open(r.path)), names, config)), stages.Config{}))
	return worker
}

// prompt is so many tokens that differ by seed.
func prompt(length, seed int) []int32 {
	tokens := make([]int32, length)
	for i := range tokens {
		tokens[i] = int32(10 + (i*i*7+i*31+seed*53)%200)
	}
	return tokens
}

// job samples from the whole distribution, so that a small change of the logits shows in the tokens.
func job(tokens []int32) client.Job {
	return client.Job{
		Prompt: client.Prompt{Tokens: tokens}, IgnoreEOS: true, Logprobs: new(0),
		Seed: new(int64(7)), Temperature: new(1.0), TopK: new(0), TopP: new(1.0), RepetitionPenalty: new(1.1), FrequencyPenalty: 0.1,
	}
}

// plain runs the job that a stream is compared with.
func (r *rig) plain(tokens []int32, maxTokens int) client.Result {
	j := job(tokens)
	j.MaxTokens = &maxTokens
	return must(r.Submit(r.t.Context(), j))
}

// prefilled returns a batch with a stream of the same prompt under each id.
func (r *rig) prefilled(tokens []int32, ids ...string) *client.Batch {
	batch := r.NewBatch()
	r.t.Cleanup(batch.Close)
	for _, id := range ids {
		check(r.t, batch.Add(id, job(tokens)))
	}
	must(batch.Prefill(r.t.Context(), client.All(), client.Sampling{}))
	return batch
}

func (r *rig) decode(batch *client.Batch, id string, maxTokens int) client.Stream {
	must(batch.Decode(r.t.Context(), client.Only(id), client.Sampling{MaxTokens: maxTokens}))
	return must(batch.Stream(id))
}

func (r *rig) modify(batch *client.Batch, id string, edit func(client.KV) client.KV) error {
	_, err := batch.Modify(r.t.Context(), client.Only(id), patience,
		func(_ context.Context, _ string, kv client.KV) (client.KV, error) {
			return edit(kv), nil
		})
	return err
}

// read returns a stream's KV, and does not edit it.
func (r *rig) read(batch *client.Batch, id string) (seen client.KV) {
	enough := errors.New("enough")
	_, err := batch.Modify(r.t.Context(), client.Only(id), patience,
		func(_ context.Context, _ string, kv client.KV) (client.KV, error) {
			seen = kv
			return kv, enough
		})
	if !errors.Is(err, enough) {
		r.t.Fatalf("cannot read the KV: %v", err)
	}
	return seen
}

func sameKV(a, b client.KV) bool {
	return slices.Equal(a.Tokens, b.Tokens) && slices.Equal(a.Keys, b.Keys) && slices.Equal(a.Values, b.Values)
}

func figures(logprobs []client.Logprob) (values []float32) {
	for _, logprob := range logprobs {
		values = append(values, logprob.Logprob)
	}
	return values
}

// sameOutput compares log-probabilities too, bit for bit.
func sameOutput(s client.Stream, want client.Result) bool {
	return len(want.Logprobs) > 0 && slices.Equal(s.Tokens, want.Tokens) && slices.Equal(figures(s.Logprobs), figures(want.Logprobs))
}

func between(from, to int) (positions []int) {
	for position := from; position < to; position++ {
		positions = append(positions, position)
	}
	return positions
}

// startTinyPipeline is start for an example, which has no testing.T.
func startTinyPipeline() (_ *client.Client, stop func()) {
	t := new(exampleT)
	r, _ := start(t)
	return r.Client, func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}
}

// exampleT has the methods of testing.TB that the rig calls.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                  {}
func (*exampleT) Fatal(args ...any)        { panic(fmt.Sprint(args...)) }
func (*exampleT) Context() context.Context { return context.Background() }
func (t *exampleT) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

func (t *exampleT) TempDir() string {
	dir := must(os.MkdirTemp("", "sluice-example"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
