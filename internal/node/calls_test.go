package node_test

import (
	"context"
	"errors"
	"io"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

const (
	editArguments = `{"path": "a.txt", "text": "The first line.\nA secret, in Zürich.\nThe last line.\n"}`
	editJob       = `{"id":"turn","prompt":"Edit it.","tools":[{"function":{"name":"edit"}}]%s}`
)

func editingModel(t *testing.T) string {
	return testmodel.Scripted(t, testmodel.Script{Reasoning: "I will write the file.", Tool: "edit", Arguments: editArguments})
}

// streamCalls returns a job's result, its fragments joined, and how many there were.
func streamCalls(t *testing.T, n *node.Node, job client.Job) (result client.Result, joined []client.ToolCallDelta, fragments int) {
	t.Helper()
	var streamed outputs.Builder
	result, err := client.New(n.Conn, "").Stream(t.Context(), job, func(delta client.Delta) error {
		streamed.Append(delta.Output())
		fragments += len(delta.ToolCallDeltas)
		return nil
	})
	check(t, err)
	if got := streamed.Output(); !reflect.DeepEqual(got.ToolCalls, result.ToolCalls) || got.Text != result.Text {
		t.Errorf("streamed %+v, and got %+v", got, result)
	}
	return result, streamed.Output().ToolCallDeltas, fragments
}

func TestACallIsStreamedAsItIsWritten(t *testing.T) {
	n := start(t, editingModel(t), oneThread())
	got, joined, fragments := streamCalls(t, n, parseJob(t, editJob, ""))
	if len(got.ToolCalls) != 1 || got.FinishReason != client.FinishToolCalls || got.PartialToolCall != nil || got.Warnings != nil {
		t.Fatalf("got %+v", got)
	}
	want := []client.ToolCallDelta{{ID: got.ToolCalls[0].ID, Name: "edit", Arguments: editArguments}}
	if !reflect.DeepEqual(joined, want) || got.ToolCalls[0].Function.Arguments != editArguments || fragments < len(editArguments)/8 {
		t.Errorf("%d fragments gave %+v, and the call is %+v", fragments, joined, got.ToolCalls[0])
	}
	// The tokens have 8 bytes each. Three begin after "<think>" and before "</think>", which starts at byte 31.
	if got.Usage.ReasoningTokens != 3 {
		t.Errorf("the usage is %+v", got.Usage)
	}
	if again := run(t, n, parseJob(t, editJob, "")); again.ToolCalls[0].ID == got.ToolCalls[0].ID {
		t.Errorf("two turns both have a call with the id %s", got.ToolCalls[0].ID)
	}
}

func TestACutOffCallEndsWithLength(t *testing.T) {
	n := start(t, editingModel(t), oneThread())
	for fields, want := range map[string]struct {
		arguments, stop string
		warnings        int
	}{
		`,"max_tokens":15`: {`{"path": "a.txt", "text": "The first `, "", 0},
		`,"stop":"secret"`: {`{"path": "a.txt", "text": "The first line.\nA `, "secret", 1},
	} {
		job := parseJob(t, editJob, fields)
		streamed, joined, _ := streamCalls(t, n, job)
		whole, err := client.New(n.Conn, "").Submit(t.Context(), job)
		check(t, err)
		for _, got := range []client.Result{streamed, whole} {
			if got.PartialToolCall == nil || got.PartialToolCall.Function != (client.FunctionCall{Name: "edit", Arguments: want.arguments}) ||
				got.FinishReason != client.FinishLength || got.Text != "" || got.ToolCalls != nil || got.StopString != want.stop ||
				len(got.Warnings) != want.warnings {
				t.Fatalf("%s: got %+v with %+v", fields, got, got.PartialToolCall)
			}
		}
		if !reflect.DeepEqual(joined, streamed.Output().ToolCallDeltas) {
			t.Errorf("%s: streamed %+v", fields, joined)
		}
	}
	got := run(t, n, parseJob(t, editJob, `,"stop":"</tool_call>"`))
	if got.FinishReason != client.FinishToolCalls || got.StopString != "</tool_call>" {
		t.Errorf("a stop string after the call gave %+v", got)
	}
}

// startWithStage runs the editing model, and after it a stage that changes each chunk.
func startWithStage(t *testing.T, takesFragments bool, change func(*stages.Chunk) error) *node.Node {
	n, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
	check(t, err)
	t.Cleanup(n.Close)
	builtIn := []string{"prefill", "decode", "postprocess"}
	var pipeline []orchestrator.Stage
	for _, name := range builtIn {
		pipeline = append(pipeline, orchestrator.Stage{Name: name, Stream: true})
	}
	pipeline = append(pipeline, orchestrator.Stage{Name: "change", Stream: true, ToolCallDeltas: takesFragments})
	check(t, n.Orchestrate(orchestrator.Config{Stages: pipeline}))
	loaded, err := node.Load(t.Context(), open(t, editingModel(t)), builtIn, engine.Config{Threads: 1})
	check(t, err)
	check(t, n.Work(loaded, stages.Config{}))
	stage := func(ctx context.Context, task *stages.Task) error {
		for {
			chunk, err := task.Recv(ctx)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err := errors.Join(err, change(&chunk)); err != nil {
				return err
			}
			if err := task.Send(ctx, chunk); err != nil {
				return err
			}
		}
	}
	worker, err := stages.Start(n.Conn, stages.Config{}, stages.Spec{Name: "change", Stage: stages.Func(stage)})
	check(t, err)
	t.Cleanup(worker.Close)
	return n
}

func redact(chunk *stages.Chunk) error {
	for i, call := range chunk.ToolCalls {
		chunk.ToolCalls[i].Function.Arguments = strings.ReplaceAll(call.Function.Arguments, "secret", "…")
	}
	return nil
}

func TestFragmentsDoNotBypassAStageThatChecksCalls(t *testing.T) {
	n := startWithStage(t, false, redact)
	got, _, fragments := streamCalls(t, n, parseJob(t, editJob, ""))
	if fragments != 0 || len(got.ToolCalls) != 1 || strings.Contains(got.ToolCalls[0].Function.Arguments, "secret") || got.Reasoning == "" {
		t.Errorf("%d fragments came with %+v", fragments, got)
	}
	got, _, fragments = streamCalls(t, n, parseJob(t, editJob, `,"max_tokens":18`))
	if fragments != 0 || got.PartialToolCall != nil || got.Text != "" || got.FinishReason != client.FinishLength || len(got.Warnings) != 1 {
		t.Errorf("%d fragments of a cut-off call came with %+v", fragments, got)
	}
	if _, _, fragments = streamCalls(t, n, parseJob(t, editJob, `,"final_stage":"postprocess"`)); fragments == 0 {
		t.Error("a job that ends before the stage gets no fragments")
	}
}

func TestAResultWithoutCallsDoesNotSayToolCalls(t *testing.T) {
	n := startWithStage(t, false, func(chunk *stages.Chunk) error { chunk.ToolCalls = nil; return nil })
	if got := run(t, n, parseJob(t, editJob, "")); got.FinishReason != client.FinishStop || len(got.Warnings) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestAStageMayNotChangeACallWhoseFragmentsItPassed(t *testing.T) {
	_, err := client.New(startWithStage(t, true, redact).Conn, "").Stream(t.Context(), parseJob(t, editJob, ""),
		func(client.Delta) error { return nil })
	if !errors.Is(err, client.ErrStageFailed) || !strings.Contains(err.Error(), "tool_call_deltas") {
		t.Errorf("got %v", err)
	}
}

func TestAFailoverInACallRepeatsNoFragment(t *testing.T) {
	var seen atomic.Int32
	n := startWithStage(t, true, func(chunk *stages.Chunk) error {
		if len(chunk.ToolCallDeltas) > 0 && seen.Add(1) == 5 {
			return protocol.ErrLost
		}
		return nil
	})
	got, joined, _ := streamCalls(t, n, parseJob(t, editJob, ""))
	if got.Stats.E2E.Retries != 1 || len(joined) != 1 || joined[0].Arguments != editArguments || joined[0].ID != got.ToolCalls[0].ID {
		t.Errorf("streamed %+v, and got %+v", joined, got)
	}
}
