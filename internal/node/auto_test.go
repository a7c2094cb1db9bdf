package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// autoFleet is an orchestrator that fails a job which is charged one attempt, and workers with --layers auto of equal speeds.
type autoFleet struct {
	*node.Node
	t    *testing.T
	path string // empty if each worker opens its own
}

type autoWorker struct {
	*node.Node
	opens atomic.Int64 // one for each load
}

func startAutoFleet(t *testing.T, path string) autoFleet {
	hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
	check(t, err)
	t.Cleanup(hub.Close)
	check(t, hub.Orchestrate(orchestrator.Config{MaxAttempts: 1}))
	return autoFleet{hub, t, path}
}

func (f autoFleet) join(name string, config node.AutoConfig) *autoWorker {
	w := &autoWorker{Node: connectTo(f.t, f.Node)}
	if config.Open == nil {
		config.Open = func(func(string)) (*gguf.File, error) {
			w.opens.Add(1)
			return gguf.Open(f.path)
		}
	}
	config.Stages, config.BytesPerSecond, config.Engine.Threads = node.AllStages(), 1<<30, 1
	config.Worker = stages.Config{Replica: name, SegmentDir: f.t.TempDir()}
	var file *gguf.File
	if f.path != "" {
		file = open(f.t, f.path)
	} else {
		var err error
		file, err = config.Open(nil)
		check(f.t, err)
	}
	check(f.t, w.WorkAuto(f.t.Context(), file, config))
	return w
}

// await waits until so many workers serve, and the stats show no other.
func (f autoFleet) await(workers int) {
	f.t.Helper()
	eventually(f.t, fmt.Sprint(workers, " workers serve"), func() bool {
		rows, serving := f.Orchestrator.Metrics().Summary().Workers, map[string]bool{}
		for _, w := range rows {
			serving[w.Replica] = true
		}
		return len(serving) == workers && f.Orchestrator.Health().Serving &&
			!slices.ContainsFunc(rows, func(w metrics.Worker) bool { return w.State != "" })
	})
}

func (w *autoWorker) awaitState(t *testing.T, mention string) {
	t.Helper()
	var state string
	defer func() { t.Log("the last state:", state) }()
	eventually(t, "the state has "+mention, func() bool {
		state, _ = w.State()
		return strings.Contains(state, mention)
	})
}

// withJoiningWorker has the layers divided again while the jobs are in mid-answer on so many workers.
func withJoiningWorker(before int) setting {
	return func(t *testing.T, m subject, jobs []client.Job) []client.Result {
		f, disk := startAutoFleet(t, m.path), &hangingDisk{hung: make(chan struct{})}
		disk.readsLeft.Store(400)
		var release context.CancelFunc
		disk.until, release = context.WithCancel(t.Context())
		defer release()
		for i := range before {
			options := experts.Options{CacheShare: 0.01, WrapReader: disk.wrap}
			f.join(fmt.Sprint("old", i), node.AutoConfig{Vision: node.VisionOn, Engine: engine.Config{Experts: options}, RejoinTimeout: time.Second})
		}
		f.await(before)
		finished := make(chan []client.Result, 1)
		go func() { finished <- runTogether(t, f.Node, jobs) }()
		select {
		case <-disk.hung:
		case <-finished:
			t.Fatal("the jobs ended before the worker joined")
		}
		f.join("new", node.AutoConfig{Vision: node.VisionOn})
		eventually(t, "the old layers are given up", func() bool { return !f.Orchestrator.Health().Serving })
		release()
		results := <-finished
		f.await(before + 1)
		if !t.Failed() && !slices.ContainsFunc(results, func(r client.Result) bool { return r.Stats.E2E.Retries > 0 }) {
			t.Error("no job was moved")
		}
		return results
	}
}

func TestOnlyARestartedWorkerLoadsAgain(t *testing.T) {
	t.Parallel()
	f, patient := startAutoFleet(t, testmodel.GGUF(t, "moe", "q8_0")), node.AutoConfig{RejoinTimeout: time.Hour}
	a, b := f.join("a", patient), f.join("b", patient)
	f.await(2)
	layers := b.Division().Models[0].Layers
	b.Close()
	a.awaitState(t, "dividing the layers: waiting up to 1h0m0s for b, which had layers "+layers)
	b = f.join("b", patient)
	f.await(2)
	if got := b.Division().Models[0].Layers; got != layers || a.opens.Load() != 1 || b.opens.Load() != 1 {
		t.Errorf("b had layers %s and has %s, and the workers loaded %d and %d times", layers, got, a.opens.Load(), b.opens.Load())
	}
}

func TestTheOthersGoOnWithoutAWorkerThatCannotLoad(t *testing.T) {
	t.Parallel()
	f := startAutoFleet(t, testmodel.GGUF(t, "moe", "q8_0"))
	a := f.join("a", node.AutoConfig{})
	b := f.join("b", node.AutoConfig{Open: func(func(string)) (*gguf.File, error) { return nil, errors.New("the disk is full") }})
	b.awaitState(t, "the disk is full")
	eventually(t, "a has all layers", func() bool {
		models := a.Division().Models
		return len(models) == 1 && models[0].Layers == ""
	})
}

func TestAResizeMendsTooLittleMemory(t *testing.T) {
	t.Parallel()
	path := testmodel.GGUF(t, "moe", "q8_0")
	file := open(t, path)
	defer file.Close()
	_, leastBytes, _ := engine.Plan(file, engine.Config{Threads: 1, Layers: model.Assigned(model.Range{End: 3})})
	f := startAutoFleet(t, path)
	w := f.join("a", node.AutoConfig{Engine: engine.Config{MemoryBytes: leastBytes - 1}})
	w.awaitState(t, "too little memory: a can hold ")
	eventually(t, "the orchestrator says so", func() bool { return strings.Contains(f.Orchestrator.Health().Message, "too little memory: a ") })
	_, err := w.Resize(resize.Change{MemoryBytes: &leastBytes})
	check(t, err)
	f.await(1)
	run(t, f.Node, splitJobs(t)[2])
}
