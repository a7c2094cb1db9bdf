package client_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
)

// startWide runs a model with 1 KiB of KV for each position and layer.
func startWide(t testing.TB, layers int) *rig {
	r, model := newRig(t), testmodel.Small(gguf.Q8_0)
	model.Layers, model.KVHeads, r.path = layers, 4, filepath.Join(t.TempDir(), "wide.gguf")
	check(t, model.Write(t.Context(), r.path, progress.Reporter{}))
	r.work(engine.Config{}, "prefill", "decode", "postprocess")
	return r
}

// BenchmarkModify counts the KV once, though it goes to the caller and back.
func BenchmarkModify(b *testing.B) {
	const layers, positions = 32, 1024
	r := startWide(b, layers)
	batch := r.prefilled(prompt(positions, 0), "a")
	b.SetBytes(layers * positions << 10)
	for b.Loop() {
		check(b, r.modify(batch, "a", func(kv client.KV) client.KV { return kv }))
	}
}

func TestKVLargerThanAMessageGoesBothWays(t *testing.T) {
	r := startWide(t, 9)
	batch := r.prefilled(prompt(301, 0), "a")
	var sent client.KV
	check(t, r.modify(batch, "a", func(kv client.KV) client.KV {
		slices.Reverse(kv.Values)
		sent = kv
		return kv
	}))
	if sizeBytes := 4 * len(sent.Keys); int64(sizeBytes) < 2*r.head.Conn.MaxPayload() || !sameKV(r.read(batch, "a"), sent) {
		t.Errorf("%d bytes of KV did not come back as they were sent", sizeBytes)
	}
}

func TestStreamsLeaveMemoryForJobs(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.path = testmodel.GGUF(t, "dense", "q8_0")
	const pages, pagePositions = 8, 64
	config := engine.Config{Threads: 1, Context: pages * pagePositions, MaxBatch: 1, PrefillChunk: 64, MemoryBytes: 1}
	file := must(gguf.Open(r.path))
	defer file.Close()
	_, err := engine.Open(ctx, file, config)
	least, _ := errors.AsType[*planner.TooLittleMemoryError](err)
	config.MemoryBytes = least.LeastBytes
	r.work(config, "prefill", "decode", "postprocess")

	batch := r.NewBatch()
	defer batch.Close()
	for i := range pages {
		id := fmt.Sprint(i)
		check(t, batch.Add(id, job(prompt(60, i))))
		if _, err := batch.Prefill(ctx, client.Only(id), client.Sampling{}); (i >= pages*3/4) != errors.Is(err, client.ErrOverloaded) {
			t.Fatalf("stream %d of one page each: %v", i, err)
		}
	}
	if _, err := batch.Decode(ctx, client.Only("0"), client.Sampling{MaxTokens: 10}); !errors.Is(err, client.ErrOverloaded) {
		t.Errorf("a stream that grows past the limit: %v", err)
	}
	if want := r.plain(prompt(60, 0), 4); !sameOutput(r.decode(batch, "0", 3), want) {
		t.Error("the failed pass has changed its stream")
	}
	must(batch.Keep(ctx, client.Only("0"), func(string, int) []int { return between(30, 60) }))
	r.decode(batch, "0", 10)
}

func TestOnlyDecodeHoldsALease(t *testing.T) {
	r, _ := start(t)
	opening := job(prompt(10, 0))
	opening.MaxTokens, opening.Lease = new(1), &wire.Lease{ID: wire.NewID(), Stage: "prefill", Pass: wire.PassPrefill}
	if _, err := r.Submit(t.Context(), opening); !errors.Is(err, client.ErrInvalidJob) {
		t.Errorf("got %v", err)
	}
}
