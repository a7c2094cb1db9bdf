package orchestrator

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

const (
	// maxAttemptRecords bounds the given-up attempts that a record lists. The last of them also stands for all later ones.
	maxAttemptRecords = 16
	// maxMergedDetails bounds the edges, and the parts, of that one.
	maxMergedDetails = 256
)

// placeInFile matches the ids that `sluice submit` gives to jobs that have none.
var placeInFile = regexp.MustCompile(`^(row|job) \d+$`)

// readReports returns a report for each stage of the route. That of a stage that gave none is empty. Of two, the later counts.
func (o *Orchestrator) readReports(a *attempt, encoded []json.RawMessage) []pathStage {
	path := make([]pathStage, len(a.route))
	for _, one := range encoded {
		report := &protocol.Report{Wakes: make([]protocol.Wake, 0, 2)} // the codec would make room for ten
		if err := wire.DecodeJSON(one, report); err != nil || report.ID < 0 || report.ID >= len(path) {
			o.config.Log.Warn("dropped a stage's report", "job", a.job.ID, "stage_id", report.ID, "error", err)
			continue
		}
		path[report.ID].Report = report
	}
	for position, r := range a.route {
		report := path[position].Report
		if report == nil {
			report = new(protocol.Report)
		}
		report.ID, report.Name, report.Replica = position-a.job.needs.firstPosition(), r.Stage, r.worker.Replica
		if report.ID < 0 {
			report.ID = len(o.config.Stages)
		} else {
			report.OutputType = a.outputType(position)
		}
		// An unfinished stage that has not begun is still waiting for its slot.
		if beganNS := cmp.Or(report.BeganNS, report.StartedNS); beganNS > 0 && (!report.Unfinished || report.BeganNS > 0) {
			report.StartMS = a.job.timeline.sinceAdmissionMS(r.worker.clock.Ours(beganNS))
			report.GenMS = cmp.Or(report.GenMS, metrics.Milliseconds(max(0, report.EndedNS-beganNS)))
		}
		path[position] = pathStage{Report: report, clock: r.worker.clock}
	}
	return path
}

// newRecord starts a job's record with what the orchestrator has measured itself.
func (j *job) newRecord() metrics.Request {
	t := &j.timeline
	e2e := metrics.E2E{TTFTMS: t.sinceAdmissionMS(t.firstOutputNS), Retries: t.retries}
	if queuedAt := j.request.queuedAt; !queuedAt.IsZero() {
		e2e.BacklogMS = metrics.Milliseconds(max(0, j.admitted.Sub(queuedAt))) // JetStream's clock may be ahead
	}
	stats := metrics.Stats{E2E: e2e, Stages: []metrics.Stage{}, Edges: []metrics.Edge{}}
	return metrics.Request{
		ID: j.ID, Admitted: j.admitted, Source: j.request.source, Holdup: j.request.holdups.longest(), ErrorStage: j.errorStage,
		Label: j.label(), Setback: j.setback, Stats: stats,
	}
}

// label has only names that the durable queue announces to every submitter.
func (j *job) label() (label metrics.Label) {
	r := j.request
	switch {
	case r.origin.Queued && !wire.IsPrivateBatch(r.batch) && r.id != j.ID:
		label.Batch = r.batch
		if wire.ValidID(r.id) || placeInFile.MatchString(r.id) { // any other may be a cell of a table, such as an address
			label.GivenID = r.id
		}
	case r.batch != "":
		label.BatchHash = wire.HashBytes([]byte(r.batch))
	}
	return label
}

// snapshot returns a running job's figures so far.
func (o *Orchestrator) snapshot(a *attempt, encoded []json.RawMessage) *metrics.Stats {
	record := a.job.newRecord()
	for _, stage := range o.readReports(a, encoded) {
		stage.GapsMS = nil // they would make each delta longer than the one before
		record.AddStage(stage.Stage, nil, nil)
	}
	record.Finish(time.Duration(o.clock.Now()-a.job.timeline.admittedNS), nil)
	return &record.Stats
}

// addWork adds the work of an attempt that is over to a record, and its useful time to the job's ledger.
func (j *job) addWork(record *metrics.Request, a *attempt, path []pathStage) metrics.Attempt {
	record.Stats.Stages = slices.Grow(record.Stats.Stages, len(path))
	for position, stage := range path {
		record.AddStage(stage.Stage, stage.Experts, stage.Parts)
		if position > 0 && path[position-1].Sent != nil && stage.Received != nil {
			record.AddEdge(j.edgeBetween(path[position-1], stage))
		}
	}
	for _, stage := range path {
		for _, fetch := range stage.Fetches[:min(len(stage.Fetches), namedHolders)] {
			record.AddEdge(j.edgeOfFetch(stage, fetch))
		}
	}
	if j.needs.encodes && len(path) > 1 {
		path[1].pullFrom(path[0])
	}
	j.timeline.divide(a.useful, path)
	return metrics.Attempt{StartMS: j.timeline.sinceAdmissionMS(a.startNS), EndMS: j.timeline.sinceAdmissionMS(a.endNS)}
}

// addLastAttempt adds the attempt with which a job has ended to its record.
func (o *Orchestrator) addLastAttempt(record *metrics.Request, a *attempt, path []pathStage) {
	j := a.job
	record.Model, record.Rival = j.model, o.rivalOf(a, path)
	a.noteEnded(path)
	j.attempts = append(j.attempts, j.addWork(record, a, path))
}

// addRetriedAttempt keeps the work of an attempt that was given up for another.
func (j *job) addRetriedAttempt(a *attempt, path []pathStage) {
	var work metrics.Request
	retried := j.addWork(&work, a, path)
	s := &work.Stats
	retried.RetryReason = string(a.retryReason)
	retried.Stages, retried.Edges, retried.Parts, retried.Experts = s.Stages, s.Edges, s.Parts, s.Experts
	switch {
	case len(path) == 0 && a.retryReason == workerBusy: // it never started
	case len(j.attempts) < maxAttemptRecords:
		j.attempts = append(j.attempts, retried)
	default:
		mergeAttempt(&j.attempts[maxAttemptRecords-1], retried)
	}
}

func mergeAttempt(sum *metrics.Attempt, later metrics.Attempt) {
	sum.EndMS, sum.RetryReason = later.EndMS, later.RetryReason
	for _, stage := range later.Stages {
		if i := slices.IndexFunc(sum.Stages, func(s metrics.Stage) bool { return s.ID == stage.ID }); i >= 0 {
			sum.Stages[i].Add(stage)
		} else {
			sum.Stages = append(sum.Stages, stage)
		}
	}
	for _, edge := range later.Edges {
		isSame := func(e metrics.Edge) bool {
			return e.FromStage == edge.FromStage && e.ToStage == edge.ToStage && e.FromLayers == edge.FromLayers
		}
		if i := slices.IndexFunc(sum.Edges, isSame); i >= 0 {
			sum.Edges[i].Add(edge)
		} else if len(sum.Edges) < maxMergedDetails {
			sum.Edges = append(sum.Edges, edge)
		}
	}
	for _, part := range later.Parts {
		sum.Parts = part.AddTo(sum.Parts)
	}
	sum.Parts = sum.Parts[:min(len(sum.Parts), maxMergedDetails)]
	if later.Experts != nil {
		sum.Experts = cmp.Or(sum.Experts, &metrics.Experts{})
		sum.Experts.Add(*later.Experts)
	}
}

func (j *job) edgeBetween(from, to pathStage) metrics.Edge {
	sentNS, receivedNS := from.clock.Ours(from.Sent.LastNS), to.clock.Ours(to.Received.LastNS)
	// The error in the clocks' offset can exceed a short transfer's time, and would make it negative.
	receivedNS = max(sentNS, receivedNS)
	return metrics.Edge{
		FromStage: from.ID, ToStage: to.ID, FromReplica: from.Replica, ToReplica: to.Replica,
		Transport: to.Received.Transport, SizeBytes: to.Received.SizeBytes,
		TxMS: metrics.Milliseconds(from.Sent.BusyNS), InFlightMS: metrics.Milliseconds(receivedNS - sentNS),
		RxMS:    metrics.Milliseconds(to.Received.BusyNS),
		StartMS: j.timeline.sinceAdmissionMS(from.clock.Ours(cmp.Or(from.Sent.FirstNS, from.Sent.LastNS))),
		EndMS:   j.timeline.sinceAdmissionMS(receivedNS),
	}
}

// edgeOfFetch leads from a stage to itself. Its time in flight is all that neither end worked, so the three times add up to the fetch's.
func (j *job) edgeOfFetch(to pathStage, f protocol.PrefixFetch) metrics.Edge {
	return metrics.Edge{
		FromStage: to.ID, ToStage: to.ID, FromReplica: wire.Clip(f.Replica, protocol.MaxReplicaBytes), ToReplica: to.Replica,
		Transport: f.Transport, SizeBytes: f.SizeBytes, FetchedTokens: f.Tokens,
		TxMS: metrics.Milliseconds(f.HolderBusyNS), RxMS: metrics.Milliseconds(f.BusyNS),
		InFlightMS: metrics.Milliseconds(max(0, f.LastNS-f.FirstNS-f.HolderBusyNS-f.BusyNS)),
		StartMS:    j.timeline.sinceAdmissionMS(to.clock.Ours(f.FirstNS)), EndMS: j.timeline.sinceAdmissionMS(to.clock.Ours(f.LastNS)),
	}
}

// finishRecord completes the record of a job that ended at endNS, and has it observed.
func (o *Orchestrator) finishRecord(j *job, record *metrics.Request, endNS int64) *metrics.Stats {
	record.Stats.Attempts, record.PauseMS = j.attempts, j.timeline.gaps.pauseMS()
	record.Finish(time.Duration(endNS-j.timeline.admittedNS), j.timeline.ledger())
	o.observe(j, *record)
	return &record.Stats
}
