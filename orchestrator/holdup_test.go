package orchestrator

import (
	"testing"

	"github.com/sluice/sluice/metrics"
)

func TestTheLongestHoldupIsKept(t *testing.T) {
	var h holdups
	h.note(metrics.Holdup{Cause: metrics.HoldupWorker, Stage: "a"}, 0)
	h.note(metrics.Holdup{Cause: metrics.HoldupSlots, Replica: "w", Jobs: 150}, 1500*ms)
	h.note(metrics.Holdup{Cause: metrics.HoldupSlots, Replica: "w", Jobs: 2}, 1600*ms)
	h.note(metrics.Holdup{}, 1650*ms)
	if got := h.longest(); got.Cause != metrics.HoldupWorker || got.Stage != "a" {
		t.Errorf("after 1.5 s without a worker, and 0.15 s in line: %+v", got)
	}
	h.note(metrics.Holdup{Cause: metrics.HoldupSlots, Replica: "w", Jobs: 3}, 9000*ms)
	h.note(metrics.Holdup{}, 10_400*ms)
	if got := h.longest(); got.Cause != metrics.HoldupSlots || got.Jobs != 150 {
		t.Errorf("after 1.4 s more in line: %+v", got)
	}
}
