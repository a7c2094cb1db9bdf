package node_test

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"testing"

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

// heldFile makes reads wait for release, once isHeld is set.
type heldFile struct {
	io.ReaderAt
	isHeld  *atomic.Bool
	reached chan struct{}
	release chan struct{}
}

func (f heldFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.isHeld.Load() {
		select {
		case f.reached <- struct{}{}:
		default:
		}
		<-f.release
	}
	return f.ReaderAt.ReadAt(p, offset)
}

func TestAJobOutlivesItsWorkersFault(t *testing.T) {
	t.Parallel()
	path, jobs := testmodel.GGUF(t, "moe", "q8_0"), splitJobs(t)[:1]
	want := runAlone(t, path, jobs)
	for name, layers := range map[string][]string{"whole": {""}, "leader": {"1/2", "2/2"}, "follower": {"2/2", "1/2"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
			check(t, err)
			t.Cleanup(hub.Close)
			check(t, hub.Orchestrate(orchestrator.Config{}))
			workers := 0
			work := func(path, layers string, cache experts.Options) {
				config := engine.Config{Threads: 1, Experts: cache}
				if layers != "" {
					config.Layers, err = model.ParseSelection(layers)
					check(t, err)
				}
				n, err := node.Connect(node.Config{Remote: broker.Remote{URL: hub.URL()}})
				check(t, err)
				t.Cleanup(n.Close)
				loaded, err := node.Load(t.Context(), open(t, path), node.ModelStages(), config)
				check(t, err)
				workers++
				check(t, n.Work(loaded, stages.Config{Replica: fmt.Sprint("w", workers), SegmentDir: t.TempDir()}))
			}

			doomed, held := testmodel.GGUF(t, "moe", "q8_0"), heldFile{isHeld: new(atomic.Bool),
				reached: make(chan struct{}, 1), release: make(chan struct{})}
			work(doomed, layers[0], experts.Options{CacheShare: 0.01, WrapReader: func(file io.ReaderAt) io.ReaderAt {
				return heldFile{file, held.isHeld, held.reached, held.release}
			}})
			for _, other := range layers[1:] {
				work(path, other, experts.Options{})
			}
			eventually(t, "a job would run", func() bool { return hub.Orchestrator.Health().Serving })

			held.isHeld.Store(true)
			done := make(chan struct{})
			go func() {
				defer close(done)
				got := runTogether(t, hub, jobs)
				sameResults(t, got, want)
				if got[0].Stats == nil || got[0].Stats.E2E.Retries == 0 {
					t.Error("the job was not tried again")
				}
			}()
			<-held.reached
			work(path, layers[0], experts.Options{})
			eventually(t, "the spare is known", func() bool {
				return slices.ContainsFunc(hub.Orchestrator.Metrics().Summary().Workers, func(w metrics.Worker) bool {
					return w.Replica == fmt.Sprint("w", workers)
				})
			})
			same, err := os.ReadFile(doomed)
			check(t, err)
			check(t, os.WriteFile(doomed, same, 0o600))
			close(held.release)
			<-done
		})
	}
}
