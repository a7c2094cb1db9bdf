package metrics_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// startSplit runs the tiny model as a leader "first" and a follower "second", whose expert cache has these options.
func startSplit(t *testing.T, cache experts.Options) front {
	hub := must(node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}}))(t)
	t.Cleanup(hub.Close)
	if err := hub.Orchestrate(orchestrator.Config{}); err != nil {
		t.Fatal(err)
	}
	path := testmodel.GGUF(t, "moe", "q8_0")
	for replica, config := range map[string]engine.Config{
		"first":  {Threads: 1, Layers: must(model.ParseSelection("0-0"))(t)},
		"second": {Threads: 1, Layers: must(model.ParseSelection("1-2"))(t), Experts: cache},
	} {
		n := must(node.Connect(node.Config{Remote: broker.Remote{URL: hub.URL()}}))(t)
		t.Cleanup(n.Close)
		loaded := must(node.Load(t.Context(), must(gguf.Open(path))(t), node.EngineStages(), config))(t)
		if err := n.Work(loaded, stages.Config{Replica: replica, Transfer: "nats"}); err != nil {
			t.Fatal(err)
		}
	}
	f := front{hub.Orchestrator, hub.Orchestrator.Metrics()}
	(&pipeline{t: t}).await(f.Ready)
	return f
}

func TestASplitModelAccountsForItsPartsAndHops(t *testing.T) {
	var slowNS atomic.Int64
	f := startSplit(t, experts.Options{CacheShare: 0.01, WrapReader: func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) {
			time.Sleep(time.Duration(slowNS.Load()))
			return file.ReadAt(p, offset)
		})
	}})
	// The follower's disk grows slower until it outweighs whatever else holds up a loaded machine.
	// Time that the ledger fails to attribute would grow with it, and so never fall below 2%.
	isDiskBound := func(s *metrics.Stats) bool {
		return s != nil && s.Ledger["expert_wait"] >= 0.8*s.E2E.TotalMS && s.Ledger["other"] <= 0.02*s.E2E.TotalMS
	}
	var got call
	for delay := time.Millisecond; !isDiskBound(got.Stats); delay *= 2 {
		slowNS.Store(int64(delay))
		got = <-f.start(t.Context(), shortJob(""), nil)
		if got.Error != nil || delay > time.Second {
			t.Fatalf("with reads of %v: %+v, %+v", delay, got.Error, got.Stats)
		}
	}
	stats := got.Stats
	var hops []string
	var hopsMS, waitMS float64
	for _, e := range stats.Edges {
		if e.FromLayers != "" {
			hopsMS += e.TimeMS()
			hops = append(hops, fmt.Sprint(e.FromStage, " ", e.FromReplica, " ", e.FromLayers, " ", e.ToReplica, " ", e.Transport,
				" ", e.Transfers))
			if stateBytes := int64(96 * 4 * e.Transfers); e.SizeBytes < stateBytes || e.TimeMS() <= 0 {
				t.Errorf("a hop carries less than a hidden state each time: %+v", e)
			}
		}
	}
	want := []string{
		"0 first 0-0 second nats 1", "0 second 1-2 first nats 1", "1 first 0-0 second nats 3", "1 second 1-2 first nats 3",
	}
	if !slices.Equal(hops, want) || len(stats.Parts) != 4 {
		t.Fatalf("the hops are %q, and the parts %+v", hops, stats.Parts)
	}
	for _, part := range stats.Parts {
		waitMS += part.ExpertWaitMS
		if part.ComputeMS <= 0 || part.Replica == "second" && part.Experts.BytesRead == 0 {
			t.Errorf("a part has no figures: %+v", part)
		}
	}
	ledger, total := stats.Ledger, stats.E2E.TotalMS
	if math.Abs(ledger.TotalMS()-total) > 0.001 ||
		math.Abs(ledger["expert_wait"]-waitMS) > 0.1*waitMS || ledger["transfer"] < 0.5*hopsMS {
		t.Errorf("the parts waited for %v ms and the hops took %v, but the ledger is %v", waitMS, hopsMS, ledger)
	}
	if advice := strings.Join(f.aggregator.Summary().Advice, " "); !strings.Contains(advice,
		"The slowest part is layers 1-2 on second") {
		t.Error(advice)
	}
}

// The prompt's pass never comes back: the follower's first layer is slow, and its second does not end.
func TestAJobThatIsCancelledInAnotherPartHasItsWait(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var serving atomic.Bool
	release := make(chan struct{})
	defer close(release)
	file := must(gguf.Open(testmodel.GGUF(t, "moe", "q8_0")))(t)
	defer file.Close()
	isLastLayer := func(offset int64) bool {
		return slices.ContainsFunc(file.Tensors, func(tensor gguf.Tensor) bool {
			return strings.HasPrefix(tensor.Name, "blk.2.") && offset >= tensor.Offset && offset < tensor.Offset+tensor.Bytes
		})
	}
	slow := &delay{nominal: time.Second}
	f := startSplit(t, experts.Options{CacheShare: 0.01, Prefetch: experts.Off, WrapReader: func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) {
			if serving.Load() && isLastLayer(offset+int64(len(p)/2)) && slow.until.Load() != nil {
				time.AfterFunc(100*time.Millisecond, cancel)
				<-release
			} else if serving.Load() {
				slow.strike()
			}
			return file.ReadAt(p, offset)
		})
	}})
	serving.Store(true)
	got := <-f.start(ctx, shortJob(""), nil)
	if got.Error == nil || got.Stats.Ledger["expert_wait"] < 0.9*metrics.Milliseconds(slow.took()) {
		t.Errorf("after a read of %v, the job has the error %v and the ledger %v", slow.took(), got.Error, got.Stats.Ledger)
	}
}
