package orchestrator

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// The internal subjects on which every orchestrator answers.
const (
	askCancel  = "ask.cancel"
	askRunning = "ask.running"
	askStats   = "ask.stats"
	askHistory = "ask.history"
	askUnended = "ask.unended"
	// peerTimeout bounds the wait for an orchestrator that has died and is not yet missed.
	peerTimeout = time.Second
)

// answerPeer replies to a question of askAll.
func (o *Orchestrator) answerPeer(message *nats.Msg) {
	var answer []byte
	switch message.Subject {
	case o.prefix.Internal(askCancel):
		answer = []byte(o.cancelHere(string(message.Data)))
	case o.prefix.Internal(askRunning):
		answer = strconv.AppendBool(nil, o.runsHere(string(message.Data)))
	case o.prefix.Internal(askStats):
		answer = o.metrics.Snapshot()
	case o.prefix.Internal(askHistory), o.prefix.Internal(askUnended):
		answer = o.answerPeerOfHistory(message)
	}
	_ = message.Respond(answer) // askAll copes with an answer that is missing
}

// askAll returns the answers of all live orchestrators, this one too, or none if it is alone.
func (o *Orchestrator) askAll(ctx context.Context, subject string, question []byte) (answers [][]byte, err error) {
	o.mu.Lock()
	expected := len(o.peers) + 1
	o.mu.Unlock()
	if expected == 1 {
		return nil, nil
	}
	subscription, err := o.conn.SubscribeSync(o.prefix.Internal("answer." + wire.NewID()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = subscription.Unsubscribe() }() // fails only on a closed connection
	if err := o.conn.PublishRequest(o.prefix.Internal(subject), subscription.Subject, question); err != nil {
		return nil, err
	}
	bounded, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	for len(answers) < expected {
		answer, err := subscription.NextMsgWithContext(bounded)
		if err != nil {
			break
		}
		answers = append(answers, answer.Data)
	}
	return answers, ctx.Err()
}

// Summary sums up the jobs of all the pipeline's orchestrators.
func (o *Orchestrator) Summary(ctx context.Context) (metrics.Summary, error) {
	snapshots, err := o.askAll(ctx, askStats, nil)
	if err != nil {
		return metrics.Summary{}, err
	}
	return o.metrics.Summary(snapshots...), nil
}

// Cancel cancels a job on any orchestrator or in the durable queue, and returns "cancelled",
// "finished" or "not_found".
func (o *Orchestrator) Cancel(ctx context.Context, id string) (status string, err error) {
	return o.cancel(ctx, wire.KeyOf("", id))
}

func (o *Orchestrator) cancel(ctx context.Context, key wire.Key) (status string, err error) {
	if !key.IsValid() {
		return "", errBadQuery
	}
	id := key.RunID()
	status = o.cancelHere(id)
	if status == wire.StatusCancelled {
		return status, nil
	}
	answers, err := o.askAll(ctx, askCancel, []byte(id))
	if err != nil {
		return "", err
	}
	for _, answer := range answers {
		switch string(answer) {
		case wire.StatusCancelled:
			return wire.StatusCancelled, nil
		case wire.StatusFinished:
			status = wire.StatusFinished
		}
	}
	if o.queue != nil {
		if queued, err := o.queue.Cancel(ctx, key); err != nil || queued != wire.StatusNotFound {
			return queued, err
		}
	}
	return status, nil
}

func (o *Orchestrator) cancelHere(id string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if j := o.jobs[id]; j != nil {
		o.fail(j, client.ErrCancelled.Withf("the job was cancelled on request"))
		o.schedule()
		return wire.StatusCancelled
	}
	if slices.Contains(o.finishedIDs[:], id) {
		return wire.StatusFinished
	}
	return wire.StatusNotFound
}

func (o *Orchestrator) runsAnywhere(ctx context.Context, id string) bool {
	if o.runsHere(id) {
		return true
	}
	answers, _ := o.askAll(ctx, askRunning, []byte(id)) // a caller asks several times before it gives up
	return slices.ContainsFunc(answers, func(answer []byte) bool { return string(answer) == "true" })
}

func (o *Orchestrator) runsHere(id string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.jobs[id] != nil
}
