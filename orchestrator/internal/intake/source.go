package intake

import (
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// RequestIDHeader has the id by which a caller, or a proxy on the way, knows a request.
const RequestIDHeader = "X-Request-Id"

// requestID takes the ids that proxies and clients make, and nothing that could be a sentence or markup.
var requestID = regexp.MustCompile(`^[\w.:=+/@-]{1,128}$`)

// SourceOf reads the headers of an HTTP request or a NATS message, whose names may have any case. It leaves out a value that is
// malformed or too long.
func SourceOf(route string, header map[string][]string) metrics.Source {
	source := metrics.Source{Route: route, Trace: metrics.TraceContext(wire.TraceIn(header))}
	for name, values := range header {
		if strings.EqualFold(name, RequestIDHeader) && len(values) > 0 && requestID.MatchString(values[0]) {
			source.RequestID = strings.Clone(values[0]) // a record outlives the rest of the headers
		}
	}
	return source
}
