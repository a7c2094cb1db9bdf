package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
)

// The examples run against a pipeline in this process. Its tiny model writes nonsense, so they print counts and not
// text. Against `sluice serve`, connect with nats.Connect(nats.DefaultURL), and call client.New(conn, "").

func ExampleClient_Submit() {
	pipeline, stop := startTinyPipeline()
	defer stop()
	ctx := context.Background()

	result, err := pipeline.Submit(ctx, client.Job{
		Messages:  []client.Message{{Role: "user", Content: "Name three rivers."}},
		MaxTokens: new(8),
		IgnoreEOS: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Usage.CompletionTokens, "tokens, finish reason", result.FinishReason)

	_, err = pipeline.Submit(ctx, client.Job{})
	fmt.Println(errors.Is(err, client.ErrInvalidJob), err)
	// Output:
	// 8 tokens, finish reason length
	// true invalid_job: the prompt is empty: give prompt or messages
}

func ExampleClient_Stream() {
	pipeline, stop := startTinyPipeline()
	defer stop()

	job := client.Job{Prompt: client.Prompt{Text: "Name three rivers."}, MaxTokens: new(8), IgnoreEOS: true}
	text, tokens := "", 0
	result, err := pipeline.Stream(context.Background(), job, func(delta client.Delta) error {
		text += delta.Text
		tokens += len(delta.Tokens)
		return nil // an error would cancel the job
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tokens, "tokens streamed")
	fmt.Println("the deltas add up to the result:", text == result.Text)
	// Output:
	// 8 tokens streamed
	// the deltas add up to the result: true
}

// A queued job runs once. Sending it again, as after a crash, returns the stored result.
func ExampleClient_Queue() {
	pipeline, stop := startTinyPipeline()
	defer stop()
	ctx := context.Background()

	job := client.Job{ID: "rivers", Prompt: client.Prompt{Text: "Name three rivers."}, MaxTokens: new(8)}
	first, err := pipeline.Queue(ctx, job)
	if err != nil {
		log.Fatal(err)
	}
	again, err := pipeline.Queue(ctx, job)
	if err != nil {
		log.Fatal(err)
	}
	summary, err := pipeline.Stats(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the same answer:", slices.Equal(first.Tokens, again.Tokens))
	fmt.Println("jobs that ran:", summary.Requests)
	// Output:
	// the same answer: true
	// jobs that ran: 1
}

// This edits a stream's KV between its prefill and its decode.
func ExampleBatch_Modify() {
	pipeline, stop := startTinyPipeline()
	defer stop()
	ctx := context.Background()

	batch := pipeline.NewBatch()
	defer batch.Close()
	if err := batch.Add("a", client.Job{Prompt: client.Prompt{Tokens: []int32{10, 11, 12, 13, 14, 15}}}); err != nil {
		log.Fatal(err)
	}
	if _, err := batch.Prefill(ctx, client.All(), client.Sampling{IgnoreEOS: true}); err != nil {
		log.Fatal(err)
	}

	dropMiddle := func(_ context.Context, id string, kv client.KV) (client.KV, error) {
		edited := kv.Select([]int{0, 1, 4, 5})
		clear(edited.Value(0, 1, 0)) // layer 0, token 1, head 0
		fmt.Println("stream", id, "had", kv.Tokens, "and keeps", edited.Tokens)
		return edited, nil
	}
	if _, err := batch.Modify(ctx, client.All(), time.Minute, dropMiddle); err != nil {
		log.Fatal(err)
	}

	report, err := batch.Decode(ctx, client.All(), client.Sampling{MaxTokens: 4, IgnoreEOS: true})
	if err != nil {
		log.Fatal(err)
	}
	stream, err := batch.Stream("a")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.OutputTokens, "more tokens,", stream.Positions, "positions, lossy:", stream.Lossy)
	// Output:
	// stream a had [10 11 12 13 14 15] and keeps [10 11 14 15]
	// 4 more tokens, 8 positions, lossy: [kv_edited]
}
