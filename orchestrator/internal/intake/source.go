package intake

import (
	"regexp"
	"strings"

	"github.com/sluice/sluice/metrics"
)

// RequestIDHeader has the id by which a caller, or a proxy on the way, knows a request.
const RequestIDHeader = "X-Request-Id"

// maxTraceBytes bounds each header of a trace context. W3C asks that a tracestate of this length is passed on.
const maxTraceBytes = 512

// requestID takes the ids that proxies and clients make, and nothing that could be a sentence or markup.
var requestID = regexp.MustCompile(`^[\w.:=+/@-]{1,128}$`)

// SourceOf reads the headers of an HTTP request or a NATS message, whose names may have any case. It leaves out a value that is
// malformed or too long.
func SourceOf(route string, header map[string][]string) metrics.Source {
	source := metrics.Source{Route: route}
	for name, values := range header {
		switch {
		case strings.EqualFold(name, RequestIDHeader):
			if len(values) > 0 && requestID.MatchString(values[0]) {
				source.RequestID = strings.Clone(values[0]) // a record outlives the rest of the headers
			}
		case strings.EqualFold(name, "traceparent"):
			source.TraceParent = joinTrace(values)
		case strings.EqualFold(name, "tracestate"):
			source.TraceState = joinTrace(values)
		}
	}
	return source
}

// joinTrace joins the lines of a header, as HTTP does.
func joinTrace(values []string) string {
	joined := strings.Join(values, ",")
	if len(joined) > maxTraceBytes {
		return ""
	}
	return strings.Clone(joined)
}
