// Package docs has the Go snippets of this release's client.md, jobs.md and stages.md, and a use of each name that
// their tables and text give. It is only compiled.
package docs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

func calls(ctx context.Context) {
	conn, err := nats.Connect(nats.DefaultURL)
	pipeline := client.New(conn, "")
	result, err := pipeline.Submit(ctx, client.Job{Prompt: client.Prompt{Text: "Name three rivers."}})
	if errors.Is(err, client.ErrOverloaded) {
		return
	}

	job := client.Job{Messages: []client.Message{{Role: "user"}}}
	result, err = pipeline.Stream(ctx, job, func(client.Delta) error { return nil })
	result, err = pipeline.Queue(ctx, job)
	result, err = pipeline.Resolve(ctx, result)
	var status string
	status, err = pipeline.Cancel(ctx, result.ID)
	var summary metrics.Summary
	summary, err = pipeline.Stats(ctx)
	fmt.Println(status, summary)
}

var _ = []error{
	client.ErrInvalidJob, client.ErrContextExceeded, client.ErrOverloaded, client.ErrNoWorker, client.ErrDeadline,
	client.ErrCancelled, client.ErrIDConflict, client.ErrStageFailed, client.ErrShutdown, client.ErrInvalidEdit,
	client.ErrStreamLost,
}

func batches(ctx context.Context, pipeline *client.Client, long string) (err error) {
	batch := pipeline.NewBatch()
	defer batch.Close()
	err = batch.Add("a", client.Job{Prompt: client.Prompt{Text: long}})

	report, err := batch.Prefill(ctx, client.All(), client.Sampling{})
	report, err = batch.Modify(ctx, client.Only("a"), time.Minute,
		func(ctx context.Context, id string, kv client.KV) (client.KV, error) {
			clear(kv.Value(0, 5, 1))
			fmt.Println(kv.Keys, kv.Values, kv.Positions)
			return kv.Select([]int{0, 2}), nil
		})
	report, err = batch.Decode(ctx, client.All(), client.Sampling{MaxTokens: 64})
	fmt.Println(report)
	stream, err := batch.Stream("a")
	fmt.Println(stream.Text, stream.Tokens, stream.Lossy, stream.Last.Usage, stream.Last.Stats, report.Failed["a"])

	report, err = batch.Keep(ctx, client.All(), func(id string, positions int) []int { return []int{positions - 1} })
	report, err = batch.Score(ctx, client.All(), func(id string) client.Prompt { return client.Prompt{Text: long} })
	_, err = json.Marshal(report)
	return err
}

type shouter struct{}

func (shouter) Process(ctx context.Context, task *stages.Task) error {
	speak := func(int32, []float32) {}
	chunk, err := task.Recv(ctx)
	for i, token := range chunk.Tokens {
		speak(token, chunk.Hidden[i])
	}

	fmt.Println(task.Job().ID, task.Job().Seed, task.Job().Date, task.SendsHidden())
	task.Report(stages.Report{TokensIn: 1, TokensOut: 1, Figures: metrics.Figures{"frames": {Value: 1, Merge: "first"}}})
	task.Watch(func() int64 { return 0 })
	task.Account(time.Now(), map[string]time.Duration{"preprocess": time.Millisecond})
	err = task.Send(ctx, stages.Chunk{Text: chunk.Text, Tokens: chunk.Tokens, Hidden: chunk.Hidden, Data: chunk.Data})
	err = task.Pass(ctx, chunk, 1, func() {})
	err = task.Stream(ctx, func(io.Writer) error { return nil })
	handoff, err := task.Handoff(ctx)
	_, err = io.ReadAll(handoff)
	return err
}

func start(conn *nats.Conn) error {
	var shout stages.Stage = shouter{}
	worker, err := stages.Start(conn, stages.Config{}, stages.Spec{Name: "shout", Stage: shout, Concurrency: 8})
	worker.Close()
	return err
}
