package deploy_test

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/caller"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startServer returns the URL of a server that has read nats.conf, with a second submitter added.
func startServer(t *testing.T) string {
	t.Setenv("PIPELINE_PASSWORD", "inside")
	t.Setenv("SUBMITTER_PASSWORD", "outside")
	config := strings.Replace(string(must(os.ReadFile("nats.conf"))), "{user: submitter,",
		"{user: second, password: outside}, {user: submitter,", 1)
	options := &server.Options{}
	if err := options.ProcessConfigString(config); err != nil {
		t.Fatal(err)
	}
	if !options.SyncAlways || options.Host != "127.0.0.1" {
		t.Errorf("the server listens on %s, and syncs every write: %v", options.Host, options.SyncAlways)
	}
	options.Port, options.StoreDir, options.NoSigs = server.RANDOM_PORT, t.TempDir(), true
	s := must(server.NewServer(options))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return s.ClientURL()
}

func login(t *testing.T, url, user string) *nats.Conn {
	conn := must(broker.Connect(broker.Remote{URL: strings.Replace(url, "//", "//"+user+"@", 1)}))
	t.Cleanup(conn.Close)
	return conn
}

// startAccounts runs a pipeline with a hand-off on a server that has read nats.conf.
func startAccounts(t *testing.T) (pipeline, submitter *nats.Conn) {
	url := startServer(t)
	pipeline, submitter = login(t, url, "pipeline:inside"), login(t, url, "submitter:outside")

	first := stages.Func(func(ctx context.Context, task *stages.Task) error {
		return task.Stream(ctx, func(w io.Writer) error { _, err := io.WriteString(w, "activations"); return err })
	})
	second := stages.Func(func(ctx context.Context, task *stages.Task) error {
		handoff, err := task.Handoff(ctx)
		if err == nil {
			_, err = io.ReadAll(handoff)
		}
		return errors.Join(err, task.Send(ctx, stages.Chunk{Text: "one "}), task.Send(ctx, stages.Chunk{Text: "two"}))
	})
	t.Cleanup(must(stages.Start(pipeline, stages.Config{Transfer: "nats"}, stages.Spec{Name: "first", Stage: first},
		stages.Spec{Name: "second", Stage: second})).Close)
	t.Cleanup(must(orchestrator.Start(pipeline, orchestrator.Config{
		Stages: []orchestrator.Stage{{Name: "first"}, {Name: "second", Stream: true}},
		Queue:  &orchestrator.QueueConfig{QueueBytes: 8 << 20, ResultBytes: 8 << 20},
	})).Close)
	return pipeline, submitter
}

func TestSubmittersRunJobsAndNothingElse(t *testing.T) {
	pipeline, submitter := startAccounts(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c := client.New(submitter, "")

	t.Run("they stream a job, and see no hand-off", func(t *testing.T) {
		inside, outside := must(pipeline.SubscribeSync("sluice.internal.transfer.*.piece")),
			must(submitter.SubscribeSync("sluice.internal.>"))
		_ = pipeline.Flush()
		deltas := 0
		result, err := c.Stream(ctx, client.Job{Prompt: client.Prompt{Text: "x"}},
			func(client.Delta) error { deltas++; return nil })
		if err != nil || result.Text != "one two" || deltas != 2 {
			t.Fatalf("%+v in %d deltas, %v", result, deltas, err)
		}
		if piece := must(inside.NextMsgWithContext(ctx)); !strings.Contains(string(piece.Data), "activations") {
			t.Errorf("the pipeline's own account saw %q", piece.Data)
		}
		if seen, _, _ := outside.Pending(); seen > 0 {
			t.Errorf("a submitter saw %d internal messages", seen)
		}
		if status, err := c.Cancel(ctx, result.ID); status != "finished" {
			t.Errorf("cancel: %q, %v", status, err)
		}
		if found, err := c.Explain(ctx, "", result.ID); len(found.Jobs) != 1 || found.Warnings != nil {
			t.Errorf("explain: %+v, %v", found, err)
		}
	})

	t.Run("they send and queue a job in pieces, and overhear none of it", func(t *testing.T) {
		overheard := must(submitter.SubscribeSync(">"))
		defer func() { _ = overheard.Unsubscribe() }()
		job := client.Job{Prompt: client.Prompt{Text: strings.Repeat("private ", 200<<10)}}
		for _, send := range []func(context.Context, client.Job) (client.Result, error){c.Submit, c.Queue} {
			if result, err := send(ctx, job); err != nil || result.Text != "one two" {
				t.Fatalf("%+v, %v", result, err)
			}
		}
		_ = submitter.Publish("end", nil)
		for heard := new(nats.Msg); heard.Subject != "end"; heard = must(overheard.NextMsgWithContext(ctx)) {
			if strings.Contains(string(heard.Data), "private") || heard.Header.Get("Sluice-Upload") != "" {
				t.Fatalf("a submitter overheard a piece on %s", heard.Subject)
			}
		}
	})

	t.Run("they list batches, but no private one, and forget none", func(t *testing.T) {
		operator, private := client.New(pipeline, ""), wire.NewPrivateBatch()
		for _, batch := range []string{"open", private} {
			must(operator.NewSender(nil).Send(ctx, &client.Job{ID: "1", Batch: batch, Prompt: client.Prompt{Text: "x"}}))
		}
		if theirs, all := must(c.Batches(ctx)), must(operator.Batches(ctx)); len(theirs) != 1 || theirs[0].Name != "open" || len(all) != 2 {
			t.Errorf("they see %+v of %+v", theirs, all)
		}
		if _, err := c.ForgetBatch(ctx, "open"); !errors.Is(err, client.ErrInvalidJob) {
			t.Errorf("forget: %v", err)
		}
	})

	t.Run("they cannot pose as a worker", func(t *testing.T) {
		heard := must(pipeline.SubscribeSync("sluice.internal.workers"))
		_ = pipeline.Flush()
		_ = submitter.Publish("sluice.internal.workers",
			[]byte(`{"v":1,"inbox":"w","replica":"impostor","stages":[{"stage":"first"}]}`))
		_ = submitter.Flush()
		_ = pipeline.Publish("sluice.internal.workers", []byte(`{"v":1,"inbox":"last","gone":true}`))
		for data := ""; !strings.Contains(data, `"last"`); {
			data = string(must(heard.NextMsgWithContext(ctx)).Data)
			if strings.Contains(data, "impostor") {
				t.Error("a submitter's announcement arrived")
			}
		}
	})

	t.Run("they queue a job, and cannot overwrite its result", func(t *testing.T) {
		const key = "$KV.sluice-results.a1"
		job := client.Job{ID: "a1", Prompt: client.Prompt{Text: "x"}}
		if result, err := c.Queue(ctx, job); err != nil || result.Text != "one two" {
			t.Fatalf("%+v, %v", result, err)
		}
		results := must(must(jetstream.New(pipeline)).KeyValue(ctx, "sluice-results"))
		// forge names the stored result as the reply subject, and returns what is stored after the answer.
		forge := func(conn *nats.Conn) string {
			answers := must(conn.SubscribeSync(key))
			defer func() { _ = answers.Unsubscribe() }()
			_ = conn.PublishRequest("sluice.cancel", key, []byte("forged"))
			must(answers.NextMsgWithContext(ctx))
			must(results.PutString(ctx, "later", "so that the stream has taken all before it"))
			return string(must(results.Get(ctx, "a1")).Value())
		}
		_ = submitter.Publish(key, []byte("direct"))
		if stored := forge(submitter); !strings.Contains(stored, "one two") {
			t.Errorf("a submitter stored %q", stored)
		}
		if stored := forge(pipeline); !strings.Contains(stored, "forged") {
			t.Errorf("within one account the forgery should work, or this test shows nothing; found %q", stored)
		}
		if _, err := must(jetstream.New(submitter)).KeyValue(ctx, "sluice-results"); err == nil {
			t.Error("a submitter opened the bucket")
		}
	})
}

func TestSubmittersAreToldApart(t *testing.T) {
	url := startServer(t)
	pipeline, first, second := login(t, url, "pipeline:inside"), login(t, url, "submitter:outside"),
		login(t, url, "second:outside")
	arrived, overheard := must(pipeline.SubscribeSync("sluice.*")), must(second.SubscribeSync(">"))
	must(pipeline.RTT())
	must(second.RTT())
	identity := func(conn *nats.Conn, subject string) string {
		_ = conn.Publish(subject, []byte("a prompt"))
		return caller.Of(must(arrived.NextMsg(time.Minute)))
	}
	if one, other := identity(first, "sluice.jobs"),
		identity(second, "sluice.jobs"); one == other || one != identity(first, "sluice.jobs") {
		t.Errorf("the submitters are %q and %q", one, other)
	}

	identity(first, "sluice.queue")
	_ = first.Publish("end", nil)
	if heard := must(overheard.NextMsg(time.Minute)); heard.Subject != "end" {
		t.Errorf("a submitter overheard %q on %s", heard.Data, heard.Subject)
	}

	claimName := nats.Nkey("submitter", func(nonce []byte) ([]byte, error) { return nonce, nil })
	if conn, err := nats.Connect(url, nats.UserInfo("second", "outside"), claimName); !errors.Is(err, nats.ErrAuthorization) {
		conn.Close()
		t.Errorf("a login with another's name as its nkey gave %v", err)
	}
}
