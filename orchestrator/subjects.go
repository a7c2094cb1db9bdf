package orchestrator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
)

const (
	// group makes NATS give each request to one of the orchestrators.
	group = "orchestrators"
	// maxQueries are answered at once. More wait in NATS's bounded buffer.
	maxQueries    = 64
	queryTimeout  = 30 * time.Second
	intakeTimeout = time.Second
)

func (o *Orchestrator) subscribe(messages chan *nats.Msg) (err error) {
	keep := func(subscription *nats.Subscription, failure error) *nats.Subscription {
		if failure != nil {
			err = failure
		} else {
			o.subscriptions = append(o.subscriptions, subscription)
		}
		return subscription
	}
	for _, subject := range []string{o.prefix.Inbox(o.inbox), o.prefix.Workers(), o.prefix.Parts(), o.prefix.Orchestrators()} {
		keep(o.conn.ChanSubscribe(subject, messages))
	}
	keep(o.conn.Subscribe(o.prefix.Internal(askCancel), o.answerPeerCancel))
	keep(o.conn.Subscribe(o.prefix.Internal(askRunning), o.answerPeerRunning))
	keep(o.conn.Subscribe(o.prefix.Internal(askStats), o.answerPeerStats))
	_, limitBytes := o.allowance.Bytes()
	for subject, handler := range map[string]nats.MsgHandler{
		o.prefix.Cancel(): o.query(o.answerCancel), o.prefix.Result(): o.query(o.answerResult), o.prefix.Stats(): o.query(o.answerStats),
	} {
		if queries := keep(o.conn.QueueSubscribe(subject, group, handler)); queries != nil {
			err = errors.Join(err, queries.SetPendingLimits(nats.DefaultSubPendingMsgsLimit, int(limitBytes/unreadShare)))
		}
	}
	toQueue := &unanswered{o: o, claim: o.allowance.Claim(), log: limitlog.New(o.config.Log)}
	o.intake = keep(o.conn.QueueSubscribe(o.prefix.Jobs(), group, func(message *nats.Msg) {
		if message.Reply == "" {
			toQueue.take(message)
		} else {
			o.takeJob(message)
		}
	}))
	return err
}

// hold makes Close wait for a goroutine that calls goroutines.Done. It fails once Close has begun.
func (o *Orchestrator) hold() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil {
		return false
	}
	o.goroutines.Add(1)
	return true
}

// query makes a handler that answers in a goroutine of its own. An error is sent as a failure.
func (o *Orchestrator) query(answer func(ctx context.Context, body []byte) ([]byte, error)) nats.MsgHandler {
	return func(message *nats.Msg) {
		if !o.hold() {
			return
		}
		o.querySlots <- struct{}{}
		go func() {
			defer o.goroutines.Done()
			defer func() { <-o.querySlots }()
			ctx, cancel := context.WithTimeout(o.ctx, queryTimeout)
			defer cancel()
			data, err := answer(ctx, message.Data)
			if message.Reply != "" {
				_ = message.RespondMsg(replyOf(data, err)) // a caller that is gone needs no answer
			} else if err != nil {
				o.config.Log.Warn("a message with no reply subject failed", "subject", message.Subject, "error", err)
			}
		}()
	}
}

func replyOf(data []byte, err error) *nats.Msg {
	if err == nil {
		return &nats.Msg{Data: data}
	}
	cause := client.AsError(err, client.ErrOverloaded)
	data, _ = wire.Marshal(map[string]*client.Error{"error": cause}) // strings cannot fail
	return &nats.Msg{Data: data, Header: nats.Header{wire.ErrorHeader: {cause.Code}}}
}

// parseQuery also takes a bare id, which is easier to type.
func parseQuery(body []byte) (query wire.Query, err error) {
	if body = bytes.TrimSpace(body); wire.ValidID(string(body)) {
		return wire.Query{ID: string(body)}, nil
	}
	if json.Unmarshal(body, &query) != nil || !wire.ValidID(query.ID) && !wire.ValidID(query.Ref) {
		return query, errBadQuery
	}
	return query, nil
}

var errBadQuery = client.ErrInvalidJob.Withf(`expected {"id": "…"}, with an id of 1 to %d of A-Z, a-z, 0-9, _ and -`, wire.MaxIDBytes)

func (o *Orchestrator) answerCancel(ctx context.Context, body []byte) ([]byte, error) {
	query, err := parseQuery(body)
	if err != nil {
		return nil, err
	}
	status, err := o.Cancel(ctx, query.ID)
	if status == wire.StatusNotFound { // it may have overtaken its job, which came by another subscription
		o.awaitIntake(ctx)
		status, err = o.Cancel(ctx, query.ID)
	}
	if err != nil {
		return nil, err
	}
	return wire.Marshal(wire.Status{ID: query.ID, Status: status})
}

// awaitIntake returns when the jobs that have arrived are admitted or refused, or else after intakeTimeout.
func (o *Orchestrator) awaitIntake(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, intakeTimeout)
	defer cancel()
	taken := make(chan struct{})
	if o.conn.Barrier(func() { close(taken) }) != nil {
		return
	}
	select {
	case <-taken:
	case <-ctx.Done():
	}
	select {
	case <-*o.lastAdmitted.Load():
	case <-ctx.Done():
	}
}

func (o *Orchestrator) answerResult(ctx context.Context, body []byte) ([]byte, error) {
	query, err := parseQuery(body)
	if err != nil {
		return nil, err
	}
	if wire.ValidID(query.Ref) {
		return o.store.get(ctx, query.Ref, query.Piece)
	}
	status := wire.Status{ID: query.ID, Status: wire.StatusNotFound}
	if query.Running {
		if o.runsAnywhere(ctx, query.ID) {
			status.Status = wire.StatusPending
		}
	} else if o.queue != nil {
		return o.queue.Lookup(ctx, query.ID)
	}
	return wire.Marshal(status)
}

func (o *Orchestrator) answerStats(ctx context.Context, _ []byte) ([]byte, error) {
	summary, err := o.Summary(ctx)
	if err != nil {
		return nil, err
	}
	return wire.Marshal(summary)
}
