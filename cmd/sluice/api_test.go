package main

import (
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/stages"
)

// TestPublicNamesAreChosen lists the pipeline's exported types, functions and methods. Each is a promise, so
// what only this project needs stays in an internal package.
func TestPublicNamesAreChosen(t *testing.T) {
	t.Parallel()
	declaration := regexp.MustCompile(`(?m)^(?:type |func (?:\(\w+ \*?(\w+)\) )?)(\w+)`)
	for name, want := range map[string]string{
		"client": `Ability All Batch Batch.Add Batch.Close Batch.Decode Batch.Keep Batch.Modify Batch.Prefill
			Batch.Score Batch.Stream BatchStatus Client Client.BatchStatus Client.Batches Client.Cancel Client.CancelBatch
			Client.Explain Client.ForgetBatch Client.History
			Client.NewBatch Client.NewSender Client.Queue Client.QueueAll Client.Resolve
			Client.Stats Client.Stream Client.Submit Delta Delta.Output Embedding Error Error.Error Error.Is
			Error.Withf FunctionCall Image Inputs Inputs.UnmarshalJSON JSONSchema Job Job.HasFormat
			Job.Hash Job.Needs Job.Schema Job.ToolMode Job.Validate KV KV.Key KV.Select KV.Value Logprob Message Model New Only Origin
			Output Output.Clone Output.IsEmpty Prompt Prompt.IsZero Prompt.MarshalJSON Prompt.UnmarshalJSON PromptLogprob
			Ranking Ref
			Report Report.String ResponseFormat Result Result.Err Result.MarshalJSON Result.Output
			Sampling Selection Sender Sender.Send Sender.Wait StageRef StageRef.UnmarshalJSON Stream Strings Strings.UnmarshalJSON Submission
			Submission.Sent Submission.Wait Ticket Ticket.Reuses
			TokenIDs TokenIDs.UnmarshalJSON ToolCall ToolCallDelta ToolChoice ToolChoice.MarshalJSON
			ToolChoice.UnmarshalJSON Usage WithTraceContext`,
		"metrics": `Attempt Backlog CurvePoint Decoding E2E E2E.TokensPerSecond
			Edge Edge.Add Edge.IsFetch Edge.TimeMS Engine Engine.WithoutHeat Evidence ExpertCache Experts Experts.Add
			Experts.HitRate Explanation Explanation.Row Explanations Figure Figure.UnmarshalJSON Figures Flow GPUExperts GPUSetup Headroom
			History HistoryQuery HistoryQuery.Validate HistoryRow Holdup Interval Label Latency Ledger Ledger.Bottleneck
			Ledger.TotalMS LedgerEntries Milliseconds ModelFlags ModelSummary Overload Part Part.AddTo Prediction RecentRequest Refusal
			Request Request.AddEdge Request.AddStage Request.Arrived
			Request.Finish Rival Rule Setback Setup Share Source Stage Stage.Add StageSummary Stats Stats.AllAttempts Stats.Timeline
			Summary Summary.MarshalJSON TraceContext VRAMCache Worker`,
		"orchestrator": `Config DefaultConfig Health Orchestrator Orchestrator.Allowance Orchestrator.Batches Orchestrator.Cancel
			Orchestrator.Close Orchestrator.Drain Orchestrator.Explain Orchestrator.FindModel Orchestrator.Health
			Orchestrator.History Orchestrator.Metrics
			Orchestrator.Model Orchestrator.Models Orchestrator.Prefer Orchestrator.Run
			Orchestrator.RunRequest Orchestrator.Summary QueueConfig ReadPipeline Stage Start`,
		"orchestrator/httpapi":    `Config Health Listen Server Server.Addr Server.Close Server.Serve`,
		"orchestrator/requestlog": `Log Log.Answer Log.Job Log.Refusal Mode New`,
		"stages": `Chunk Config Error Func Func.Process Handoff Handoff.Answer Handoff.Count Handoff.Read Handoff.Value Job Limits Logprob
			Message Origin Report Spec Stage Start Task Task.Account Task.Charge Task.CountWait Task.FetchPrefix
			Task.Handoff Task.HoldPrefix Task.Job Task.Last
			Task.Meter Task.NextIsLocal Task.Origin Task.Pass Task.Recv Task.Report Task.Resume Task.Send Task.SendsHidden Task.SendsToolCallDeltas
			Task.Stream Task.Watch Usage
			Worker Worker.Close Worker.Drain Worker.SetLimits`,
		"stages/builtin":     `Describe LogAssumptions New Set`,
		"stages/decode":      `New`,
		"stages/encode":      `NewBERT NewDecoder NewPictures`,
		"stages/postprocess": `New`,
		"stages/prefill":     `New`,
		"transfer": `Config Endpoint Endpoint.Accept Endpoint.AwaitTaken Endpoint.Close Endpoint.Lend Endpoint.Open
			Endpoint.Sweep Endpoint.Take Loan New Offer Reader Reader.Activity Reader.Answer Reader.Close
			Reader.Read Reader.Timing Timing Writer Writer.Activity Writer.Ask Writer.Busy Writer.Close Writer.Finish
			Writer.Flush Writer.Queued Writer.Write`,
	} {
		text, err := exec.Command("go", "doc", "-all", "../../"+name).Output()
		check(t, err)
		var got []string
		for _, match := range declaration.FindAllStringSubmatch(string(text), -1) {
			got = append(got, strings.TrimPrefix(match[1]+"."+match[2], "."))
		}
		slices.Sort(got)
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s exports %v, want %v", name, got, strings.Fields(want))
		}
	}
}

// TestGoDocShowsTheFields fails if a type that users fill or read becomes an alias, which go doc does not open.
func TestGoDocShowsTheFields(t *testing.T) {
	t.Parallel()
	goDoc := func(pkg, name string) string {
		text, err := exec.Command("go", "doc", "../../"+pkg, name).Output()
		check(t, err)
		return string(text)
	}
	for pkg, values := range map[string][]any{
		"client": {
			client.Job{}, client.Message{}, client.Prompt{}, client.ToolChoice{}, client.ResponseFormat{}, client.JSONSchema{},
			client.Result{}, client.Delta{}, client.Output{}, client.ToolCall{}, client.FunctionCall{}, client.Logprob{},
			client.Usage{}, client.Ref{}, client.Error{}, client.Origin{},
		},
	} {
		for _, value := range values {
			kind := reflect.TypeOf(value)
			text := goDoc(pkg, kind.Name())
			for _, field := range reflect.VisibleFields(kind) {
				if !regexp.MustCompile(`(?m)^\t` + field.Name + ` `).MatchString(text) {
					t.Errorf("go doc %s.%s does not show %s:\n%s", pkg, kind.Name(), field.Name, text)
				}
			}
		}
	}
	// A type has one home, so the other packages name it there.
	for alias, value := range map[string]any{
		"stages Job": stages.Job{}, "stages Message": stages.Message{}, "stages Chunk": stages.Chunk{},
		"stages Logprob": stages.Logprob{}, "stages Usage": stages.Usage{}, "stages Error": stages.Error{},
		"stages Origin": stages.Origin{},
	} {
		pkg, name, _ := strings.Cut(alias, " ")
		if want := name + " = client." + reflect.TypeOf(value).Name(); !strings.Contains(goDoc(pkg, name), want) {
			t.Errorf("go doc %s should say %s", alias, want)
		}
	}
}
