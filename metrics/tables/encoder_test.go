package tables_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/aggregate"
	"github.com/sluice/sluice/metrics/tables"
)

func TestOnlyAStageThatIsNeededLacksAWorker(t *testing.T) {
	a := aggregate.New(aggregate.Config{Stages: []string{"prefill", "decode"}, Encoder: "encode"})
	a.SetWorker(metrics.Worker{Stage: "encode", Replica: "e"})
	a.CountUnadmitted("no_worker")
	if got := tables.StatusTables(a.Summary()); strings.Contains(got, "no worker") {
		t.Errorf("a server with only an encoder shows\n%s", got)
	}
	a.RemoveWorker("encode", "e")
	a.SetWorker(metrics.Worker{Stage: "prefill", Replica: "p"})
	got := tables.StatusTables(a.Summary())
	if strings.Count(got, "no worker") != 2 || !strings.Contains(got, "--stage decode") || !strings.Contains(got, "--stage encode") {
		t.Errorf("want a row and advice for decode and for encode, got\n%s", got)
	}
}
