package queue

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
)

const (
	// orderToken ends the subject of the one message in the stream of names that is no name. A new format takes a new token.
	orderToken = "order-v1"
	// maxOrdered names are stored for each ability.
	maxOrdered = 32
)

// modelOrder lists the models that embed, and those that rerank, in the order in which jobs without a name get them.
type modelOrder = map[client.Ability][]string

// restoreOrder gives the pipeline the order that was stored.
func (q *Queue) restoreOrder(ctx context.Context, s *storage, names jetstream.Stream) error {
	msg, err := names.GetLastMsgForSubject(ctx, q.namesSubject(orderToken))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := json.Unmarshal(msg.Data, &s.order); err != nil {
		q.config.Log.Warn("the stored order of the models cannot be read, and is made anew", "error", err)
		return nil
	}
	q.pipeline.ShareOrder(s.order)
	return nil
}

// storeOrder writes the pipeline's order if that has changed.
func (q *Queue) storeOrder(ctx context.Context, s *storage) error {
	order := q.pipeline.ShareOrder(nil)
	for ability, names := range order {
		order[ability] = names[:min(len(names), maxOrdered)]
	}
	if maps.EqualFunc(order, s.order, slices.Equal) {
		return nil
	}
	data, _ := json.Marshal(order) // strings cannot fail
	if _, err := q.js.Publish(ctx, q.namesSubject(orderToken), data); err != nil {
		return err
	}
	s.order = order
	return nil
}
