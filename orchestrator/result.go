package orchestrator

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/aggregate"
)

// readReports returns a report for each stage of the route. That of a stage that gave none is empty.
func (o *Orchestrator) readReports(a *attempt, encoded []json.RawMessage) []wire.Report {
	reports := make([]wire.Report, len(a.route))
	for _, one := range encoded {
		var report wire.Report
		if err := wire.DecodeJSON(one, &report); err != nil || report.ID < 0 || report.ID >= len(reports) {
			o.config.Log.Warn("dropped a stage's report", "job", a.job.ID, "stage_id", report.ID, "error", err)
			continue
		}
		reports[report.ID] = report
	}
	for position, r := range a.route {
		report := &reports[position]
		report.ID, report.Name, report.Replica, report.OutputType = position, r.Stage, r.worker.Replica, o.outputType(position)
		if beganNS := cmp.Or(report.BeganNS, report.StartedNS); beganNS > 0 {
			report.StartMS = metrics.Milliseconds(time.Duration(max(0, r.worker.clock.Ours(beganNS)-a.job.timeline.admittedNS)))
			report.GenMS = cmp.Or(report.GenMS, metrics.Milliseconds(time.Duration(max(0, report.EndedNS-beganNS))))
		}
	}
	return reports
}

// snapshot returns a running job's figures so far.
func (o *Orchestrator) snapshot(a *attempt, encoded []json.RawMessage) *metrics.Stats {
	var stages []metrics.Stage
	for _, report := range o.readReports(a, encoded) {
		stages = append(stages, report.Stage)
	}
	return new(a.job.record.Snapshot(stages...))
}

// assemble makes the result of an attempt whose last frame has arrived. Its log-probabilities stay in the output.
func (o *Orchestrator) assemble(a *attempt, encoded []json.RawMessage, arrivedNS int64) Result {
	j := a.job
	result := Result{
		Type: wire.TypeResult, ID: j.ID, Model: modelOf(a.route), Seed: new(j.seed), Date: j.date, Lossy: j.lossy, FinishReason: wire.FinishStop,
	}
	result.SetOutput(j.output.current.Output())
	if outputType := o.outputType(len(a.route) - 1); outputType != defaultOutputType {
		result.OutputType = outputType
	}
	result.Fingerprint, result.LeaseWorker = fingerprintOf(a.route), a.leaseWorker()
	reports := o.readReports(a, encoded)
	path := make([]pathStage, len(reports))
	for position := range reports {
		report, r := &reports[position], a.route[position]
		path[position] = pathStage{Report: report, clock: r.worker.clock}
		result.Usage = cmp.Or(report.Usage, result.Usage)
		result.FinishReason = cmp.Or(report.FinishReason, result.FinishReason)
		for _, reason := range report.Lossy {
			if !slices.Contains(result.Lossy, reason) {
				result.Lossy = append(result.Lossy, reason)
			}
		}
		j.record.AddStage(report.Stage)
		if report.Experts != nil {
			j.record.AddExperts(*report.Experts)
		}
		j.record.AddParts(position, report.Parts)
		if position > 0 && reports[position-1].Sent != nil && report.Received != nil {
			j.record.AddTransfer(edgeBetween(path[position-1], path[position]))
		}
	}
	outcome := aggregate.Outcome{FinishReason: result.FinishReason, Ledger: j.timeline.close(path, arrivedNS)}
	if usage := result.Usage; usage != nil {
		outcome.PromptTokens, outcome.CompletionTokens, outcome.CachedTokens = usage.PromptTokens, usage.CompletionTokens, usage.CachedTokens
	}
	outcome.Total = time.Duration(o.clock.Now() - j.timeline.admittedNS)
	result.Stats = new(j.record.Finish(outcome))
	return result
}

func edgeBetween(from, to pathStage) metrics.Edge {
	// What is left of the clocks' offset can exceed a short flight.
	inFlight := time.Duration(max(0, to.clock.Ours(to.Received.LastNS)-from.clock.Ours(from.Sent.LastNS)))
	return metrics.Edge{
		FromStage: from.ID, ToStage: to.ID, FromReplica: from.Replica, ToReplica: to.Replica,
		Transport: to.Received.Transport, SizeBytes: to.Received.SizeBytes,
		TxMS: metrics.Milliseconds(time.Duration(from.Sent.BusyNS)), InFlightMS: metrics.Milliseconds(inFlight),
		RxMS: metrics.Milliseconds(time.Duration(to.Received.BusyNS)),
	}
}
