package orchestrator

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// readReports returns a report for each stage of the route. That of a stage that gave none is empty.
func (o *Orchestrator) readReports(a *attempt, encoded []json.RawMessage) []protocol.Report {
	reports := make([]protocol.Report, len(a.route))
	for _, one := range encoded {
		var report protocol.Report
		if err := wire.DecodeJSON(one, &report); err != nil || report.ID < 0 || report.ID >= len(reports) {
			o.config.Log.Warn("dropped a stage's report", "job", a.job.ID, "stage_id", report.ID, "error", err)
			continue
		}
		reports[report.ID] = report
	}
	for position, r := range a.route {
		report := &reports[position]
		report.ID, report.Name, report.Replica = position-a.job.needs.firstPosition(), r.Stage, r.worker.Replica
		if report.ID < 0 {
			report.ID = len(o.config.Stages)
		} else {
			report.OutputType = a.outputType(position)
		}
		if beganNS := cmp.Or(report.BeganNS, report.StartedNS); beganNS > 0 {
			report.StartMS = metrics.Milliseconds(max(0, r.worker.clock.Ours(beganNS)-a.job.timeline.admittedNS))
			report.GenMS = cmp.Or(report.GenMS, metrics.Milliseconds(max(0, report.EndedNS-beganNS)))
		}
	}
	return reports
}

// newRecord starts a job's record with what the orchestrator has measured itself.
func (j *job) newRecord() metrics.Request {
	t := &j.timeline
	e2e := metrics.E2E{TTFTMS: metrics.Milliseconds(max(0, t.firstOutputNS-t.admittedNS)), Retries: t.retries}
	stats := metrics.Stats{E2E: e2e, Stages: []metrics.Stage{}, Edges: []metrics.Edge{}}
	return metrics.Request{
		ID: j.ID, Admitted: j.admitted, Source: j.request.source, Holdup: j.request.holdup, ErrorStage: j.errorStage, Stats: stats,
	}
}

func (o *Orchestrator) sinceAdmission(j *job) time.Duration {
	return time.Duration(o.clock.Now() - j.timeline.admittedNS)
}

// openJobs counts the jobs that are bound to workers, and those that wait.
func (o *Orchestrator) openJobs() (running, waiting int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.attempts), len(o.jobs) - len(o.attempts)
}

// snapshot returns a running job's figures so far.
func (o *Orchestrator) snapshot(a *attempt, encoded []json.RawMessage) *metrics.Stats {
	record := a.job.newRecord()
	for _, report := range o.readReports(a, encoded) {
		report.GapsMS = nil // they would make each delta longer than the one before
		record.AddStage(report.Stage, nil, nil)
	}
	record.Finish(o.sinceAdmission(a.job), nil)
	return &record.Stats
}

// observeFailure counts a job that fails now. Its attempt, if it has one, is still bound.
func (o *Orchestrator) observeFailure(j *job, cause *client.Error) {
	record := j.newRecord()
	record.ErrorCode, record.ErrorMessage, record.Model = cause.Code, cause.Message, o.router.nameFor(j.needs.choice)
	if j.attempt != nil {
		record.Model = modelOf(j.attempt.route)
	}
	ledger := j.timeline.fail(j.attempt != nil, o.clock.Now())
	record.Finish(o.sinceAdmission(j), ledger)
	o.observe(record)
}

// assemble completes the result of an attempt whose last frame has arrived. Its log-probabilities stay in the output.
func (o *Orchestrator) assemble(result client.Result, a *attempt, encoded []json.RawMessage, arrivedNS int64) client.Result {
	j := a.job
	result.Type, result.ID, result.Model = wire.TypeResult, j.ID, modelOf(a.route)
	if j.needs.inputs == 0 {
		result.Seed, result.Date = new(j.seed), j.date
	}
	if outputType := a.outputType(len(a.route) - 1); outputType != defaultOutputType {
		result.OutputType = outputType
	}
	result.Fingerprint, result.LeaseWorker = fullestFingerprint(a.route, j.needs.choice.Ability).String(), a.leaseWorker()
	reports := o.readReports(a, encoded)
	record := j.newRecord()
	outcome := protocol.Outcome{FinishReason: client.FinishStop, Lossy: j.lossy}
	path := make([]pathStage, len(reports))
	for position := range reports {
		report, r := &reports[position], a.route[position]
		path[position] = pathStage{Report: report, clock: r.worker.clock}
		outcome.Add(report.Outcome)
		record.AddStage(report.Stage, report.Experts, report.Parts)
		if position > 0 && reports[position-1].Sent != nil && report.Received != nil {
			record.AddEdge(edgeBetween(path[position-1], path[position]))
		}
	}
	result.Usage, result.FinishReason, result.Lossy = outcome.Usage, outcome.FinishReason, outcome.Lossy
	result.StopString, result.Warnings = outcome.StopString, outcome.Warnings
	reconcileCalls(&result)
	j.warnOfMissingPrompt(&result)
	record.Model, record.FinishReason = result.Model, result.FinishReason
	if usage := result.Usage; usage != nil && !j.needs.onlyTokenizes {
		record.PromptTokens, record.CompletionTokens = usage.PromptTokens, usage.CompletionTokens
		record.Stats.E2E.CachedTokens = usage.CachedTokens
	}
	if j.needs.encodes && len(path) > 1 {
		path[1].pullFrom(path[0])
	}
	startMS := metrics.Milliseconds(j.timeline.markNS - j.timeline.admittedNS)
	record.Stats.Attempts = []metrics.Attempt{{StartMS: startMS, EndMS: metrics.Milliseconds(arrivedNS - j.timeline.admittedNS)}}
	ledger := j.timeline.close(path, arrivedNS)
	record.Finish(o.sinceAdmission(j), ledger)
	o.observe(record)
	result.Stats = &record.Stats
	return result
}

// reconcileCalls makes the finish reason agree with the calls that came out of the last stage. An earlier one may have given it.
func reconcileCalls(result *client.Result) {
	switch {
	case result.PartialToolCall != nil:
		result.FinishReason = client.FinishLength
	case result.FinishReason == client.FinishToolCalls && len(result.ToolCalls) == 0:
		result.FinishReason = client.FinishStop
		result.Warnings = append(result.Warnings, "the model called a tool, and a stage of the pipeline did not pass the call on")
	}
}

// warnOfMissingPrompt says so if the job asked for its prompt's tokens, and they did not all come out of the last stage.
func (j *job) warnOfMissingPrompt(result *client.Result) {
	lacks := func(count int) bool { return result.Usage == nil || count != result.Usage.PromptTokens }
	if j.needs.onlyTokenizes && lacks(len(result.Tokens)) {
		result.Warnings = append(result.Warnings, "tokenize: no stage of the pipeline gave the prompt's tokens")
	}
	if j.listsPrompt && lacks(len(result.PromptLogprobs)) {
		result.Warnings = append(result.Warnings, "prompt_logprobs: no stage gave them, or a later one did not pass them on")
	}
}

func edgeBetween(from, to pathStage) metrics.Edge {
	// The error in the clocks' offset can exceed a short transfer's time, and would make it negative.
	inFlightNS := max(0, to.clock.Ours(to.Received.LastNS)-from.clock.Ours(from.Sent.LastNS))
	return metrics.Edge{
		FromStage: from.ID, ToStage: to.ID, FromReplica: from.Replica, ToReplica: to.Replica,
		Transport: to.Received.Transport, SizeBytes: to.Received.SizeBytes,
		TxMS: metrics.Milliseconds(from.Sent.BusyNS), InFlightMS: metrics.Milliseconds(inFlightNS),
		RxMS: metrics.Milliseconds(to.Received.BusyNS),
	}
}
