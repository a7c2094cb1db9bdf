package intake

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/metrics"
)

func TestSourceOf(t *testing.T) {
	type header = map[string][]string
	got := SourceOf("jobs", header{"x-request-ID": {"a", "b"}, "TraceParent": {"p"}, "tracestate": {"a=1", "b=2"}, "Other": {"c"}})
	if want := (metrics.Source{Route: "jobs", RequestID: "a", Trace: metrics.TraceContext{Parent: "p", State: "a=1,b=2"}}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	long := strings.Repeat("a", 513)
	for _, bad := range []header{nil, {"X-Request-Id": {}}, {"X-Request-Id": {"a\n"}}, {"traceparent": {long}, "tracestate": {long}}} {
		if got := SourceOf("", bad); got != (metrics.Source{}) {
			t.Errorf("%.40q gives %+v", bad, got)
		}
	}
}
