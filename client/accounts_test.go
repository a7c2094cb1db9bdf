package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestSubmittersUseTheirOwnStreamsAlone(t *testing.T) {
	t.Setenv("PIPELINE_PASSWORD", "inside")
	t.Setenv("SUBMITTER_PASSWORD", "outside")
	options := must(server.ProcessConfigFile("../deploy/nats.conf"))
	options.Port, options.StoreDir, options.NoSigs = server.RANDOM_PORT, t.TempDir(), true
	s := must(server.NewServer(options))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(patience) {
		t.Fatal("the server did not start")
	}
	login := func(user string) *node.Node {
		n := must(node.Connect(node.Config{Remote: broker.Remote{URL: strings.Replace(s.ClientURL(), "//", "//"+user+"@", 1)}}))
		t.Cleanup(n.Close)
		return n
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	pipeline, owner, other := login("pipeline:inside"), login("submitter:outside").Conn, login("submitter:outside").Conn
	model := must(node.Load(ctx, must(gguf.Open(testmodel.GGUF(t, "moe", "q8_0"))), node.ModelStages(), engine.Config{Threads: 1}))
	check(t, errors.Join(pipeline.Work(model, stages.Config{}), pipeline.Orchestrate(orchestrator.Config{})))
	inside, overheard := must(pipeline.Conn.SubscribeSync("sluice.streams.>")), must(other.SubscribeSync(">"))
	check(t, errors.Join(pipeline.Conn.Flush(), other.Flush()))

	r := &rig{Client: client.New(owner, ""), t: t}
	batch := r.prefilled(prompt(30, 0), "a")
	check(t, r.modify(batch, "a", func(kv client.KV) client.KV { return kv }))
	words := strings.Split(must(inside.NextMsgWithContext(ctx)).Subject, ".")
	worker, secret := words[2], words[3]
	check(t, inside.Unsubscribe())

	check(t, owner.Publish("end", nil))
	for message := new(nats.Msg); message.Subject != "end"; {
		message = must(overheard.NextMsgWithContext(ctx))
		if strings.Contains(message.Subject+string(message.Data), secret) {
			t.Fatalf("another submitter hears the stream's secret on %s", message.Subject)
		}
	}
	check(t, overheard.Unsubscribe())
	guess := wire.Lease{ID: wire.NewID(), Worker: worker, Pass: wire.PassDecode, Positions: 30, Edits: 1, Turn: 99}
	forged := client.Job{Prompt: client.Prompt{Tokens: []int32{9}}}
	forged.Lease = &guess
	if _, err := client.New(other, "").Submit(ctx, forged); !errors.Is(err, client.ErrStreamLost) {
		t.Errorf("a job without the secret: %v", err)
	}
	guess.ID = "*"
	check(t, errors.Join(other.Publish(wire.Prefix("").Lease(guess, wire.OpClose), nil), other.Flush()))
	if !sameOutput(r.decode(batch, "a", 5), r.plain(prompt(30, 0), 6)) {
		t.Error("the stream has changed")
	}

	model.Leases.Close()
	check(t, pipeline.Conn.Flush())
	if err := r.modify(batch, "a", zeroValues); !errors.Is(err, client.ErrStreamLost) {
		t.Errorf("editing a stream that is gone: %v", err)
	}
}
