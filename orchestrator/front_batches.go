package orchestrator

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/caller"
)

var errBadBatchQuery = client.ErrInvalidJob.Withf(
	`expected {"action": "list"}, or {"action": "…", "batch": "…"} with the action status, cancel or forget`)

// answerBatches lists, cancels and forgets batches. A submitter from another NATS account sees no private batch, and deletes no result.
func (f *natsFront) answerBatches(ctx context.Context, message *nats.Msg) ([]byte, error) {
	var query wire.BatchQuery
	if body := bytes.TrimSpace(message.Data); len(body) > 0 && json.Unmarshal(body, &query) != nil {
		return nil, errBadBatchQuery
	}
	if f.queue == nil {
		return nil, client.ErrInvalidJob.Withf("there is no durable queue here")
	}
	isOperator := caller.Of(message) == ""
	if query.Batch == nil && cmp.Or(query.Action, wire.ActionList) == wire.ActionList {
		page, more, err := f.queue.Batches(ctx, func(name string) bool {
			return (query.After == "" || name > query.After) && (isOperator || !wire.IsPrivateBatch(name))
		})
		if err != nil {
			return nil, err
		}
		return wire.Marshal(map[string]any{"batches": page, "more": more})
	}
	act := map[string]func(context.Context, string) (client.BatchStatus, error){
		wire.ActionStatus: f.queue.BatchStatus, wire.ActionCancel: f.queue.CancelBatch, wire.ActionForget: f.queue.ForgetBatch,
	}[cmp.Or(query.Action, wire.ActionStatus)]
	switch {
	case act == nil || query.Batch == nil || *query.Batch != "" && !wire.ValidBatch(*query.Batch):
		return nil, errBadBatchQuery
	case query.Action == wire.ActionForget && !isOperator:
		return nil, client.ErrInvalidJob.Withf("only a user of the pipeline's own NATS account may forget a batch")
	}
	status, err := act(ctx, *query.Batch)
	if err != nil {
		return nil, err
	}
	return wire.Marshal(status)
}
