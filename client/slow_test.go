package client_test

import (
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
)

func TestEditsDoNotPileUpBeforeAWorkersSlowLink(t *testing.T) {
	r, model := newRig(t), testmodel.Small(gguf.Q8_0)
	model.Layers, model.KVHeads, r.path = 9, 4, filepath.Join(t.TempDir(), "wide.gguf")
	check(t, model.Write(t.Context(), r.path, progress.Reporter{}))
	up, down := &brokertest.Link{UpBytesPerSecond: 10e6}, &brokertest.Link{DownBytesPerSecond: 10e6}
	worker := must(node.Connect(node.Config{Remote: broker.Remote{URL: up.Relay(t, down.Relay(t, r.head.URL()))}}))
	t.Cleanup(worker.Close)
	names := []string{"prefill", "decode", "postprocess"}
	check(t, worker.Work(must(node.Load(t.Context(), must(gguf.Open(r.path)), names, engine.Config{Threads: 1})), stages.Config{}))

	var batches []*client.Batch
	for range 10 {
		batches = append(batches, r.prefilled(prompt(65, 0), "a")) // with over one piece of KV
	}
	var edits errgroup.Group
	for _, batch := range batches {
		edits.Go(func() error { return r.modify(batch, "a", func(kv client.KV) client.KV { return kv }) })
	}
	check(t, edits.Wait())
	if up.BacklogBytes() > 2*wire.LeasePieceBytes || down.BacklogBytes() > 5*wire.LeasePieceBytes {
		t.Errorf("%d bytes waited to leave the worker, and %d to reach it", up.BacklogBytes(), down.BacklogBytes())
	}
}
