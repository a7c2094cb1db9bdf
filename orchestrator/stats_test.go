package orchestrator_test

import (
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
