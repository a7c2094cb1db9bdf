package orchestrator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// numbered returns text in which every place differs, with characters that JSON escapes.
func numbered(sizeBytes int) string {
	text := make([]byte, 0, sizeBytes+20)
	for i := 0; len(text) < sizeBytes; i++ {
		text = append(strconv.AppendInt(text, int64(i), 36), "é\"\n the text"...)
	}
	return string(text)
}

// chat has about so many bytes of messages and of tools.
func chat(messagesBytes, toolsBytes int) client.Job {
	description, _ := json.Marshal(numbered(toolsBytes))
	return client.Job{
		Messages: []client.Message{
			{Role: "assistant", Content: numbered(messagesBytes), ToolCalls: []byte(`[{"id":"1"}]`)}, {Role: "user", Content: "last"},
		},
		Tools:              []byte(`[{"function":{"name":"f","description":` + string(description) + `}}]`),
		ChatTemplateKwargs: []byte(`{"a":1}`), User: "me",
	}
}

// sumOf names what a job has in its large fields and in one small one.
func sumOf(job *client.Job) string {
	return (&client.Job{
		Prompt: job.Prompt, Messages: job.Messages, Tools: job.Tools, ChatTemplateKwargs: job.ChatTemplateKwargs, User: job.User,
	}).Hash() + " "
}

// witness is a stage that passes its input on, and adds the sum of the job that it got.
func witness(name string, unread ...string) stages.Spec {
	spec := stage(name, func(ctx context.Context, task *stages.Task) error {
		if err := relay(ctx, task); err != nil {
			return err
		}
		return task.Send(ctx, stages.Chunk{Text: sumOf(task.Job())})
	})
	spec.Unread = unread
	return spec
}

func (r *rig) witnessed(result client.Result, views ...client.Job) {
	r.t.Helper()
	want := "last"
	for _, view := range views {
		want += sumOf(&view)
	}
	if got := r.succeeded(result).Text; got != want {
		r.t.Errorf("the stages saw %q, want %q", got, want)
	}
}

// countBytesTo counts what is sent to a worker's inbox.
func (r *rig) countBytesTo(inbox string) *atomic.Int64 {
	var count atomic.Int64
	_, err := r.conn.Subscribe("sluice.internal.inbox."+inbox, func(m *nats.Msg) { count.Add(int64(len(m.Data))) })
	if err != nil || r.conn.Flush() != nil {
		r.t.Fatal(err)
	}
	return &count
}

func TestAStageIsSentOnlyWhatItReads(t *testing.T) {
	for name, job := range map[string]client.Job{
		"in one message": chat(400<<10, 100<<10), "in pieces": chat(3<<20, 1<<20), "of the largest size": chat(27<<20, 1<<20),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.orchestrator(orchestrator.Config{Stages: streaming("first", "middle", "custom", "end")})
			toMiddle, toEnd := r.countBytesTo("middle"), r.countBytesTo("end")
			r.worker(stages.Config{}, witness("first"), witness("custom"))
			r.worker(stages.Config{ID: "middle", MemoryBytes: 12 << 20}, witness("middle", stages.UnreadMessages, stages.UnreadLooseTools))
			r.worker(stages.Config{ID: "end"}, witness("end", stages.UnreadMessages, stages.UnreadKwargs))
			middle, end := job, job
			middle.Messages, middle.Tools, end.Messages, end.ChatTemplateKwargs = nil, nil, nil, nil
			r.witnessed(r.run(job), job, middle, job, end)
			if toMiddle.Load() > 20<<10 || toEnd.Load() > int64(len(job.Tools))+50<<10 {
				t.Errorf("the stages were sent %d and %d bytes", toMiddle.Load(), toEnd.Load())
			}
		})
	}
}

func TestWhatAStageReadsDependsOnTheJob(t *testing.T) {
	r := newRig(t)
	r.orchestrator(orchestrator.Config{Stages: streaming("first", "decode")})
	seen := make(chan client.Job, 1)
	decode := stage("decode", func(_ context.Context, task *stages.Task) error { seen <- *task.Job(); return nil })
	decode.Unread = []string{stages.UnreadPrompt, stages.UnreadLooseTools}
	r.worker(stages.Config{}, stage("first", relay), decode)

	job := chat(10, 10)
	job.ToolChoice = &client.ToolChoice{Mode: client.ToolsRequired}
	r.succeeded(r.run(job))
	if got := <-seen; string(got.Tools) != string(job.Tools) {
		t.Errorf("a forced call came with the tools %s", got.Tools)
	}
	job = client.Job{Prompt: client.Prompt{Tokens: []int32{1, 20, 300}}}
	r.succeeded(r.run(job))
	if got := <-seen; !got.Prompt.IsZero() || !got.Raw {
		t.Errorf("a prompt of tokens came as %+v", got)
	}
	job.MaxTokens, job.Lease = new(1), &wire.Lease{ID: wire.NewID(), Pass: wire.PassPrefill}
	r.succeeded(r.run(job))
	if got := <-seen; !slices.Equal(got.Prompt.Tokens, job.Prompt.Tokens) {
		t.Errorf("a lease's tokens came as %+v", got.Prompt)
	}
}

// withoutFetching starts a worker that announces itself as one of the first protocol does.
func (r *rig) withoutFetching(specs ...stages.Spec) {
	r.workerOn(brokertest.ConnectLossy(r.t, r.server, func(subject string, message []byte) bool {
		if subject == "sluice.internal.workers" {
			_ = r.conn.Publish(subject, []byte(strings.ReplaceAll(string(message), `,"fetches":true`, "")))
		}
		return subject == "sluice.internal.workers"
	}), stages.Config{}, specs...)
}

func TestAStageThatCannotFetch(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("first", "middle", "old")})
	r.worker(stages.Config{}, witness("first"), witness("middle", stages.UnreadMessages))
	r.withoutFetching(witness("old"))
	job := chat(500<<10, 10)
	r.witnessed(r.run(job), job, job, job)

	job = chat(1<<20, 10)
	r.failed(r.run(job), client.ErrContextExceeded, "stage old takes 786432")
	r.worker(stages.Config{Replica: "new"}, witness("old"))
	r.awaitWorkers(o, 4)
	middle := job
	middle.Messages = nil
	r.witnessed(r.run(job), job, middle, job)
}

func TestALargeJobSurvivesFaults(t *testing.T) {
	job := chat(2<<20, 10)
	config := orchestrator.Config{Stages: streaming("first", "second")}
	losing := func(drop func(*protocol.Frame) bool) func(*rig) {
		return func(r *rig) {
			var dropped atomic.Bool
			isDropped := func(_ string, frame *protocol.Frame) bool { return frame != nil && drop(frame) && !dropped.Swap(true) }
			r.orchestratorOn(r.lossy(isDropped), config)
			r.workerOn(r.lossy(isDropped), stages.Config{}, witness("first"), witness("second"))
			r.witnessed(r.run(job), job, job)
			if !dropped.Load() {
				r.t.Error("nothing was lost")
			}
		}
	}
	together(t, map[string]func(*rig){
		"a lost fetch": losing(func(f *protocol.Frame) bool { return f.Kind == protocol.KindFetch && f.To == 1 }),
		"a lost piece": losing(func(f *protocol.Frame) bool { return f.Kind == protocol.KindPiece && f.Seq == 2 }),
		"a lost last piece": losing(func(f *protocol.Frame) bool {
			return f.Kind == protocol.KindPiece && strings.HasSuffix(string(f.Data), "}")
		}),
		"a worker that dies while it fetches": func(r *rig) {
			fetching := make(chan struct{})
			var spared atomic.Bool
			r.orchestratorOn(r.lossy(func(_ string, frame *protocol.Frame) bool {
				isLate := frame != nil && frame.Kind == protocol.KindPiece && frame.Seq > 1 && !spared.Load()
				if isLate && frame.Seq == 2 {
					close(fetching)
				}
				return isLate
			}), config)
			kill := r.killableWorker(stages.Config{}, witness("first"), witness("second"))
			done := r.start(job)
			receive(r, fetching)
			kill()
			spared.Store(true)
			r.worker(stages.Config{}, witness("first"), witness("second"))
			r.witnessed(receive(r, done), job, job)
		},
	})
}

func TestPiecesFindTheirOrchestrator(t *testing.T) {
	r := newRig(t)
	var all []*orchestrator.Orchestrator
	for range 3 {
		all = append(all, r.orchestrator(orchestrator.Config{Stages: streaming("first")}))
	}
	r.worker(stages.Config{}, witness("first"))
	var running sync.WaitGroup
	for i := range 3 {
		job := chat(4<<20+i*1000, 10)
		running.Go(func() { r.witnessed(r.run(job), job) })
	}
	running.Wait()
	for _, o := range all {
		r.awaitNoMemory(o)
	}
}

func (r *rig) awaitNoMemory(o *orchestrator.Orchestrator) {
	r.t.Helper()
	r.eventually("no memory is held", func() bool { used, _ := o.Allowance().Bytes(); return used == 0 })
}

// sendPiece takes headers as "name: value", and returns the answer.
func (r *rig) sendPiece(data string, headers ...string) string {
	r.t.Helper()
	piece := nats.NewMsg("sluice.jobs")
	piece.Data = []byte(data)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		piece.Header.Set("Sluice-"+name, value)
	}
	reply, err := r.conn.RequestMsgWithContext(r.ctx, piece)
	if err != nil {
		r.t.Fatal(err)
	}
	return string(reply.Data)
}

func TestUploadsAsTheManualDescribesThem(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("first"), MemoryBytes: 8 << 20})
	r.worker(stages.Config{}, stage("first", relay))
	const ack = `{"type":"ack"}`
	type step struct{ data, headers, want string }
	for name, steps := range map[string][]step{
		"two pieces":      {{`{"prompt":`, "Size: 15,Offset: 0", ack}, {`"Hi"}`, "Size: 15,Offset: 10", `"text":"Hi"`}},
		"one piece":       {{"Hi", "Size: 2,Offset: 0", `"text":"Hi"`}},
		"a gap":           {{"a", "Size: 9,Offset: 0", ack}, {"c", "Offset: 2", "Sluice-Offset 2, and 1 is next"}},
		"too many bytes":  {{"a", "Size: 2,Offset: 0", ack}, {"bc", "Offset: 1", "more than the 2 bytes"}},
		"a second start":  {{"a", "Size: 2,Offset: 0", ack}, {"x", "Size: 2,Offset: 0", "id_conflict"}, {"b", "Offset: 1", `"ab"`}},
		"another's piece": {{"a", "Size: 2,Offset: 0", ack}, {"x", "Offset: 1,Upload: guessed-guessed-1", "no orchestrator has"}, {"b", "Offset: 1", `"ab"`}},
		"over the limit":  {{"a", "Size: 33554433,Offset: 0", "33554432"}},
		"over the memory": {{`{"id":"a1",`, "Size: 4000000,Offset: 0", `"id":"a1"`}},
		"no size":         {{"a", "Size: -1,Offset: 0", "Sluice-Size"}},
		"no offset":       {{"a", "Size: 1", "Sluice-Offset"}},
		"no bytes":        {{"", "Size: 1,Offset: 0", "at least one byte"}},
		"a short id":      {{"a", "Size: 1,Offset: 0,Upload: 1", "Sluice-Upload"}},
		"a bad flag":      {{"a", "Size: 1,Offset: 0,Queue: yes", "Sluice-Queue"}},
		"no queue":        {{"a", "Size: 1,Offset: 0,Queue: true", "no durable queue"}},
		"a bad job":       {{`{"promt":1}`, "Size: 11,Offset: 0", "unknown field"}},
	} {
		id := "Upload: " + wire.NewID()
		for _, step := range steps {
			if got := r.sendPiece(step.data, append([]string{id}, strings.Split(step.headers, ",")...)...); !strings.Contains(got, step.want) {
				t.Errorf("%s: got %s, want %s", name, got, step.want)
			}
		}
	}
	r.awaitNoMemory(o)
}

func TestAnUploadThatStopsIsForgotten(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("first")})
	o.SetUploadSilence(50 * time.Millisecond)
	id, size := "Upload: "+wire.NewID(), fmt.Sprint("Size: ", wire.MaxJobBytes)
	r.sendPiece("a", id, size, "Offset: 0")
	if used, _ := o.Allowance().Bytes(); used > 48<<10 {
		t.Errorf("one byte holds %d", used)
	}
	r.awaitNoMemory(o)
	if got := r.sendPiece("b", id, size, "Offset: 1"); !strings.Contains(got, `"retryable":true`) {
		t.Errorf("a late piece got %s", got)
	}
}
