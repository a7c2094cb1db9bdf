// Shout is a stage in Go. It puts the text that it gets into capitals, as the text arrives.
//
//	sluice orchestrator --pipeline examples/shout/pipeline.yaml
//	go run ./examples/shout
//	sluice submit "Hello there"
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

func shout(ctx context.Context, task *stages.Task) error {
	for {
		chunk, err := task.Recv(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		task.Report(stages.Report{Figures: metrics.Figures{"characters": {Value: float64(utf8.RuneCountInString(chunk.Text))}}})
		chunk.Text = strings.ToUpper(chunk.Text) // any tokens pass through, which lets a failover resume from them
		if err := task.Send(ctx, chunk); err != nil {
			return err
		}
	}
}

func main() {
	url := flag.String("nats", nats.DefaultURL, "URL of the NATS server")
	flag.Parse()
	if err := work(*url); err != nil {
		log.Fatal(err)
	}
}

func work(url string) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	conn, err := nats.Connect(url, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(200*time.Millisecond))
	if err != nil {
		return err
	}
	defer conn.Close()
	worker, err := stages.Start(conn, stages.Config{}, stages.Spec{Name: "shout", Stage: stages.Func(shout), Concurrency: 64})
	if err != nil {
		return err
	}
	<-interrupted.Done()
	grace, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	worker.Drain(grace)
	return nil
}
