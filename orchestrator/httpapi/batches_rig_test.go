package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/peer"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/internal/batches"
	"github.com/sluice/sluice/stages"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// queueRig is a NATS server with JetStream, and a worker that answers each job with its prompt.
type queueRig struct {
	*testing.T
	nats *broker.Server
	conn *nats.Conn
	gate chan struct{} // a job with the prompt "wait" ends once it is closed

	mu   sync.Mutex
	jobs []client.Job // that have run
}

func newQueueRig(t *testing.T) *queueRig {
	t.Parallel()
	r := &queueRig{T: t, nats: brokertest.Start(t, broker.Config{DataDir: t.TempDir()}), gate: make(chan struct{})}
	r.conn = brokertest.Connect(t, r.nats)
	t.Cleanup(must(stages.Start(r.conn, stages.Config{}, stages.Spec{Name: "echo", Stage: stages.Func(r.echo), Concurrency: 8})).Close)
	return r
}

func (r *queueRig) echo(ctx context.Context, task *stages.Task) error {
	job := task.Job()
	r.mu.Lock()
	r.jobs = append(r.jobs, *job)
	r.mu.Unlock()
	text := job.Prompt.Text
	for _, message := range job.Messages {
		text += message.Content
	}
	switch text {
	case "wait":
		select {
		case <-r.gate:
		case <-ctx.Done():
			return ctx.Err()
		}
	case "fail":
		return client.ErrContextExceeded.Withf("too long")
	case "break":
		return errors.Join(task.Send(ctx, stages.Chunk{Text: text}), client.ErrStageFailed)
	case "large":
		text = strings.Repeat("x", 1<<20)
	}
	return task.Send(ctx, stages.Chunk{Text: text})
}

func (r *queueRig) ran() []client.Job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.jobs
}

func (r *queueRig) eventually(what string, holds func() bool) {
	r.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(time.Minute); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			r.Fatalf("never: %s", what)
		}
	}
}

func (r *queueRig) stream(name string) (jetstream.Stream, error) {
	return must(jetstream.New(r.conn)).Stream(r.Context(), name)
}

// front is an orchestrator with its HTTP server. Its batches tick faster than usual.
type front struct {
	*orchestrator.Orchestrator
	rig     *queueRig
	conn    *nats.Conn
	service *batches.Service
	address string
}

func (f *front) Batches() *batches.Service { return f.service }

func (r *queueRig) front(config Config, changes ...func(*Server)) *front {
	f := &front{rig: r, conn: brokertest.Connect(r.T, r.nats)}
	f.Orchestrator = must(orchestrator.Start(f.conn, orchestrator.Config{
		Stages: []orchestrator.Stage{{Name: "echo", Stream: true}}, Queue: &orchestrator.QueueConfig{}, MemoryBytes: 32 << 20, RequestLog: config.RequestLog,
	}))
	r.Cleanup(f.Close)
	f.Orchestrator.Batches().Close()
	f.service = batches.Start(f.conn, batches.Config{Allowance: f.Allowance(), Tick: 50 * time.Millisecond})
	r.Cleanup(f.service.Close)

	config.Address = "127.0.0.1:0"
	s := must(listen(config, f, defaultLimits()))
	s.userOf = func(_, _ net.Addr) (peer.User, error) { return "1000", nil }
	for _, change := range changes {
		change(s)
	}
	f.address = serveUntilTheEnd(r.T, s)
	r.eventually("the queue is there", func() bool {
		_, err := r.stream("sluice-queue")
		return err == nil
	})
	return f
}

// caller is OpenAI's own client.
type caller struct {
	*openai.Client
	*queueRig
}

func (f *front) caller(key string, options ...option.RequestOption) caller {
	options = append(options, option.WithBaseURL("http://"+f.address+"/v1"), option.WithAPIKey(key), option.WithMaxRetries(0))
	return caller{new(openai.NewClient(options...)), f.rig}
}

func (c caller) tryUpload(text string, options ...option.RequestOption) (*openai.FileObject, error) {
	file := openai.File(strings.NewReader(text), "in.jsonl", "application/jsonl")
	return c.Files.New(c.Context(), openai.FileNewParams{File: file, Purpose: openai.FilePurposeBatch}, options...)
}

func (c caller) upload(text string) string { return must(c.tryUpload(text)).ID }

func batchOf(fileID string) openai.BatchNewParams {
	return openai.BatchNewParams{InputFileID: fileID, Endpoint: "/v1/chat/completions", CompletionWindow: "24h"}
}

func (c caller) start(text string) *openai.Batch {
	return must(c.Batches.New(c.Context(), batchOf(c.upload(text))))
}

func (c caller) until(id, what string, holds func(*openai.Batch) bool) (batch *openai.Batch) {
	c.Helper()
	defer func() {
		if c.Failed() && batch != nil {
			c.Log(batch.RawJSON())
		}
	}()
	c.eventually(what, func() bool {
		batch = must(c.Batches.Get(c.Context(), id))
		return holds(batch)
	})
	return batch
}

// ended waits for a batch's end, and checks its status and counts.
func (c caller) ended(id string, status openai.BatchStatus, completed, failed int64) *openai.Batch {
	c.Helper()
	b := c.until(id, "the batch ends", func(b *openai.Batch) bool { return b.CompletedAt+b.CancelledAt+b.FailedAt > 0 })
	if counts := b.RequestCounts; b.Status != status || counts.Completed != completed || counts.Failed != failed || counts.Total != completed+failed {
		c.Fatalf("want %s with %d completed and %d failed, got %s", status, completed, failed, b.RawJSON())
	}
	return b
}

func (c caller) download(id string) string {
	response := must(c.Files.Content(c.Context(), id))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

// outcomes sums up each line of an output file as "custom_id=answers", and of an error file as "custom_id@line:code".
func (c caller) outcomes(id string) string {
	var all []string
	for text := range strings.Lines(c.download(id)) {
		var line struct {
			CustomID any `json:"custom_id"`
			Response struct{ Body openai.ChatCompletion }
			Error    *openai.BatchError
		}
		must(0, json.Unmarshal([]byte(text), &line))
		outcome := fmt.Sprint(line.CustomID)
		for _, choice := range line.Response.Body.Choices {
			outcome += fmt.Sprintf("=%.8s", choice.Message.Content)
		}
		if line.Error != nil {
			outcome += fmt.Sprintf("@%d:%s", line.Error.Line, line.Error.Code)
		}
		all = append(all, outcome)
	}
	return strings.Join(all, " ")
}

func (c caller) expectOutcomes(id, want string) {
	c.Helper()
	if got := c.outcomes(id); got != want {
		c.Errorf("got  %s\nwant %s", got, want)
	}
}

func (r *queueRig) refused(err error, status int, mention string) {
	r.Helper()
	refusal, ok := errors.AsType[*openai.Error](err)
	if !ok || refusal.StatusCode != status || !strings.Contains(refusal.RawJSON(), mention) {
		r.Errorf("got %v, want %d with %q", err, status, mention)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func line(id, prompt, more string) string {
	return fmt.Sprintf(`{"custom_id":%q,"method":"POST","url":"/v1/chat/completions","body":{"messages":[{"role":"user","content":%q}]%s}}`+"\n",
		id, prompt, more)
}

// lines calls its requests 1, 2 and so on.
func lines(prompts ...string) (text string) {
	for i, prompt := range prompts {
		text += line(fmt.Sprint(i+1), prompt, "")
	}
	return text
}
