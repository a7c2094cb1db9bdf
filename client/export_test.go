package client

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// A test inside this package cannot start an orchestrator, which imports it.

func (c *Client) SetPollInterval(interval time.Duration) { c.liveness = interval }

func (c *Client) IsPending(ctx context.Context, id string) bool { return c.isPending(ctx, id) }

func (c *Client) NextReply(ctx context.Context, id string, replies *nats.Subscription) ([]byte, error) {
	return c.nextReply(ctx, id, replies, maxMisses)
}
