package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator"
)

func TestACallerWaitsForAsLongAsItsOrchestratorLives(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	server := brokertest.Start(t, broker.Config{})
	doomed, conn := brokertest.Connect(t, server), brokertest.Connect(t, server)
	o, err := orchestrator.Start(doomed,
		orchestrator.Config{Stages: []orchestrator.Stage{{Name: "absent"}}, NoWorkerTimeout: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	defer o.Close()
	c := client.New(conn, "")
	c.SetPollInterval(time.Millisecond)
	go o.Run(ctx, client.Job{ID: "a", Prompt: client.Prompt{Text: "x"}}, nil)
	for ctx.Err() == nil && !c.IsPending(ctx, "a") {
	}

	questions, err1 := conn.SubscribeSync(wire.Prefix("").Result())
	replies, err2 := conn.SubscribeSync(conn.NewInbox())
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	asking, gaveUp := context.WithCancelCause(ctx)
	go func() {
		_, err := c.NextReply(ctx, "a", replies)
		gaveUp(err)
	}()
	for range 10 {
		if _, err := questions.NextMsgWithContext(asking); err != nil {
			t.Fatalf("the caller gave up on a job that waits: %v", context.Cause(asking))
		}
	}
	_ = questions.Unsubscribe() // or it would count as a responder
	doomed.Close()
	<-asking.Done()
	if err := context.Cause(asking); !errors.Is(err, client.ErrShutdown) {
		t.Errorf("the wait for a dead orchestrator ended with %v", err)
	}
}

func TestACallerWaitsWhileItsLastPieceDoes(t *testing.T) {
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	lastPiece, questions := make(chan *nats.Msg, 1), 0
	must(conn.Subscribe(wire.Prefix("").Jobs(), func(piece *nats.Msg) {
		if len(piece.Data) < wire.JobPieceBytes {
			lastPiece <- piece
		} else {
			_ = piece.Respond([]byte(wire.UploadAck))
		}
	}))
	must(conn.Subscribe(wire.Prefix("").Result(), func(question *nats.Msg) {
		questions++
		if questions == 5 { // which stand for 25 s
			_ = (<-lastPiece).Respond([]byte(`{"type":"result","text":"late"}`))
		}
		_ = question.Respond([]byte(`{"status":"not_found"}`))
	}))
	c := client.New(conn, "")
	c.SetPollInterval(50 * time.Millisecond)
	result, err := c.Submit(t.Context(), client.Job{Prompt: client.Prompt{Text: strings.Repeat("a", 1<<20)}})
	if err != nil || result.Text != "late" {
		t.Errorf("got %q and %v", result.Text, err)
	}
}
