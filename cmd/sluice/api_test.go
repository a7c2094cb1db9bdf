package main

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestPublicNamesAreChosen lists the pipeline's exported types, functions and methods. Each is a promise, so
// what only this project needs stays in an internal package.
func TestPublicNamesAreChosen(t *testing.T) {
	t.Parallel()
	declaration := regexp.MustCompile(`(?m)^(?:type |func (?:\(\w+ \*?(\w+)\) )?)(\w+)`)
	for name, want := range map[string]string{
		"client": `All Batch Batch.Add Batch.Close Batch.Decode Batch.IDs Batch.Keep Batch.Modify Batch.Prefill
			Batch.Score Batch.Stream Client Client.Cancel Client.NewBatch Client.Queue Client.QueueAll Client.Resolve
			Client.Stats Client.Stream Client.Submit Delta Error JSONSchema Job KV KV.Key KV.Select KV.Value
			Logprob Message New Only Prompt Ref Report Report.String ResponseFormat Result Sampling Selection
			StageRef Stream Submission Submission.Sent Submission.Wait ToolCall ToolChoice Usage`,
		"metrics": `Backlog CurvePoint Decoding E2E Edge Edge.Add Edge.TimeMS Engine ExpertCache Experts Experts.Add
			Experts.HitRate Figure Figure.UnmarshalJSON Figures Flow GPUExperts Latency Ledger Ledger.Bottleneck
			Ledger.TotalMS Milliseconds Part Part.AddTo Prediction RecentRequest Request Request.AddEdge Request.AddStage
			Request.Finish Rule Stage Stage.Add StageSummary Stats Summary Summary.MarshalJSON VRAMCache Worker`,
		"orchestrator": `Config DefaultConfig Delta Health Job Orchestrator Orchestrator.Allowance Orchestrator.Cancel
			Orchestrator.Close Orchestrator.Drain Orchestrator.Health Orchestrator.Metrics Orchestrator.Model Orchestrator.Run
			Orchestrator.RunRequest Orchestrator.Submit Orchestrator.Summary QueueConfig ReadPipeline Result Stage Start`,
		"orchestrator/httpapi": `Config Health Listen Pipeline Server Server.Addr Server.Close Server.Serve`,
		"stages": `Chunk Config Error Func Func.Process Handoff Handoff.Answer Handoff.Read Handoff.Value Job Logprob
			Message Origin Report Spec Stage Start Task Task.Account Task.Handoff Task.Job Task.Last Task.NextIsLocal Task.Origin
			Task.Pass Task.Recv Task.Report Task.Resume Task.Send Task.SendsHidden Task.Stream Task.Watch Usage
			Worker Worker.Close Worker.Drain`,
		"stages/builtin":     `LogAssumptions New Set`,
		"stages/decode":      `New`,
		"stages/postprocess": `New`,
		"stages/prefill":     `New`,
		"transfer": `Config Endpoint Endpoint.Accept Endpoint.AwaitTaken Endpoint.Close Endpoint.Lend Endpoint.Open
			Endpoint.Sweep Endpoint.Take Loan New Offer Reader Reader.Activity Reader.Answer Reader.Close
			Reader.Read Reader.Timing Timing Writer Writer.Activity Writer.Ask Writer.Close Writer.Finish
			Writer.Flush Writer.Queued Writer.Write`,
	} {
		text, err := exec.Command("go", "doc", "-all", "../../"+name).Output()
		check(t, err)
		var got []string
		for _, match := range declaration.FindAllStringSubmatch(string(text), -1) {
			got = append(got, strings.TrimPrefix(match[1]+"."+match[2], "."))
		}
		if slices.Sort(got); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s exports %v, want %v", name, got, strings.Fields(want))
		}
	}
}
