package orchestrator

import (
	"maps"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

func TestEachKindOfRefusalOverNATSIsCountedAndLoggedOnce(t *testing.T) {
	r := newQueueRig(t)
	r.work()
	m := r.orchestrate(queue.Config{})
	const upload = "0123456789abcdef0123456789abcdef"
	piece := func(offset, size string) nats.Header {
		return nats.Header{wire.UploadHeader: {upload}, wire.OffsetHeader: {offset}, wire.SizeHeader: {size}}
	}
	want := map[string]int64{}
	for i, c := range []struct {
		route, body string
		header      nats.Header
		code        string
	}{
		{"jobs", "{SECRET", nats.Header{"x-request-id": {"mine"}}, "invalid_job"},
		{"jobs", `{"id": "a SECRET", "prompt": "a", "final_stage": "SECRET"}`, nil, "invalid_job"},
		{"jobs", "{", piece("0", "999999999"), "context_exceeded"},
		{"jobs", "{", piece("0", "1"), "invalid_job"},
		{"jobs", "{", piece("7", "9"), "shutdown"},
		{"queue", "{SECRET", nil, "invalid_job"},
		{"queue", `{"id": "b SECRET", "prompt": "a", "final_stage": "SECRET"}`, nil, "invalid_job"},
		{"cancel", "{SECRET", nil, "invalid_job"},
		{"result", "{SECRET", nil, "invalid_job"},
		{"batches", "{SECRET", nil, "invalid_job"},
	} {
		must(r.conn.RequestMsg(&nats.Msg{Subject: "sluice." + c.route, Header: c.header, Data: []byte(c.body)}, testTimeout))
		want[c.route+" "+c.code]++
		r.eventually("a refusal is logged", func() bool { return strings.Count(r.log.String(), "msg=refused") > i })
	}
	r.expect("sluice.batches", `{"batch": "none"}`, "unknown_batch")
	r.expect("sluice.jobs", `{"id": "c SECRET", "prompt": "SECRET", "metadata": {"a": "SECRET"}}`, `"text"`)
	r.enqueue("d", "SECRET")
	r.await("d", "")

	got := map[string]int64{}
	for _, refusal := range m.Metrics().Summary().Refused {
		got[refusal.Route+" "+refusal.Code] = refusal.Count
	}
	if !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
	log := r.log.String()
	if strings.Count(log, "msg=refused") != 10 || strings.Count(log, "msg=request ") != 2 || strings.Contains(log, "SECRET") ||
		!strings.Contains(log, "request_id=mine route=jobs") || !strings.Contains(log, "id=d route=queue") {
		t.Errorf("the log has:\n%s", log)
	}
}

func TestAJobWithoutAReplySubjectIsCountedWhenItIsDropped(t *testing.T) {
	r := newQueueRig(t)
	o := must(Start(r.connect(), Config{Stages: []Stage{{Name: "echo"}}})) // which has no queue
	defer o.Close()
	must(0, r.conn.Publish("sluice.jobs", []byte(`{"prompt": "a"}`)))
	r.eventually("it is counted", func() bool { return len(o.Metrics().Summary().Refused) > 0 })
	if got := o.Metrics().Summary().Refused[0]; got.Route != "jobs" || got.Code != "invalid_job" || got.Count != 1 {
		t.Errorf("counted %+v", got)
	}
}
