package orchestrator_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/split/auto"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// idleLoader is for a worker that never gets layers.
type idleLoader struct{ auto.Loader }

func (idleLoader) Err() error { return nil }

func TestAJobWaitsForADivisionAsForAColdStart(t *testing.T) {
	t.Parallel()
	for name, expected := range map[string][]string{"expected": {"a"}, "not expected": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			config := expecting(expected...)
			config.ColdStartTimeout = time.Second
			o := r.orchestrator(config)
			self := protocol.AutoStatus{Member: protocol.Member{Replica: "slow"}, Weights: protocol.Weights{Model: "a"}}
			w, err := auto.StartWorker(r.conn, "", self, idleLoader{}, slog.New(slog.DiscardHandler))
			if err != nil {
				t.Fatal(err)
			}
			defer w.Close()
			r.awaitWorkers(o, 1)
			r.failed(r.run(on("")), client.ErrNoWorker, "after 1s")
		})
	}
}
