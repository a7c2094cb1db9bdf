package client

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

// A test inside this package cannot start an orchestrator, which imports it.

func (c *Client) SetPollInterval(interval time.Duration) { c.liveness = interval }

func (c *Client) IsPending(ctx context.Context, id string) bool {
	return c.isPending(ctx, wire.Query{ID: wire.JobID(id)})
}

func (c *Client) NextReply(ctx context.Context, id string, replies *nats.Subscription) ([]byte, error) {
	return c.nextReply(ctx, wire.Query{ID: wire.JobID(id)}, replies, maxMisses)
}
