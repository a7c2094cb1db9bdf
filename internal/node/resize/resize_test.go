package resize_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/resize"
)

// target holds each resize until the test lets it end.
type target struct {
	model      string
	begun, end chan struct{}
}

func (t *target) Division() *resize.Division {
	if t.model == "" {
		return nil
	}
	return &resize.Division{Models: []resize.Model{{Name: t.model}}}
}

func (t *target) Resize(resize.Change) (resize.Result, error) {
	t.begun <- struct{}{}
	<-t.end
	return resize.Result{}, nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q", err, words)
	}
}

func connect(t *testing.T) *nats.Conn {
	server, err := broker.Start(broker.Config{})
	check(t, err)
	t.Cleanup(server.Close)
	conn, err := server.Connect("test")
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func serve(t *testing.T, conn *nats.Conn, replica string, target *target) *resize.Server {
	s, err := resize.Serve(conn, resize.Config{Replica: replica, Target: target})
	check(t, err)
	t.Cleanup(s.Close)
	s.SetReady()
	return s
}

func TestFindNamesTheWorkersThatThereAre(t *testing.T) {
	t.Parallel()
	conn := connect(t)
	if _, err := resize.Find(t.Context(), conn, "", ""); !errors.Is(err, resize.ErrNoWorkers) {
		t.Errorf("got %v", err)
	}
	for _, names := range [][2]string{{"a", "moe"}, {"b", "dense"}, {"b", ""}} {
		serve(t, conn, names[0], &target{model: names[1]})
	}
	for replica, want := range map[string]string{
		"":  "2 workers have a model, so name one: a (moe), b (dense)",
		"b": `2 workers have the name "b"`,
		"c": `no worker has the name "c": there are a (moe), b (`,
	} {
		t.Run(replica, func(t *testing.T) {
			t.Parallel()
			_, err := resize.Find(t.Context(), conn, "", replica)
			wantError(t, err, want)
		})
	}
	if w, err := resize.Find(t.Context(), conn, "", "b/dense"); err != nil || w.Replica != "b" {
		t.Errorf("a model's replica gives %+v (%v)", w, err)
	}
}

func TestOneResizeRunsAtATimeAndNoneInADrain(t *testing.T) {
	t.Parallel()
	conn, process := connect(t), &target{"moe", make(chan struct{}), make(chan struct{})}
	server := serve(t, conn, "a", process)
	worker, err := resize.Find(t.Context(), conn, "", "")
	check(t, err)
	order := func(w resize.Worker) error {
		_, err := resize.Order(t.Context(), conn, "", w, "", resize.Change{Cache: &resize.Cache{}})
		return err
	}
	other := worker
	other.Replica = "b"
	wantError(t, order(other), "no order of 'sluice resize' for this worker")
	first := make(chan error)
	go func() { first <- order(worker) }()
	<-process.begun
	wantError(t, order(worker), "another resize is under way")
	close(process.end)
	check(t, <-first)
	wantError(t, order(worker), "another resize has just come first")
	server.Drain()
	wantError(t, order(worker), "draining")
	server.Close()
	wantError(t, order(worker), "gives no answer")
}

func TestATokenIsFoundInTheURL(t *testing.T) {
	for url, want := range map[string]bool{
		"nats://host:4222": false, "nats://user:password@host:4222": false, "nats://token@host:4222": true, "a:1,token@b:2": true,
	} {
		if got := len(broker.Remote{URL: url}.Tokens()) > 0; got != want {
			t.Errorf("%s: got %v", url, got)
		}
	}
}
