package orchestrator_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// A pipeline of one stage, in one process. Its members could as well be on different machines.
func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	broker, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	check(err)
	broker.Start()
	defer broker.Shutdown()
	broker.ReadyForConnections(time.Minute)
	conn, err := nats.Connect("", nats.InProcessServer(broker))
	check(err)
	defer conn.Close()

	shout := func(ctx context.Context, task *stages.Task) error {
		return task.Send(ctx, stages.Chunk{Text: strings.ToUpper(task.Job().Prompt.Text)})
	}
	worker, err := stages.Start(conn, stages.Config{}, stages.Spec{Name: "shout", Stage: stages.Func(shout)})
	check(err)
	defer worker.Close()

	pipeline, err := orchestrator.Start(conn, orchestrator.Config{Stages: []orchestrator.Stage{{Name: "shout"}}})
	check(err)
	defer pipeline.Close()

	result := pipeline.Run(context.Background(), client.Job{Prompt: client.Prompt{Text: "hello"}}, nil)
	fmt.Println(result.Text, result.Err())
	// Output: HELLO <nil>
}
