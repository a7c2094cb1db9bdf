package aggregate

import (
	"strconv"
	"testing"

	"github.com/sluice/sluice/metrics"
)

func TestRefusalsAreSummedOverOrchestrators(t *testing.T) {
	a, b := newFixture(), newFixture()
	a.CountRefusal("jobs", "overloaded", 0)
	a.CountRefusal("other", "not_found", 404)
	b.CountRefusal("other", "not_found", 404)
	b.CountRefusal("queue", "Any text", 0)
	s := a.Summary(b.Snapshot())
	same(t, []metrics.Refusal{
		{Route: "other", Code: "not_found", Status: 404, Count: 2},
		{Route: "jobs", Code: "overloaded", Count: 1},
		{Route: "queue", Code: "other", Count: 1},
	}, s.Refused)
	same(t, 0, len(s.Failed))
}

func TestTheKindsOfRefusalAreBounded(t *testing.T) {
	a := newFixture()
	for i := range 2000 {
		a.CountRefusal(strconv.Itoa(i), "not_found", 404)
	}
	refused := a.Summary().Refused
	same(t, 1024, len(refused))
	same(t, metrics.Refusal{Route: "other", Code: "other", Count: 2000 - 1023}, refused[0])
}
