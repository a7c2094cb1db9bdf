package client

import (
	"context"

	"github.com/sluice/sluice/internal/wire"
)

// WithTraceContext returns a context whose jobs continue an OpenTelemetry trace, also through the durable queue. It takes the values of
// W3C's headers traceparent and tracestate. The second may be empty. A value that is not valid is ignored.
func WithTraceContext(ctx context.Context, traceParent, traceState string) context.Context {
	return wire.WithTrace(ctx, wire.NewTrace(traceParent, traceState))
}
