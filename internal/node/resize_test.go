package node_test

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

const plentyBytes = 1 << 30

func sizes(memoryBytes int64, cacheShare float64) resize.Change {
	return resize.Change{MemoryBytes: &memoryBytes, Cache: &resize.Cache{Share: cacheShare}}
}

func leastMemory(t *testing.T, n *node.Node, cacheShare float64) int64 {
	t.Helper()
	_, err := n.Resize(sizes(1, cacheShare))
	little, ok := errors.AsType[*planner.TooLittleMemoryError](err)
	if !ok {
		t.Fatalf("one byte of memory gives %v", err)
	}
	return little.LeastBytes
}

// advised returns the size that a refusal gives for a flag.
func advised(t *testing.T, refusal error, flag string) int64 {
	t.Helper()
	if refusal == nil {
		t.Fatal("it was not refused")
	}
	found := regexp.MustCompile(flag + ` (\d+)MiB`).FindStringSubmatch(refusal.Error())
	if found == nil {
		t.Fatalf("%q names no %s", refusal, flag)
	}
	mib, err := strconv.ParseInt(found[1], 10, 64)
	check(t, err)
	return mib << 20
}

// withResizes goes between the least memory and plenty for as long as jobs run. It repeats them until the memory was once cut
// under KV that was in use.
func withResizes(t *testing.T, m subject, jobs []client.Job) []client.Result {
	n := m.start(t, node.Local{Engine: engine.Config{Threads: 1, MemoryBytes: plentyBytes}})
	e, least := n.Model.Engine, leastMemory(t, n, 0.01)
	for hasCut := false; ; {
		ended := make(chan []client.Result, 1)
		go func() { ended <- runTogether(t, n, jobs) }()
		for round := 0; len(ended) == 0; round++ {
			change, layers := planner.Sizes{MemoryBytes: plentyBytes}, e.Progress()
			if round%2 == 0 {
				change = planner.Sizes{MemoryBytes: least, CacheShare: 0.01}
			}
			if err := e.Resize(change); err != nil && !errors.As(err, new(*engine.InUseError)) {
				t.Error(err)
			} else if err == nil && round%2 == 0 {
				hasCut = hasCut || e.Snapshot().KVBytes > 0
			}
			for len(ended) == 0 && e.Progress() < layers+20 {
				time.Sleep(200 * time.Microsecond)
			}
		}
		if results := <-ended; hasCut || t.Failed() {
			return results
		}
	}
}

func engineOf(n *node.Node, replica string) metrics.Engine {
	summary, _ := n.Orchestrator.Summary(context.Background()) // without it, the wait goes on
	for _, w := range summary.Workers {
		if w.Replica == replica && w.Engine != nil {
			return *w.Engine
		}
	}
	return metrics.Engine{}
}

func TestTheOrchestratorLearnsOfAResize(t *testing.T) {
	t.Parallel()
	local := node.Local{Engine: engine.Config{Threads: 1, MemoryBytes: 4 * plentyBytes}, Worker: stages.Config{Replica: "w"}}
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), local)
	result, err := n.Resize(sizes(leastMemory(t, n, 0.01), 0.01))
	check(t, err)
	after := result.After.Models[0]
	eventually(t, "the stats have the new figures", func() bool {
		e := engineOf(n, "w")
		return e.KVLimitBytes == after.KVLimitBytes && e.ExpertCache.CapacityBytes == after.CacheBytes &&
			e.Setup.MemoryBytes == result.After.MemoryBytes && e.Setup.CacheBytes == after.CacheBytes && e.Setup.IsCacheSet
	})
	if _, bytes := n.Orchestrator.Allowance().Bytes(); bytes != 12<<20 || result.After.HeapBytes >= result.Before.HeapBytes {
		t.Errorf("the orchestrator has %d bytes for requests after %+v", bytes, result)
	}
	if models := n.Orchestrator.Models(); after.Context != 256 || models[0].Context != 256 {
		t.Errorf("the context has %d tokens, and the models are %+v", after.Context, models)
	}
}

func TestRefusalsNameSizesThatWork(t *testing.T) {
	t.Parallel()
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{Engine: engine.Config{Threads: 1, MemoryBytes: plentyBytes}})
	before := *n.Division()
	_, err := n.Resize(sizes(1<<55, 0))
	if most := advised(t, err, "the most is --memory"); most >= 1<<55 {
		t.Errorf("got %v", err)
	}
	_, err = n.Resize(sizes(1<<20, 1))
	leastBytes := advised(t, err, "--memory")

	for range 60 {
		s := n.Model.Engine.NewSequenceFor(rank.Owner{IsLease: true})
		defer s.Release()
		_, err := s.Extend(t.Context(), make([]int32, 200), func([]float32) (int32, bool) { return 0, false })
		check(t, err)
	}
	_, err = n.Resize(sizes(leastBytes, 1))
	leastInUse := advised(t, err, "the least is --memory")
	if _, again := n.Resize(sizes(leastInUse-1<<20, 1)); !strings.Contains(err.Error(), "open streams (60)") || again == nil {
		t.Errorf("got %v, and for 1 MiB less than that %v", err, again)
	}
	if diff := cmp.Diff(before, *n.Division()); diff != "" {
		t.Errorf("refusals have changed the division:\n%s", diff)
	}
	_, err = n.Resize(sizes(leastInUse, 1))
	check(t, err)
}

func TestAnAnswerWithoutALimitEndsAtTheNewContext(t *testing.T) {
	t.Parallel()
	n, disk, leastBytes := slowly(t)
	ended := startEndlessJob(t, n)
	awaitSteps(t, n.Model.Engine, 3)
	_, err := n.Resize(sizes(leastBytes, 0.01))
	check(t, err)
	disk.isSlow.Store(false)
	got := <-ended
	if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], "resize") || !strings.Contains(got.Warnings[0], "after "+strconv.Itoa(len(got.Tokens))) {
		t.Errorf("the warnings are %q", got.Warnings)
	}
	got.Warnings = nil
	job := parseJob(t, endlessJob)
	config := engine.Config{Threads: 1, MemoryBytes: leastBytes, IsSpeculationOff: true, Experts: experts.Options{CacheShare: 0.01}}
	sameResults(t, []client.Result{got}, []client.Result{run(t, start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{Engine: config}), job)})
}

// gate slows a disk, so that a job lasts for as long as a test needs it.
type gate struct{ isSlow atomic.Bool }

func (g *gate) wrap(file io.ReaderAt) io.ReaderAt {
	return readerFunc(func(p []byte, offset int64) (int, error) {
		if g.isSlow.Load() {
			time.Sleep(5 * time.Millisecond)
		}
		return file.ReadAt(p, offset)
	})
}

func TestAFollowersResizeReachesTheOrchestrator(t *testing.T) {
	t.Parallel()
	path, jobs, config := testmodel.GGUF(t, "moe", "q8_0"), splitJobs(t), engine.Config{MemoryBytes: plentyBytes}
	s := startSplit(t, path, "shm", config, config)
	follower, ring := s.parts[1], s.parts[0].Part.Status().Membership.Ring
	result, err := follower.Resize(sizes(leastMemory(t, follower, 0.01), 0.01))
	check(t, err)
	eventually(t, "the orchestrator knows", func() bool {
		return s.Orchestrator.Models()[0].Context == 256 && engineOf(s.Node, "part1").KVLimitBytes == result.After.Models[0].KVLimitBytes
	})
	sameResults(t, runTogether(t, s.Node, jobs), runAlone(t, path, jobs))
	if now := s.parts[0].Part.Status().Membership.Ring; now != ring {
		t.Error("the ring has formed anew")
	}
}

func TestSeveralModelsGetTheSharesOfAStart(t *testing.T) {
	t.Parallel()
	paths := map[string]string{"moe": testmodel.GGUF(t, "moe", "q8_0"), "dense": testmodel.GGUF(t, "dense", "bf16")}
	serve := func(memoryBytes int64) *node.Node {
		n, files := startHub(t), []node.NamedFile{{Name: "moe", File: open(t, paths["moe"])}, {Name: "dense", File: open(t, paths["dense"])}}
		shared, err := node.Share(files, node.AllStages(), engine.Config{Threads: 1, MemoryBytes: memoryBytes})
		check(t, err)
		check(t, n.WorkShared(shared, stages.Config{Replica: "w"}))
		eventually(t, "both are served", func() bool { return len(n.Orchestrator.Models()) == 2 && n.Orchestrator.Health().Serving })
		return n
	}
	n, want := serve(plentyBytes), map[string][]client.Result{}
	ask := func() {
		for name, path := range paths {
			jobs := splitJobs(t)
			if want[name] == nil {
				want[name] = runAlone(t, path, jobs)
			}
			for i := range jobs {
				jobs[i].Model, want[name][i].Model = name, name
			}
			sameResults(t, runTogether(t, n, jobs), want[name])
		}
	}
	ask()
	_, err := n.Resize(sizes(1, 0))
	leastBytes := advised(t, err, "--memory")
	for _, c := range []struct {
		memoryBytes int64
		loaded      int
	}{{plentyBytes / 2, 2}, {leastBytes, 1}, {plentyBytes, 2}} {
		var result resize.Result
		eventually(t, "the last jobs have left", func() bool {
			result, err = n.Resize(sizes(c.memoryBytes, 0))
			return err == nil
		})
		ignored := cmpopts.IgnoreFields(resize.Model{}, "IsLoaded")
		if c.memoryBytes == plentyBytes { // a model that was loaded in the least memory keeps its small batches
			ignored = cmpopts.IgnoreFields(resize.Model{}, "IsLoaded", "MaxBatch", "PrefillChunk", "KVLimitBytes")
		}
		if diff := cmp.Diff(*serve(c.memoryBytes).Division(), result.After, ignored); diff != "" {
			t.Errorf("with %d bytes, a start and a resize differ:\n%s", c.memoryBytes, diff)
		}
		eventually(t, "the stats have the share", func() bool {
			e := engineOf(n, "w/moe")
			return e.Share != nil && e.Share.Bytes == result.After.Models[0].ShareBytes && e.Share.TakesTurns == (c.loaded == 1) &&
				e.Setup.MemoryBytes == c.memoryBytes
		})
		ask()
		if loaded := slices.DeleteFunc(n.Division().Models, func(m resize.Model) bool { return !m.IsLoaded }); len(loaded) != c.loaded {
			t.Errorf("with %d bytes, these are loaded: %+v", c.memoryBytes, loaded)
		}
	}
}

// slowly starts a node whose jobs last until the gate is opened, and returns the least memory that it can be resized to.
func slowly(t *testing.T) (n *node.Node, disk *gate, leastBytes int64) {
	disk = &gate{}
	config := engine.Config{Threads: 1, MemoryBytes: plentyBytes, IsSpeculationOff: true}
	config.Experts = experts.Options{CacheShare: 0.01, WrapReader: disk.wrap}
	n = start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{Engine: config})
	disk.isSlow.Store(true)
	return n, disk, leastMemory(t, n, 0.01)
}

// endlessJob has only the context as its limit.
const endlessJob = `{"prompt":"Hi","seed":1,"ignore_eos":true}`

func startEndlessJob(t *testing.T, n *node.Node) <-chan client.Result {
	job, ended := parseJob(t, endlessJob), make(chan client.Result, 1)
	go func() { ended <- run(t, n, job) }()
	return ended
}

// awaitSteps waits for so many more passes through the model.
func awaitSteps(t *testing.T, e *engine.Engine, steps int) {
	t.Helper()
	end := e.Progress() + int64(steps*e.Info().Layers)
	eventually(t, "the job decodes", func() bool { return e.Progress() > end })
}

func TestAShrinkThatIsUndoneInTimeCutsNoAnswer(t *testing.T) {
	t.Parallel()
	n, disk, leastBytes := slowly(t)
	ended := startEndlessJob(t, n)
	for _, memoryBytes := range []int64{leastBytes, plentyBytes} {
		awaitSteps(t, n.Model.Engine, 3)
		_, err := n.Resize(sizes(memoryBytes, 0.01))
		check(t, err)
	}
	disk.isSlow.Store(false)
	_, err := n.Resize(sizes(plentyBytes, 1))
	check(t, err)
	if got, want := <-ended, n.Model.Engine.Context(); got.Usage.PromptTokens+len(got.Tokens) != want || got.Warnings != nil {
		t.Errorf("the answer has %d tokens in a context of %d, and the warnings %q", len(got.Tokens), want, got.Warnings)
	}
}

func TestAShrinkIsRefusedWhileAStreamDecodes(t *testing.T) {
	t.Parallel()
	for _, maxTokens := range []int{300, 0} {
		n, disk, leastBytes := slowly(t)
		batch := client.New(n.Conn, "").NewBatch()
		defer batch.Close()
		check(t, batch.Add("a", parseJob(t, endlessJob)))
		_, err := batch.Prefill(t.Context(), client.All(), client.Sampling{MaxTokens: 1})
		check(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		ended := make(chan error, 1)
		go func() {
			_, err := batch.Decode(ctx, client.All(), client.Sampling{MaxTokens: maxTokens})
			ended <- err
		}()
		awaitSteps(t, n.Model.Engine, 3)
		_, err = n.Resize(sizes(leastBytes, 0.01))
		if !errors.As(err, new(*engine.InUseError)) {
			t.Fatalf("the shrink gives %v", err)
		}
		if maxTokens == 0 {
			cancel()
			<-ended
			eventually(t, "an idle stream needs only what it has", func() bool {
				_, err := n.Resize(sizes(leastBytes, 0.01))
				return err == nil
			})
			continue
		}
		_, err = n.Resize(sizes(advised(t, err, "the least is --memory"), 0.01))
		disk.isSlow.Store(false)
		check(t, errors.Join(err, <-ended))
		if stream, err := batch.Stream("a"); err != nil || len(stream.Tokens) != 1+maxTokens {
			t.Errorf("the stream has %d tokens (%v)", len(stream.Tokens), err)
		}
	}
}

// awaitCapacity waits until the orchestrator has a capacity for a replica's decode stage.
func awaitCapacity(t *testing.T, n *node.Node, replica string, capacity int) {
	t.Helper()
	eventually(t, "decode's capacity is "+strconv.Itoa(capacity), func() bool {
		summary, _ := n.Orchestrator.Summary(t.Context()) // without it, the wait goes on
		return slices.ContainsFunc(summary.Workers, func(w metrics.Worker) bool {
			return w.Replica == replica && w.Stage == "decode" && w.Capacity == capacity
		})
	})
}

func TestTheCapacityFollowsTheBatch(t *testing.T) {
	t.Parallel()
	local := node.Local{Engine: engine.Config{Threads: 1, MemoryBytes: plentyBytes}, Worker: stages.Config{Replica: "w"}}
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), local)
	for _, c := range []struct {
		memoryBytes int64
		capacity    int
	}{{leastMemory(t, n, 0.01), 8}, {plentyBytes, 32}} {
		_, err := n.Resize(sizes(c.memoryBytes, 0.01))
		check(t, err)
		awaitCapacity(t, n, "w", c.capacity)
	}
}

func TestTheCapacityOfOneOfSeveralModelsFollowsItsBatch(t *testing.T) {
	t.Parallel()
	deep, path := testmodel.Small(gguf.Q8_0), filepath.Join(t.TempDir(), "deep.gguf")
	deep.Layers, deep.KVHeads, deep.Context = 9, 4, 8192 // it wants so much KV that two still take turns when their batches grow
	check(t, deep.Write(t.Context(), path, progress.Reporter{}))
	n, files := startHub(t), []node.NamedFile{}
	for _, name := range []string{"a", "b"} {
		files = append(files, node.NamedFile{Name: name, File: open(t, path)})
	}
	shared, err := node.Share(files, node.AllStages(), engine.Config{Threads: 1, MemoryBytes: plentyBytes})
	check(t, err)
	check(t, n.WorkShared(shared, stages.Config{Replica: "w"}))
	awaitCapacity(t, n, "w/a", 32)
	eventually(t, "both are served", func() bool { return len(n.Orchestrator.Models()) == 2 && n.Orchestrator.Health().Serving })
	_, err = n.Resize(sizes(1, 0))
	leastBytes := advised(t, err, "--memory")
	result, err := n.Resize(sizes(leastBytes, 0))
	check(t, err)
	small := result.After.Models[0].MaxBatch
	awaitCapacity(t, n, "w/a", small)

	// A model keeps the batches that it was loaded with, until it makes room for the other.
	run(t, n, parseJob(t, `{"model":"a","prompt":"Hi","max_tokens":1}`))
	large := small
	for bytes := leastBytes; large == small; bytes += 4 << 20 {
		result, err = n.Resize(sizes(bytes, 0))
		check(t, err)
		large = result.After.Models[1].MaxBatch
	}
	awaitCapacity(t, n, "w/b", large)
	awaitCapacity(t, n, "w/a", small)
	run(t, n, parseJob(t, `{"model":"b","prompt":"Hi","max_tokens":1}`))
	awaitCapacity(t, n, "w/a", large)
}
