// Jobs makes each call of a client.Client for single jobs once. With `sluice serve` running:
//
//	go run ./examples/jobs
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
)

func main() {
	url := flag.String("nats", nats.DefaultURL, "the NATS server")
	flag.Parse()
	if err := run(*url); err != nil {
		log.Fatal(err)
	}
}

func run(url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	pipeline := client.New(conn, "")
	job := client.Job{Prompt: client.Prompt{Text: "Name three rivers."}, MaxTokens: new(24)}

	result, err := pipeline.Submit(ctx, job)
	if err != nil {
		return err
	}
	fmt.Printf("submitted: %q\n", result.Text)

	result, err = pipeline.Queue(ctx, job)
	if err != nil {
		return err
	}
	fmt.Printf("queued as %s: %q\n", result.ID, result.Text)

	// Any client that knows a job's id can cancel it. For one's own job, ending the context does too.
	job.MaxTokens, job.IgnoreEOS = new(1000), true
	_, err = pipeline.Stream(ctx, job, func(delta client.Delta) error {
		fmt.Printf("streamed: %q\n", delta.Text)
		if delta.Seq == 3 {
			_, err := pipeline.Cancel(ctx, delta.ID)
			return err
		}
		return nil
	})
	if errors.Is(err, client.ErrCancelled) {
		fmt.Println("cancelled")
	} else if err != nil {
		return err
	}

	summary, err := pipeline.Stats(ctx)
	if err == nil {
		fmt.Println("jobs completed:", summary.Requests)
	}
	return err
}
