package orchestrator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/stages"
)

// toy is a model small enough to check by eye. Its KV is the prompt, repeated over three pieces of a
// transfer, and each token is a checksum of the KV, the seed and all tokens before it.
type toy struct {
	// beforeToken, if set, is called in decode with the number of tokens so far.
	beforeToken func(ctx context.Context, made int) error
	held        atomic.Int64 // KVs that have not been released
}

const toyKVBytes = 1200 << 10

func toyKV(job *stages.Job) []byte {
	return bytes.Repeat([]byte(job.Prompt.Text), toyKVBytes/len(job.Prompt.Text)+1)[:toyKVBytes]
}

func toyToken(kvSum uint32, job *stages.Job, before []int32) stages.Chunk {
	token := int32(crc32.ChecksumIEEE(fmt.Append(nil, kvSum, *job.Seed, before)) % 1000)
	return stages.Chunk{Tokens: []int32{token}, Logprobs: []stages.Logprob{{Token: token, Logprob: -float32(len(before))}}}
}

func toyJob(text string, tokens int) client.Job {
	return client.Job{Prompt: client.Prompt{Text: text}, MaxTokens: &tokens, Seed: new(int64(7))}
}

func (m *toy) specs() []stages.Spec {
	specs := []stages.Spec{stage("prefill", m.prefill), stage("decode", m.decode), stage("postprocess", m.postprocess)}
	for i := range specs {
		specs[i].Model, specs[i].Fingerprint = "toy", "f1"
	}
	return specs
}

func (m *toy) prefill(ctx context.Context, task *stages.Task) error {
	kv, made := toyKV(task.Job()), task.Resume()
	first := stages.Chunk{Tokens: made}
	if len(made) < *task.Job().MaxTokens {
		first = toyToken(crc32.ChecksumIEEE(kv), task.Job(), made)
		first.Tokens = slices.Concat(made, first.Tokens)
	}
	task.Report(stages.Report{TokensIn: len(task.Job().Prompt.Text), TokensOut: len(first.Tokens)})
	if err := task.Send(ctx, first); err != nil {
		return err
	}
	if task.NextIsLocal() {
		m.held.Add(1)
		return task.Pass(ctx, kv, toyKVBytes, func() { m.held.Add(-1) })
	}
	return task.Stream(ctx, func(w io.Writer) error { _, err := w.Write(kv); return err })
}

func (m *toy) decode(ctx context.Context, task *stages.Task) error {
	handoff, err := task.Handoff(ctx)
	if err != nil {
		return err
	}
	kv, local := handoff.Value().([]byte)
	if local {
		defer m.held.Add(-1)
	} else {
		kv, err = io.ReadAll(handoff)
	}
	if err != nil {
		return err
	}
	var made []int32
	send := func(chunk stages.Chunk) error {
		made = append(made, chunk.Tokens...)
		return task.Send(ctx, chunk)
	}
	err = eachChunk(ctx, task, send)
	for sum := crc32.ChecksumIEEE(kv); err == nil && len(made) < *task.Job().MaxTokens; {
		if m.beforeToken != nil {
			if err := m.beforeToken(ctx, len(made)); err != nil {
				return err
			}
		}
		task.Report(stages.Report{TokensOut: 1, FinishReason: "length"})
		err = send(toyToken(sum, task.Job(), made))
	}
	return err
}

var errStopString = errors.New("a stop string")

func (m *toy) postprocess(ctx context.Context, task *stages.Task) error {
	var usage stages.Usage
	err := eachChunk(ctx, task, func(chunk stages.Chunk) error {
		chunk.Text = toyText(chunk.Tokens)
		if slices.Contains(task.Job().Stop, chunk.Text) {
			return errStopString
		}
		usage.CompletionTokens += len(chunk.Tokens)
		return task.Send(ctx, chunk)
	})
	task.Report(stages.Report{Usage: &usage})
	if errors.Is(err, errStopString) {
		task.Report(stages.Report{FinishReason: "stop"})
		return nil
	}
	return err
}

func toyText(tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		fmt.Fprintf(&text, "é%d ", token)
	}
	return text.String()
}

// toyAnswer computes a job's output with no pipeline.
func toyAnswer(job client.Job) (answer stages.Chunk) {
	for sum := crc32.ChecksumIEEE(toyKV(&job)); len(answer.Tokens) < *job.MaxTokens; {
		next := toyToken(sum, &job, answer.Tokens)
		answer.Tokens, answer.Logprobs = append(answer.Tokens, next.Tokens...), append(answer.Logprobs, next.Logprobs...)
	}
	answer.Text = toyText(answer.Tokens)
	return answer
}

func (r *rig) answered(job client.Job, result client.Result) client.Result {
	r.t.Helper()
	r.succeeded(result)
	want := toyAnswer(job)
	if result.Text != want.Text || fmt.Sprint(result.Tokens, result.Logprobs) != fmt.Sprint(want.Tokens, want.Logprobs) {
		r.t.Errorf("got %q %v, want %q %v", result.Text, result.Logprobs, want.Text, want.Logprobs)
	}
	return result
}

// pausedAt makes a toy whose decode waits at a gate when it has made so many tokens.
func pausedAt(tokens int) (*toy, *gate) {
	g := newGate()
	return &toy{beforeToken: func(ctx context.Context, made int) error {
		if made == tokens {
			return g.pass(ctx)
		}
		return nil
	}}, g
}

func eachChunk(ctx context.Context, task *stages.Task, handle func(stages.Chunk) error) error {
	for {
		chunk, err := task.Recv(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = handle(chunk)
		}
		if err != nil {
			return err
		}
	}
}
