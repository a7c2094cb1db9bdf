package aggregate

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/metrics"
)

// splitJob decodes on parts of these layers, which compute for so many milliseconds. Each hop has 4 transfers.
func (f *fixture) splitJob(layers []string, computeMS ...float64) metrics.Stats {
	var parts []metrics.Part
	for i, ms := range computeMS {
		replica := fmt.Sprint("host-", i)
		if i > 0 {
			f.SetWorker(metrics.Worker{Stage: metrics.FollowerStage, Replica: replica, Layers: layers[i], Leader: "host-0"})
		}
		part := metrics.Part{
			Layers: layers[i], Replica: replica, ComputeMS: ms / 2, QueueWaitMS: 1,
			Hop: &metrics.Edge{
				Transport: "nats", Transfers: 2, SizeBytes: 200, TxMS: 0.5, InFlightMS: float64(2 * (i + 1)), RxMS: 0.25,
			},
		}
		parts = part.AddTo(part.AddTo(parts))
	}
	var job metrics.Request
	job.AddStage(metrics.Stage{ID: 1, Replica: "host-0"}, nil, parts)
	return f.finish(job, time.Second, metrics.Ledger{"decode": 1000})
}

func TestEachHopIsAnEdge(t *testing.T) {
	f, layers := newFixture(), []string{"0-8", "9-23"}
	stats := f.splitJob(layers, 100, 300)
	same(t, decoded(t, json.RawMessage(`{
	"parts": [
		{"stage_id": 1, "layers": "0-8", "replica": "host-0", "compute_ms": 100, "expert_wait_ms": 0, "queue_wait_ms": 2},
		{"stage_id": 1, "layers": "9-23", "replica": "host-1", "compute_ms": 300, "expert_wait_ms": 0, "queue_wait_ms": 2}],
	"last": {"from_stage": 1, "to_stage": 1, "from_replica": "host-1", "to_replica": "host-0",
		"from_layers": "9-23", "to_layers": "0-8",
		"transport": "nats", "used_shm": false, "transfers": 4, "size_bytes": 400,
		"tx_time_ms": 1, "in_flight_time_ms": 8, "rx_decode_time_ms": 0.5}}`)),
		decoded(t, map[string]any{"parts": stats.Parts, "last": stats.Edges[1]}))
	same(t, []float64{15, 800, 0}, []float64{
		stats.E2E.TransfersMS, float64(stats.E2E.TransfersBytes), stats.Stages[0].ReceiveBytesPerSecond,
	})

	peer := newFixture()
	peer.splitJob(layers, 10, 30)
	summary := f.Summary(peer.Snapshot())
	same(t, metrics.Part{StageID: 1, Layers: "9-23", ComputeMS: 330, QueueWaitMS: 4}, summary.Parts[1])
	same(t, []any{2, 8, metrics.FollowerStage}, []any{len(summary.Edges), summary.Edges[0].Transfers, summary.Workers[3].Stage})

	const back = " 9-23 host-1 decode 0-8 host-0 decode nats"
	f.wantSamples(t, map[string]float64{
		"sluice_transfer_in_flight_seconds_count" + back: 4, "sluice_transfer_in_flight_seconds_sum" + back: 0.008,
		"sluice_transfer_size_bytes_sum" + back:         400,
		"sluice_part_compute_seconds_total 9-23 decode": 0.3, "sluice_part_queue_wait_seconds_total 0-8 decode": 0.002,
		"sluice_worker_up host-1 layers": 1,
	})
	f.clock = f.clock.Add(departedLifetime)
	f.announce("host-0")
	for key := range f.samples(t) {
		if strings.Contains(key, "host-1") {
			t.Errorf("%s outlives its follower", key)
		}
	}
}

func TestMadeUpLayersAreDropped(t *testing.T) {
	for _, layers := range []string{"", "3", "5-2", "-1-2", "0-1x", "0-99999", "\xff"} {
		if stats := newFixture().splitJob([]string{"0-1", layers}, 1, 1); len(stats.Parts)+len(stats.Edges) > 0 {
			t.Errorf("%q gives %v", layers, stats.Parts)
		}
	}
}

func TestTheWaitForATableIsShownOnlyWhereThereIsOne(t *testing.T) {
	f := newFixture()
	f.splitJob([]string{"0-1", "2-3"}, 1, 1)
	for key := range f.samples(t) {
		if strings.Contains(key, "table_wait") {
			t.Errorf("a model without a table has %s", key)
		}
	}
	parts := []metrics.Part{{Layers: "0-1", Replica: "host-0", TableWaitMS: new(900.0)}, {Layers: "2-3", Replica: "host-1", ComputeMS: 100}}
	for range 2 {
		var job metrics.Request
		job.AddStage(metrics.Stage{ID: 1, Replica: "host-0"}, nil, parts)
		f.finish(job, time.Second, metrics.Ledger{"table_wait": 900, "decode": 100})
	}
	f.wantSamples(t, map[string]float64{
		"sluice_ledger_seconds_total table_wait": 1.8, "sluice_part_table_wait_seconds_total 0-1 decode": 1.8,
	})
	if _, ok := f.samples(t)["sluice_part_table_wait_seconds_total 2-3 decode"]; ok {
		t.Error("a part without the table has a wait for it")
	}
	advice := strings.Join(f.Summary().Advice, "\n")
	if !strings.Contains(advice, "bottleneck is table_wait") || !strings.Contains(advice, "The slowest part is layers 0-1") ||
		strings.Contains(advice, "--expert-cache") {
		t.Errorf("the advice is %q", advice)
	}
}
