package wire

import (
	"strings"
	"testing"
)

func TestTraceIn(t *testing.T) {
	type header = map[string][]string
	long := strings.Repeat("a", maxTraceBytes+1)
	for _, test := range []struct {
		header header
		want   Trace
	}{
		{nil, Trace{}},
		{header{"traceparent": {"p"}}, Trace{Parent: "p"}},
		{header{"Traceparent": {"p"}, "TRACESTATE": {"a=1", "b=2"}}, Trace{"p", "a=1,b=2"}},
		{header{"tracestate": {"a=1"}}, Trace{}},
		{header{"traceparent": {"p"}, "Traceparent": {"q"}}, Trace{}},
		{header{"traceparent": {long}}, Trace{}},
		{header{"traceparent": {"p\r\nNats-Rollup: all"}}, Trace{}},
		{header{"traceparent": {"p"}, "tracestate": {long}}, Trace{Parent: "p"}},
	} {
		if got := TraceIn(test.header); got != test.want || TraceIn(got.Header()) != got {
			t.Errorf("%.80q gives %q, want %q", test.header, got, test.want)
		}
	}
}
