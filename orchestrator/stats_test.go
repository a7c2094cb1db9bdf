package orchestrator_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestASummaryTooLargeForAMessageComesWhole(t *testing.T) {
	const workers = 20
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("a")})
	engine := &metrics.Engine{GPU: strings.Repeat("x", 120<<10), ExpertCache: &metrics.ExpertCache{Heat: [][]uint32{{1}}}}
	var want []string
	for i := range workers {
		want = append(want, fmt.Sprintf("w%02d", i))
		r.worker(stages.Config{Replica: want[i], Engine: func() *metrics.Engine { return engine }}, stage("a", relay))
	}
	r.awaitWorkers(o, workers)
	summary, err := r.client.Stats(r.ctx)
	var got []string
	heatMaps := 0
	for _, w := range summary.Workers {
		got, heatMaps = append(got, w.Replica), heatMaps+len(w.Engine.ExpertCache.Heat)
	}
	if err != nil || !slices.Equal(got, want) || summary.MoreWorkers != 0 || heatMaps != 16 {
		t.Errorf("got %v and %d more, %d heat maps, and the error %v", got, summary.MoreWorkers, heatMaps, err)
	}
}

func TestAWorkerThatJoinsBetweenTwoPagesRepeatsNoOther(t *testing.T) {
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("b", "a")})
	engine := &metrics.Engine{GPU: strings.Repeat("x", 400<<10)}
	join := func(replica string) {
		r.worker(stages.Config{Replica: replica, Engine: func() *metrics.Engine { return engine }}, stage("a", relay), stage("b", relay))
	}
	names := func(summary metrics.Summary) (list string) {
		for _, w := range summary.Workers {
			list += " " + w.Stage + w.Replica
		}
		return list
	}
	page := func(query string) (summary metrics.Summary) {
		reply, err := r.conn.RequestWithContext(r.ctx, "sluice.stats", []byte(query))
		if err != nil || json.Unmarshal(reply.Data, &summary) != nil {
			t.Fatalf("got %v, and the error %v", reply, err)
		}
		return summary
	}
	for _, replica := range []string{"1", "2", "3"} {
		join(replica)
	}
	r.eventually("the first page has two workers of three", func() bool {
		first := page("")
		return names(first) == " b1 b2 a1 a2" && first.MoreWorkers == 2
	})
	join("0")
	r.awaitWorkers(o, 8)
	if rest := page(`{"after": "2"}`); names(rest) != " b3 a3" || rest.MoreWorkers != 0 {
		t.Errorf("the rest is%s, and %d more", names(rest), rest.MoreWorkers)
	}
	if whole, err := r.client.Stats(r.ctx); err != nil || names(whole) != " b0 b1 b2 b3 a0 a1 a2 a3" {
		t.Errorf("the client lists%s, with the error %v", names(whole), err)
	}
}
