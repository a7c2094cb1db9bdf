package orchestrator

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/history"
)

// maxExplained bounds the jobs that one id gives.
const maxExplained = 128

func (o *Orchestrator) newHistory() *history.History {
	config := history.Config{Prefix: o.prefix, Replicas: o.store.replicas, Log: o.config.Log}
	if o.config.Queue != nil {
		config.FreeBytes = o.config.Queue.FreeBytes
	}
	return history.New(o.conn, config)
}

// History lists jobs that have ended, on any of the pipeline's orchestrators.
func (o *Orchestrator) History(ctx context.Context, query metrics.HistoryQuery) (metrics.History, error) {
	if err := query.Validate(); err != nil {
		return metrics.History{}, client.ErrInvalidJob.Withf("%v", err)
	}
	jobs, warnings, err := o.history.Search(ctx, history.Query{HistoryQuery: query}, o.askForUnsaved)
	rows := make([]metrics.HistoryRow, len(jobs))
	for i, job := range jobs {
		rows[i] = job.Row()
	}
	summary, _ := o.Summary(ctx) // the search has warned if peers are out of reach
	return metrics.History{Requests: rows, Refused: summary.Refused, Warnings: warnings}, err
}

// Explain returns the records of the jobs that have ended and go by an id: their own, that of their HTTP answer, their
// X-Request-Id or their trace's. batch is empty for none. If there are no such jobs, the error is [client.ErrNotEnded] or
// [client.ErrUnknownJob].
func (o *Orchestrator) Explain(ctx context.Context, batch, id string) (metrics.Explanations, error) {
	key := wire.KeyOf(batch, id)
	if !key.IsValid() {
		return metrics.Explanations{}, client.ErrInvalidJob.Withf(
			"an id must be one line of up to %d bytes, and a batch's name one of up to %d", wire.MaxJobIDBytes, wire.MaxBatchBytes)
	}
	query := history.Query{ID: wire.JobID(id), HistoryQuery: metrics.HistoryQuery{Batch: batch, Limit: maxExplained + 1}}
	state := o.stateOf(ctx, query) // first, since a job that ends meanwhile is then in the history
	jobs, warnings, err := o.history.Search(ctx, query, o.askForUnsaved)
	switch {
	case err != nil:
		return metrics.Explanations{}, err
	case len(jobs) == 0 && state != "":
		return metrics.Explanations{}, client.ErrNotEnded.Withf("the job %s, and has no record until it ends", state)
	case len(jobs) == 0:
		return metrics.Explanations{}, o.errUnknownJob(ctx, batch, id, warnings)
	case state != "":
		warnings = append(warnings, "a job with this id "+state)
	}
	if len(jobs) > maxExplained {
		jobs, warnings = jobs[:maxExplained], append(warnings, fmt.Sprintf("only the last %d jobs with this id are given", maxExplained))
	}
	found := metrics.Explanations{Warnings: warnings}
	for _, job := range jobs {
		job.Timeline = job.Stats.Timeline()
		found.Jobs = append(found.Jobs, *job)
	}
	found.Warnings = append(found.Warnings, o.metrics.WorkerChanges(found.Jobs)...)
	return found, nil
}

// stateOf describes a job that goes by the query's id and has not ended. It is empty if none is known.
func (o *Orchestrator) stateOf(ctx context.Context, query history.Query) string {
	question, _ := json.Marshal(query)                // it has no times, which alone could fail
	answers, _ := o.askAll(ctx, askUnended, question) // the search reports that peers are out of reach
	if o.hasUnended(query) || slices.ContainsFunc(answers, func(answer []byte) bool { return string(answer) == "true" }) {
		return "is still running"
	}
	if o.queue == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	var status wire.Status
	reply, err := o.queue.Lookup(ctx, wire.KeyOf(query.Batch, string(query.ID)))
	if err == nil && json.Unmarshal(reply, &status) == nil && status.Status == wire.StatusPending {
		return "waits in the durable queue"
	}
	return ""
}

func (o *Orchestrator) hasUnended(query history.Query) bool {
	matches := query.Matcher()
	o.mu.Lock()
	defer o.mu.Unlock()
	jobs := slices.Collect(maps.Values(o.jobs))
	for _, a := range o.unsettled {
		jobs = append(jobs, a.job) // one that has failed has no record until its workers have reported
	}
	return slices.ContainsFunc(jobs, func(j *job) bool {
		source := j.request.source
		return matches(history.Names{RunID: j.ID, RequestID: source.RequestID, TraceID: history.TraceIDOf(source.Trace.Parent)})
	})
}

func (o *Orchestrator) askForUnsaved(ctx context.Context, query history.Query) ([][]byte, error) {
	question, err := json.Marshal(query)
	if err != nil {
		return nil, err
	}
	return o.askAll(ctx, askHistory, question)
}

// answerPeerOfHistory replies to askHistory and askUnended.
func (o *Orchestrator) answerPeerOfHistory(message *nats.Msg) (answer []byte) {
	var query history.Query
	if json.Unmarshal(message.Data, &query) != nil || query.Validate() != nil {
		return nil
	}
	if message.Subject == o.prefix.Internal(askUnended) {
		return fmt.Append(nil, o.hasUnended(query))
	}
	answer, _ = o.history.Unsaved(query) // the peer reports an empty answer as a damaged page
	return answer
}

func (f *natsFront) answerHistory(ctx context.Context, message *nats.Msg) ([]byte, error) {
	var query history.Query
	if body := bytes.TrimSpace(message.Data); wire.ValidID(string(body)) {
		query.ID = wire.JobID(body)
	} else if len(body) > 0 {
		var err error
		if query, err = history.ParseQuery(body, time.Now()); err != nil {
			return nil, client.ErrInvalidJob.Withf(`expected a query such as {"order": "slowest"} or {"id": "…"}: %v`, err)
		}
	}
	if query.ID == "" {
		list, err := f.History(ctx, query.HistoryQuery)
		if err != nil {
			return nil, err
		}
		return encodeFitting(&list, &list.Requests, &list.Warnings)
	}
	if query.HistoryQuery != (metrics.HistoryQuery{Batch: query.Batch}) {
		return nil, client.ErrInvalidJob.Withf("a query with an id takes no other field than batch")
	}
	found, err := f.Explain(ctx, query.Batch, string(query.ID))
	if err != nil {
		return nil, err
	}
	return encodeFitting(&found, &found.Jobs, &found.Warnings)
}

// encodeFitting leaves out the last of an answer's jobs until it fits in a message, and says so in its warnings.
func encodeFitting[Job any](answer any, jobs *[]Job, warnings *[]string) ([]byte, error) {
	for others := slices.Clip(*warnings); ; {
		data, err := wire.Marshal(answer)
		if err != nil || len(data) <= payloadBytes-headerRoomBytes {
			return data, err
		}
		*jobs = (*jobs)[:len(*jobs)*3/4]
		*warnings = append(others, fmt.Sprintf("only the first %d jobs fit in a message", len(*jobs)))
	}
}
