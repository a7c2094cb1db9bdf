package orchestrator

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
)

func TestATraceContextComesByEveryWayOfNATS(t *testing.T) {
	r := newQueueRig(t)
	records := make(chan metrics.Request, 1)
	o := must(Start(r.connect(), Config{
		Stages: []Stage{{Name: "echo"}}, Queue: &QueueConfig{QueueBytes: 64 << 20, ResultBytes: 64 << 20},
		Trace:    func(record metrics.Request) string { return "trace of " + record.Source.Trace.Parent },
		OnFinish: func(record metrics.Request) { records <- record },
	}))
	t.Cleanup(o.Close)
	r.work()
	expect := func(route, parent, state string) {
		t.Helper()
		got := <-records
		if got.Source != (metrics.Source{Route: route, Trace: metrics.TraceContext{Parent: parent, State: state}}) || got.TraceID != "trace of "+parent {
			t.Errorf("job %s has the source %+v and the trace %q", got.ID, got.Source, got.TraceID)
		}
	}

	c := client.New(r.conn, "")
	for _, job := range []*client.Job{{ID: "small", Prompt: client.Prompt{Text: "a"}}, largeJob("large")} {
		ctx := client.WithTraceContext(t.Context(), job.ID, "a=1")
		must(c.Submit(ctx, *job))
		expect("jobs", job.ID, "a=1")
		must(c.Queue(ctx, *job))
		expect("queue", job.ID, "a=1")

		// The context is no part of the job, so under another one it still has its stored result.
		must(c.Queue(client.WithTraceContext(ctx, "other", ""), *job))
		if runs := r.runsOf(job.ID); runs != 2 {
			t.Errorf("%s ran %d times", job.ID, runs)
		}
	}
	for _, subject := range []string{"sluice.jobs", "sluice.queue"} { // with no reply subject
		must(0, r.conn.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{"Traceparent": {subject}}, Data: []byte("a")}))
		expect("queue", subject, "")
	}
	r.enqueue("plain", "a")
	expect("queue", "", "")
}
