package stages

// The worker is tested together with an orchestrator, in package orchestrator. These are its own edges.

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func untilCancelled(ctx context.Context, _ *Task) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

func TestStartRefusesBadSettings(t *testing.T) {
	good := Spec{Name: "a", Stage: Func(untilCancelled)}
	for mention, test := range map[string]struct {
		config Config
		specs  []Spec
	}{
		"at least one":      {},
		"twice":             {specs: []Spec{good, good}},
		"name must":         {specs: []Spec{{Name: "a.b", Stage: good.Stage}}},
		"no Stage":          {specs: []Spec{{Name: "a"}}},
		"prefix must":       {Config{Prefix: "a b"}, []Spec{good}},
		"ID must":           {Config{ID: "a.>"}, []Spec{good}},
		"128 bytes":         {Config{Replica: strings.Repeat("x", 129)}, []Spec{good}},
		"auto, shm or nats": {Config{Transfer: "rdma"}, []Spec{good}},
	} {
		if _, err := Start(nil, test.config, test.specs...); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %q", err, mention)
		}
	}
}

func TestAWorkerAnnouncesItsIDAndItsFault(t *testing.T) {
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	announcements, err := conn.SubscribeSync("sluice.internal.workers")
	if err != nil {
		t.Fatal(err)
	}
	config := Config{ID: "run-7", Status: func() error { return errors.New("the microphone is unplugged") }}
	w, err := Start(conn, config, Spec{Name: "a", Stage: Func(untilCancelled)})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	message, err := announcements.NextMsgWithContext(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var got struct{ Inbox, Fault string }
	if err := json.Unmarshal(message.Data, &got); err != nil || got.Inbox != "run-7" ||
		got.Fault != "the microphone is unplugged" {
		t.Errorf("got %s", message.Data)
	}
}

// The frames are written by hand, as a stage in another language would.
func TestAWorkerSurvivesBadFramesAndRefusesTooMany(t *testing.T) {
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	w, err := Start(conn, Config{}, Spec{Name: "a", Stage: Func(untilCancelled), Queue: -1})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	replies, err := conn.SubscribeSync("sluice.internal.inbox.o")
	if err != nil {
		t.Fatal(err)
	}
	const task = `"task":{"job":{"id":"j"},"route":[{"inbox":"w","stage":"a"},{"inbox":"o"}]}`
	open := func(attempt, rest string) string {
		return `{"v":1,"kind":"data","attempt":"` + attempt + `",` + rest + `}`
	}
	expect := func(attempt, code string, messages ...string) {
		t.Helper()
		for _, message := range messages {
			_ = conn.Publish(w.prefix.Inbox(w.inbox), []byte(message))
		}
		reply, err := replies.NextMsgWithContext(t.Context())
		for err == nil && strings.Contains(string(reply.Data), `"kind":"report"`) {
			reply, err = replies.NextMsgWithContext(t.Context())
		}
		if err != nil {
			t.Fatal(err)
		}
		if frame, err := protocol.DecodeFrame(reply.Data); err != nil || frame.Attempt != attempt || frame.Error.Code != code {
			t.Errorf("got %s, want %s for attempt %s", reply.Data, code, attempt)
		}
	}
	expect("5", "busy",
		"", "[]", `{"v":9}`, open("x", `"to":0`), open("x", `"to":1,`+task), open("x", `"to":-1,`+task),
		open("x", strings.Replace(task, `"a"`, `"b"`, 1)), open("x", strings.Replace(task, `"o"`, `"o.>"`, 1)),
		open("1", task), open("2", task), open("3", task), open("4", task), open("5", task))
	expect("1", "lost", open("1", `"seq":2`))
	expect("2", "stage_failed", open("2", `"seq":1,"handoff":{"id":"../x","transport":"shm"}`))
}

func TestAReportStaysSmallAndWhole(t *testing.T) {
	var a account
	for i := range int64(10_000) {
		a.wake(protocol.Wake{AtNS: i})
		a.span(spanOfEntry("batch_wait", 10*i, 10*i+5))
		a.noteOutput(&Chunk{Text: "x"}, i+1)
	}
	r, total := a.report, int64(0)
	for _, span := range r.Spans {
		total += span.EntriesNS["batch_wait"]
	}
	if len(r.Wakes) != maxWakes || r.Wakes[0].AtNS != 0 || r.Wakes[maxWakes-1].AtNS != 9999 ||
		len(r.Spans) != maxSpans || total != 50_000 || len(r.GapsMS) != maxGaps || r.OutputUnits != 10_000 {
		t.Errorf("wakes %v, %d spans of %d ns, %d gaps", r.Wakes, len(r.Spans), total, len(r.GapsMS))
	}
}

func TestWaitsThatOverlapCountOnce(t *testing.T) {
	var a account
	a.noteWait(8e6, 108e6) // for a chunk, from 100 ms
	a.noteWait(9e6, 109e6) // for the hand-off, from 100 ms too
	a.noteWait(2e6, 150e6)
	if a.report.InputWaitMS != 11 {
		t.Errorf("the stage waited %v ms", a.report.InputWaitMS)
	}
}
