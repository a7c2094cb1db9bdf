//go:build integration

package examples

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// startPipeline runs an orchestrator for a pipeline file, less its first skip stages.
func startPipeline(t *testing.T, path string, skip int) (*broker.Server, *client.Client) {
	list, err := orchestrator.ReadPipeline(path)
	if err != nil {
		t.Fatal(err)
	}
	server := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"})
	conn := brokertest.Connect(t, server)
	o, err := orchestrator.Start(conn, orchestrator.Config{Stages: list[skip:], NoWorkerTimeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(o.Close)
	return server, client.New(conn, "")
}

func startProcess(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v (.ci/needs-examples.sh installs what the examples need)", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // it was killed, or waited for
	return cmd
}

func TestShout(t *testing.T) {
	program := filepath.Join(t.TempDir(), "shout")
	if printed, err := exec.Command("go", "build", "-o", program, "./shout").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
	server, c := startPipeline(t, "shout/pipeline.yaml", 0)
	worker := startProcess(t, program, "-nats", server.URL())
	result, err := c.Submit(t.Context(), client.Job{Prompt: client.Prompt{Text: "héllo"}})
	if err != nil || result.Text != "HÉLLO" || result.Stats.Stages[0].Figures["characters"].Value != 5 {
		t.Fatalf("%+v, %v", result, err)
	}
	if err := errors.Join(worker.Process.Signal(syscall.SIGTERM), worker.Wait()); err != nil {
		t.Errorf("after SIGTERM: %v", err)
	}
}

// A stand-in for postprocess withholds the end of the answer until the first sentence has been heard.
// The speaking process is then killed, and another takes over.
func TestSpeak(t *testing.T) {
	const first, rest = "The sky is blue. ", "Air scatters\nblue light"
	server, c := startPipeline(t, "speak/pipeline.yaml", 2)
	heard := make(chan struct{})
	source, err := stages.Start(brokertest.Connect(t, server), stages.Config{}, stages.Spec{
		Name: "postprocess",
		Stage: stages.Func(func(ctx context.Context, task *stages.Task) error {
			// The empty data uses up the window, so that the answer needs the Python stage's acks.
			err := errors.Join(task.Send(ctx, stages.Chunk{Data: make([]byte, 6<<20)}),
				task.Send(ctx, stages.Chunk{Text: first + rest[:3]}))
			select {
			case <-heard:
			case <-ctx.Done():
			}
			return errors.Join(err, task.Send(ctx, stages.Chunk{Text: rest[3:]}))
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	doomed := startProcess(t, "nats-python", "speak/speak.py", server.URL())

	var streamed []byte
	job := client.Job{Prompt: client.Prompt{Text: "Why?"}, TimeoutSeconds: new(120.0)}
	result, err := c.Stream(t.Context(), job, func(delta client.Delta) error {
		if len(streamed) == 0 && len(delta.Data) > 0 {
			_ = doomed.Process.Kill()
			startProcess(t, "nats-python", "speak/speak.py", server.URL())
			close(heard)
		}
		streamed = append(streamed, delta.Data...)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	var want []byte
	for i, sentence := range []string{first, "Air scatters\n", "blue light"} {
		espeak := exec.Command("espeak-ng", "--stdout")
		espeak.Stdin = bytes.NewBufferString(sentence + "\n")
		wav, err := espeak.Output()
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, wav[min(i, 1)*44:]...)
	}
	if result.Text != first+rest || result.OutputType != "audio" || !bytes.Equal(result.Data, want) || !bytes.Equal(streamed, want) {
		t.Errorf("got %q and %d bytes of %s, %d of them streamed; want %d", result.Text, len(result.Data), result.OutputType,
			len(streamed), len(want))
	}
	figures := result.Stats.Stages[1].Figures
	if figures["sample_rate"].Value != 22050 || int(figures["audio_frames"].Value) != (len(want)-44)/2 ||
		result.Stats.E2E.Retries == 0 || result.Stats.Ledger["speak"] == 0 {
		t.Errorf("stats %+v", result.Stats)
	}
}

func TestMeanOfHiddenStates(t *testing.T) {
	server, c := startPipeline(t, "speak/mean.yaml", 2)
	source, err := stages.Start(brokertest.Connect(t, server), stages.Config{}, stages.Spec{
		Name: "postprocess",
		Stage: stages.Func(func(ctx context.Context, task *stages.Task) error {
			return errors.Join(
				task.Send(ctx, stages.Chunk{Text: "a", Tokens: []int32{1, 2}, Hidden: [][]float32{{1, -2}, {2, 0.5}},
					Data: []byte("not a state")}),
				task.Send(ctx, stages.Chunk{Text: "b", Tokens: []int32{3}, Hidden: [][]float32{{6, 0}}}))
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	startProcess(t, "nats-python", "speak/mean.py", server.URL())
	result, err := c.Submit(t.Context(), client.Job{Prompt: client.Prompt{Text: "Why?"}})
	want, _ := binary.Append(nil, binary.LittleEndian, []float32{3, -0.5})
	if err != nil || result.Text != "ab" || !bytes.Equal(result.Data, want) {
		t.Errorf("%+v, %v", result, err)
	}
}

// mean.yaml asks for the fragments of calls, and pipeline.yaml does not.
func TestCallsAndReasoningPassThroughPythonStages(t *testing.T) {
	arguments := `{"text": "` + strings.Repeat("é", 300<<10) + `"}` // most of a message
	call := client.ToolCall{ID: "a", Type: "function", Function: client.FunctionCall{Name: "write", Arguments: arguments}}
	fragments := []client.ToolCallDelta{{ID: "a", Name: "write", Arguments: arguments}}
	logprobs, promptLogprobs := []client.Logprob{{Token: 7, Logprob: -1}}, []client.PromptLogprob{{Token: 6}}
	postprocess := func(ctx context.Context, task *stages.Task) error {
		task.Report(stages.Report{FinishReason: client.FinishToolCalls, Warnings: []string{"careful"}})
		return errors.Join(
			task.Send(ctx, stages.Chunk{PromptLogprobs: promptLogprobs}),
			task.Send(ctx, stages.Chunk{Reasoning: "Hm.", Text: "Wait. ", Tokens: []int32{7}, Logprobs: logprobs}),
			task.Send(ctx, stages.Chunk{ToolCallDeltas: fragments, ToolCalls: []client.ToolCall{call}}))
	}
	for _, c := range []struct {
		program, pipeline string
		fragments         []client.ToolCallDelta
	}{{"speak/speak.py", "speak/pipeline.yaml", nil}, {"speak/mean.py", "speak/mean.yaml", fragments}} {
		server, caller := startPipeline(t, c.pipeline, 2)
		source, err := stages.Start(brokertest.Connect(t, server), stages.Config{},
			stages.Spec{Name: "postprocess", Stage: stages.Func(postprocess)})
		if err != nil {
			t.Fatal(err)
		}
		defer source.Close()
		startProcess(t, "nats-python", c.program, server.URL())
		var streamed outputs.Builder
		result, err := caller.Stream(t.Context(), client.Job{Prompt: client.Prompt{Text: "Why?"}}, func(delta client.Delta) error {
			if delta.Text != "" && streamed.Output().Reasoning == "" {
				return errors.New("the text came before the reasoning")
			}
			streamed.Append(delta.Output())
			return nil
		})
		if err != nil || result.Reasoning != "Hm." || result.Text != "Wait. " || result.FinishReason != client.FinishToolCalls ||
			!reflect.DeepEqual(result.Logprobs, logprobs) || !reflect.DeepEqual(result.PromptLogprobs, promptLogprobs) ||
			!slices.Equal(result.Warnings, []string{"careful"}) {
			t.Fatalf("%s: %.200v, %v", c.program, result, err)
		}
		if !slices.Equal(result.ToolCalls, []client.ToolCall{call}) || !slices.Equal(streamed.Output().ToolCallDeltas, c.fragments) {
			t.Errorf("%s: got %d calls, and fragments of %d", c.program, len(result.ToolCalls), len(streamed.Output().ToolCallDeltas))
		}
	}
}

func TestAPythonStageFetchesALargeJob(t *testing.T) {
	server, c := startPipeline(t, "shout/pipeline.yaml", 0)
	program := `import asyncio, hashlib, sys
sys.path.insert(0, "speak")
from worker import serve
async def digest(inputs, figures):
    async for frame in inputs:
        yield hashlib.sha256(frame["text"].encode()).hexdigest(), b""
asyncio.run(serve(sys.argv[1], "shout", digest))`
	startProcess(t, "nats-python", "-c", program, server.URL())
	prompt := strings.Repeat("é\n日本 \"a\" ", 300<<10)
	result, err := c.Submit(t.Context(), client.Job{Prompt: client.Prompt{Text: prompt}})
	if want := sha256.Sum256([]byte(prompt)); err != nil || result.Text != hex.EncodeToString(want[:]) {
		t.Errorf("%+v, %v", result, err)
	}
}
