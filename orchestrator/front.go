package orchestrator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const (
	// group makes NATS give each request to one of the orchestrators.
	group = "orchestrators"
	// maxQueries bounds the queries that are answered at once. More wait in NATS's bounded buffer.
	maxQueries    = 64
	queryTimeout  = 30 * time.Second
	intakeTimeout = time.Second
)

// natsFront serves the public subjects: jobs, cancel, result, batches, stats and history.
type natsFront struct {
	*Orchestrator
	intake       *nats.Subscription            // of new jobs
	lastAdmitted atomic.Pointer[chan struct{}] // closed when the latest job from intake is admitted or refused
	querySlots   chan struct{}
	uploads      uploads
}

func newNATSFront(o *Orchestrator) *natsFront {
	f := &natsFront{Orchestrator: o, querySlots: make(chan struct{}, maxQueries)}
	f.uploads.byKey, f.uploads.silence = map[string]*upload{}, wire.UploadSilence
	f.lastAdmitted.Store(new(make(chan struct{})))
	close(*f.lastAdmitted.Load())
	return f
}

func (f *natsFront) subscribe() (err error) {
	_, limitBytes := f.allowance.Bytes()
	for subject, answer := range map[string]answerFunc{
		f.prefix.Cancel(): f.answerCancel, f.prefix.Result(): f.answerResult, f.prefix.Stats(): f.answerStats,
		f.prefix.Batches(): f.answerBatches, f.prefix.History(): f.answerHistory,
	} {
		queries, err := f.conn.QueueSubscribe(subject, group, f.query(strings.TrimPrefix(subject, f.prefix.String()+"."), answer))
		if f.own(queries, err) == nil {
			err = queries.SetPendingLimits(nats.DefaultSubPendingMsgsLimit, int(limitBytes/unreadDivisor))
		}
		if err != nil {
			return err
		}
	}
	toQueue := &noReplyJobs{o: f.Orchestrator, claim: f.allowance.Claim(), log: limitlog.New(f.config.Log)}
	f.intake, err = f.conn.QueueSubscribe(f.prefix.Jobs(), group, func(message *nats.Msg) {
		if isPiece(message) {
			f.handlePiece(message)
		} else if message.Reply != "" {
			f.handleJob(message)
		} else if err := toQueue.add(noReplyJob{message.Data, wire.TraceIn(message.Header)}); err != nil {
			toQueue.drop(f.readable(message), err)
		}
	})
	return f.own(f.intake, err)
}

// drain stops the intake. Jobs that NATS has already sent this way are admitted, since no other orchestrator gets them.
func (f *natsFront) drain(ctx context.Context) {
	closed := f.intake.StatusChanged(nats.SubscriptionClosed)
	if f.conn.IsConnected() && f.intake.Drain() == nil {
		_ = wait.For(ctx, closed) // Close ends what is left
	}
	<-*f.lastAdmitted.Load()
}

type answerFunc func(context.Context, *nats.Msg) ([]byte, error)

// query makes a handler that answers in a goroutine of its own. An error is sent as a failure.
func (f *natsFront) query(route string, answer answerFunc) nats.MsgHandler {
	return func(message *nats.Msg) {
		if !f.addGoroutine() {
			return
		}
		f.querySlots <- struct{}{}
		go func() {
			defer f.goroutines.Done()
			defer func() { <-f.querySlots }()
			ctx, cancel := context.WithTimeout(f.ctx, queryTimeout)
			defer cancel()
			data, err := answer(ctx, message)
			if isRefusal(err) {
				f.reportRefusal(intake.SourceOf(route, message.Header), protocol.Failure("", protocol.AsError(err, client.ErrOverloaded)))
			}
			if message.Reply != "" {
				_ = message.RespondMsg(protocol.Reply(data, err, client.ErrOverloaded)) // a caller that is gone needs no answer
			}
		}()
	}
}

// isRefusal tells a query that was turned away from one whose answer is that there is no such batch or job.
func isRefusal(err error) bool {
	answers := []error{nil, client.ErrUnknownBatch, client.ErrUnknownJob, client.ErrNotEnded}
	return !slices.ContainsFunc(answers, func(answer error) bool { return errors.Is(err, answer) })
}

// parseQuery also takes a bare id, which is easier to type.
func parseQuery(body []byte) (query wire.Query, err error) {
	body = bytes.TrimSpace(body)
	if wire.ValidID(string(body)) {
		return wire.Query{ID: wire.JobID(body)}, nil
	}
	if json.Unmarshal(body, &query) != nil || !query.Key().IsValid() && !wire.ValidID(query.Ref) {
		return query, errBadQuery
	}
	return query, nil
}

var errBadQuery = client.ErrInvalidJob.Withf(
	`expected {"id": "…"} or {"id": "…", "batch": "…"}, with an id of one line and up to %d bytes`, wire.MaxJobIDBytes)

func (f *natsFront) answerCancel(ctx context.Context, message *nats.Msg) ([]byte, error) {
	query, err := parseQuery(message.Data)
	if err != nil {
		return nil, err
	}
	status, err := f.cancel(ctx, query.Key())
	if status == wire.StatusNotFound { // it may have overtaken its job, which came by another subscription
		f.awaitIntake(ctx)
		status, err = f.cancel(ctx, query.Key())
	}
	if err != nil {
		return nil, err
	}
	return wire.Marshal(wire.Status{ID: string(query.ID), Status: status})
}

// awaitIntake returns when the jobs that have arrived are admitted or refused, or else after intakeTimeout.
func (f *natsFront) awaitIntake(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, intakeTimeout)
	defer cancel()
	taken := make(chan struct{})
	if f.conn.Barrier(func() { close(taken) }) == nil && wait.For(ctx, taken) == nil {
		_ = wait.For(ctx, *f.lastAdmitted.Load())
	}
}

func (f *natsFront) answerResult(ctx context.Context, message *nats.Msg) ([]byte, error) {
	query, err := parseQuery(message.Data)
	if err != nil {
		return nil, err
	}
	if wire.ValidID(query.Ref) {
		return f.store.get(ctx, query.Ref, query.Piece)
	}
	status := wire.Status{ID: string(query.ID), Status: wire.StatusNotFound}
	if query.Running {
		if f.runsAnywhere(ctx, query.Key().RunID()) {
			status.Status = wire.StatusPending
		}
	} else if f.queue != nil {
		return f.queue.Lookup(ctx, query.Key())
	}
	return wire.Marshal(status)
}

// answerStats answers with the summary. If its workers do not fit in a message, it has the replicas whose names sort first.
func (f *natsFront) answerStats(ctx context.Context, message *nats.Msg) ([]byte, error) {
	var query wire.StatsQuery
	_ = json.Unmarshal(message.Data, &query) // any other body asks for the start
	summary, err := f.Summary(ctx)
	if err != nil {
		return nil, err
	}
	summary.Workers = slices.DeleteFunc(summary.Workers, func(w metrics.Worker) bool { return w.Replica <= query.After })
	var replicas []string
	for _, w := range summary.Workers {
		replicas = append(replicas, w.Replica)
	}
	slices.Sort(replicas)
	for replicas = slices.Compact(replicas); ; {
		answer, err := wire.Marshal(summary)
		if err != nil || len(answer) <= payloadBytes-headerRoomBytes || len(replicas) <= 1 {
			return answer, err
		}
		replicas = replicas[:max(1, int(0.9*payloadBytes/float64(len(answer))*float64(len(replicas))))]
		last, before := replicas[len(replicas)-1], len(summary.Workers)
		summary.Workers = slices.DeleteFunc(summary.Workers, func(w metrics.Worker) bool { return w.Replica > last })
		summary.MoreWorkers += before - len(summary.Workers)
	}
}
