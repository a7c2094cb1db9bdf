package wire

import (
	"context"
	"strings"
)

const (
	traceParentHeader = "traceparent"
	traceStateHeader  = "tracestate"
	// maxTraceBytes bounds each of the two. W3C asks that so much of a tracestate is passed on.
	maxTraceBytes = 512
)

// Trace is a caller's W3C trace context. It travels in headers, so it is no part of a job, or of its hash.
type Trace struct{ Parent, State string }

// NewTrace leaves out a value that is too long, or is not printable ASCII. As W3C has it, a bad context fails no request.
func NewTrace(parent, state string) Trace {
	isBad := func(value string) bool {
		return len(value) > maxTraceBytes || strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && (r < ' ' || r > '~') })
	}
	if parent == "" || isBad(parent) {
		return Trace{}
	}
	if isBad(state) {
		state = ""
	}
	return Trace{strings.Clone(parent), strings.Clone(state)} // or they would keep all of a message's headers alive
}

// TraceIn reads the headers of an HTTP request or a NATS message. NATS keeps the case of their names, in which senders differ.
func TraceIn(header map[string][]string) Trace {
	var parents, states []string
	for name, values := range header {
		if strings.EqualFold(name, traceParentHeader) {
			parents = append(parents, values...)
		} else if strings.EqualFold(name, traceStateHeader) {
			states = append(states, values...)
		}
	}
	if len(parents) != 1 {
		return Trace{}
	}
	return NewTrace(parents[0], strings.Join(states, ","))
}

// Header returns new headers with the trace, or nil if there is none.
func (t Trace) Header() map[string][]string {
	if t.Parent == "" {
		return nil
	}
	header := map[string][]string{traceParentHeader: {t.Parent}}
	if t.State != "" {
		header[traceStateHeader] = []string{t.State}
	}
	return header
}

type traceKey struct{}

// WithTrace returns a context whose jobs are sent with a trace.
func WithTrace(ctx context.Context, t Trace) context.Context {
	return context.WithValue(ctx, traceKey{}, t)
}

// TraceOf returns the zero Trace for a context that has none.
func TraceOf(ctx context.Context) Trace {
	t, _ := ctx.Value(traceKey{}).(Trace)
	return t
}
