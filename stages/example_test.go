package stages_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// shout puts its input into capitals, chunk by chunk, and counts the words.
func shout(ctx context.Context, task *stages.Task) error {
	for {
		chunk, err := task.Recv(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		words := len(strings.Fields(chunk.Text))
		task.Report(stages.Report{Figures: metrics.Figures{"words": {Value: float64(words)}}})
		chunk.Text = strings.ToUpper(chunk.Text)
		if err := task.Send(ctx, chunk); err != nil {
			return err
		}
	}
}

// A custom stage in a pipeline of its own. In a deployment, `sluice orchestrator --pipeline FILE` runs NATS and the
// orchestrator, and the stage's program only connects and calls [stages.Start].
func Example() {
	broker := must(server.NewServer(&server.Options{DontListen: true, NoSigs: true}))
	broker.Start()
	defer broker.Shutdown()
	conn := must(nats.Connect("", nats.InProcessServer(broker)))
	defer conn.Close()
	pipeline := must(orchestrator.Start(conn, orchestrator.Config{Stages: []orchestrator.Stage{{Name: "shout"}}}))
	defer pipeline.Close()

	worker := must(stages.Start(conn, stages.Config{}, stages.Spec{Name: "shout", Stage: stages.Func(shout), Concurrency: 8}))
	defer worker.Close()

	job := client.Job{Prompt: client.Prompt{Text: "Hello there"}}
	result := must(client.New(conn, "").Submit(context.Background(), job))
	fmt.Println(result.Text)
	fmt.Println(result.Stats.Stages[0].Figures["words"].Value, "words")
	// Output:
	// HELLO THERE
	// 2 words
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
