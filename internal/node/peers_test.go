package node_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// fleet is an orchestrator, and workers that each have their own connection.
type fleet struct {
	*node.Node
	t        *testing.T
	subject  subject
	transfer string

	wholeLists atomic.Int64

	mu     sync.Mutex
	labels map[string]int // by replica, as the announcements add up
}

func startFleet(t *testing.T, m subject, transfer string) *fleet {
	return watchFleet(t, startHub(t), m, transfer)
}

func watchFleet(t *testing.T, hub *node.Node, m subject, transfer string) *fleet {
	f := &fleet{Node: hub, t: t, subject: m, transfer: transfer, labels: map[string]int{}}
	_, err := hub.Conn.Subscribe(wire.Prefix("").Workers(), func(message *nats.Msg) {
		var a protocol.Announcement
		if json.Unmarshal(message.Data, &a) == nil && a.Prefixes != nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			if a.Prefixes.Whole {
				f.wholeLists.Add(1)
				f.labels[a.Replica] = 0
			}
			f.labels[a.Replica] += len(a.Prefixes.Added) - len(a.Prefixes.Dropped)
		}
	})
	check(t, err)
	return f
}

// work starts a worker with the named stages, or with all.
func (f *fleet) work(replica string, config engine.Config, names ...string) *node.Node {
	if names == nil {
		names = node.AllStages()
	}
	n, file := connectTo(f.t, f.Node), open(f.t, f.subject.path)
	config.Threads, config.KVType = 1, f.subject.kvType
	sight, err := node.OpenSight(file, node.VisionOn, vision.Options{}, names, config)
	check(f.t, err)
	loaded, err := node.LoadSeeing(f.t.Context(), file, sight, names, config)
	check(f.t, err)
	check(f.t, n.Work(loaded, stages.Config{Replica: replica, Transfer: f.transfer}))
	awaitWorker(f.t, f.Node, replica)
	return n
}

func awaitWorker(t *testing.T, hub *node.Node, replica string) {
	eventually(t, replica+" has joined", func() bool {
		return slices.ContainsFunc(hub.Orchestrator.Metrics().Summary().Workers, func(w metrics.Worker) bool { return w.Replica == replica })
	})
}

// awaitLabels waits until a worker has announced a label, and the orchestrator has heard all that it has said.
func (f *fleet) awaitLabels(n *node.Node, replica string) {
	waitUntilIdle(f.t, n)
	n.Model.TakeJobs() // which it announces at once
	eventually(f.t, replica+" has announced a prefix", func() bool { return f.labelsOf(replica) > 0 })
	hear(f.t, f.Node, n)
}

func (f *fleet) labelsOf(replica string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.labels[replica]
}

// hear returns when an orchestrator has handled what a node has sent, by waiting for a later announcement from there.
func hear(t *testing.T, hub, n *node.Node) {
	name := wire.NewID()
	marker, err := stages.Start(n.Conn, stages.Config{Replica: name, Status: func() error { return errors.New("it takes no jobs") }},
		stages.Spec{Name: "postprocess", Stage: stages.Func(nil)})
	check(t, err)
	defer marker.Close()
	awaitWorker(t, hub, name)
}

func fetchOf(r client.Result) metrics.Edge {
	if r.Stats == nil {
		return metrics.Edge{}
	}
	for _, edge := range r.Stats.Edges {
		if edge.IsFetch() {
			return edge
		}
	}
	return metrics.Edge{}
}

// withPeer runs the jobs on one worker, and then on another, which fetches their prefixes or has inherited them. It tries again
// if a pause of a loaded machine has made the link look slow.
func withPeer(transfer string, drains bool) setting {
	return func(t *testing.T, m subject, jobs []client.Job) (results []client.Result) {
		// The other prompts may be too short to have labels.
		long := longJob(1)
		if m.sees {
			long = aboutPicture(strings.Repeat("Why? ", 30), testmodel.PNG(t, 40, 30, 9))
		}
		long.Logprobs = new(2)
		jobs = append(slices.Clone(jobs), long)
		for range 3 {
			f := startFleet(t, m, transfer)
			holder := f.work("holder", engine.Config{})
			want := runTogether(t, f.Node, jobs)[len(jobs)-1]
			f.awaitLabels(holder, "holder")
			f.work("second", engine.Config{})
			if drains {
				holder.Drain(t.Context())
			} else {
				holder.Model.RefuseJobs()
			}
			hear(t, f.Node, holder)
			results = runTogether(t, f.Node, jobs)
			got := results[len(jobs)-1]
			if diff := cmp.Diff(want.Logprobs, got.Logprobs); diff != "" || got.Stats.Stages[0].Replica != "second" {
				t.Fatalf("the long job differs on %s:\n%.2000s", got.Stats.Stages[0].Replica, diff)
			}
			if got.Usage.CachedTokens > 0 && (fetchOf(got).FetchedTokens == 0) == drains {
				return results[:len(jobs)-1]
			}
		}
		t.Fatalf("no prefix came from the peer: %+v", results[len(jobs)-1].Stats.E2E)
		return nil
	}
}

// longJob has a prompt of 170 tokens, which differs for each seed.
func longJob(seed int32) client.Job {
	job := tokenJob("", slices.Repeat([]int32{5, 6, 7, 8, 10 + seed}, 34))
	job.MaxTokens, job.Logprobs = new(4), new(2)
	return job
}

func tinyFleet(t *testing.T, transfer string) *fleet {
	t.Parallel()
	return startFleet(t, subject{path: testmodel.GGUF(t, "moe", "q8_0")}, transfer)
}

func TestAFetchShowsInTheStatsAndStaysInItsTenant(t *testing.T) {
	f := tinyFleet(t, "nats")
	holder := f.work("holder", engine.Config{})
	want := run(t, f.Node, longJob(1))
	f.awaitLabels(holder, "holder")
	f.work("second", engine.Config{})
	holder.Model.RefuseJobs()
	hear(t, f.Node, holder)

	stranger := longJob(1)
	stranger.User = "stranger"
	if got := run(t, f.Node, stranger); got.Usage.CachedTokens != 0 || fetchOf(got).SizeBytes != 0 {
		t.Errorf("another user has %+v", got.Usage)
	}
	got := run(t, f.Node, longJob(1))
	edge, stats := fetchOf(got), got.Stats
	if !slices.Equal(got.Tokens, want.Tokens) || edge.FromReplica != "holder" || edge.ToReplica != "second" || edge.Transport != "nats" ||
		edge.FetchedTokens < kv.PagePositions || edge.RxMS <= 0 || edge.EndMS <= edge.StartMS ||
		got.Usage.CachedTokens != edge.FetchedTokens || stats.E2E.FetchedTokens != edge.FetchedTokens {
		t.Errorf("the edge is %+v, and the usage %+v", edge, got.Usage)
	}
	if stats.Ledger[metrics.LedgerTransfer] < 0.9*edge.TimeMS()-edge.TxMS {
		t.Errorf("a fetch of %v ms has the ledger %v", edge.TimeMS(), stats.Ledger)
	}
	const series = "sluice_prompt_tokens_fetched_total"
	text := fmt.Sprintf("# HELP %s Cached prompt tokens whose KV came from another worker.\n# TYPE %[1]s counter\n%[1]s %d\n", series,
		edge.FetchedTokens)
	check(t, testutil.CollectAndCompare(f.Orchestrator.Metrics(), strings.NewReader(text), series))
}

func TestANewOrchestratorRoutesToTheHoldersAndEvictionEndsThat(t *testing.T) {
	f := tinyFleet(t, "")
	file := open(t, f.subject.path)
	defer file.Close()
	described, err := model.Describe(file)
	check(t, err)
	small := engine.Config{Prefix: engine.PrefixOptions{IdleBytes: int64(4 * described.PageBytes())}} // for one conversation
	var workers []*node.Node
	for i := range 3 {
		replica := fmt.Sprint(i)
		workers = append(workers, f.work(replica, small))
		if i > 0 {
			workers[i-1].Model.RefuseJobs()
			hear(t, f.Node, workers[i-1])
		}
		run(t, f.Node, longJob(int32(i)))
		f.awaitLabels(workers[i], replica)
	}
	for _, n := range workers {
		n.Model.TakeJobs()
	}
	fresh, wholeLists := connectTo(t, f.Node), f.wholeLists.Load()
	check(t, fresh.Orchestrate(orchestrator.Config{}))
	eventually(t, "each worker has sent its whole list", func() bool { return f.wholeLists.Load() >= wholeLists+3 })
	for _, n := range workers {
		hear(t, fresh, n)
	}
	for i := range workers {
		got := run(t, fresh, longJob(int32(i)))
		if on := got.Stats.Stages[0].Replica; on != fmt.Sprint(i) || got.Usage.CachedTokens != 169 || got.Stats.E2E.FetchedTokens != 0 {
			t.Errorf("conversation %d went to worker %s, with %+v", i, on, got.Stats.E2E)
		}
	}

	e := workers[2].Model.Engine
	for seed := range int32(8) { // these have no labels
		s := e.NewSequence()
		_, err := s.Extend(t.Context(), longJob(10+seed).Prompt.Tokens, func([]float32) (int32, bool) { return 0, false })
		s.Release()
		check(t, err)
	}
	eventually(t, "the evicted prefix is no longer announced", func() bool { return f.labelsOf("2") == 0 })
	if f.labelsOf("1") == 0 {
		t.Error("a prefix that is still held is no longer announced")
	}
}

func TestAPrefillWorkerFetchesTheAnswerThatAnotherHasDecoded(t *testing.T) {
	f := tinyFleet(t, "")
	first, decoder := f.work("first", engine.Config{}, "prefill"), f.work("decoder", engine.Config{}, "decode", "postprocess")
	job := longJob(1)
	job.Prompt.Tokens = append(job.Prompt.Tokens, run(t, f.Node, job).Tokens...)
	f.awaitLabels(decoder, "decoder")
	first.Conn.Close()
	eventually(t, "the first has gone", func() bool { return !f.Orchestrator.Health().Serving })
	f.work("second", engine.Config{}, "prefill")
	if got := run(t, f.Node, job); fetchOf(got).FromReplica != "decoder" || got.Usage.CachedTokens < kv.PagePositions {
		t.Errorf("the next turn has %+v", got.Stats.Edges)
	}
}

func TestASplitModelAttractsItsPrefixesAndServesNone(t *testing.T) {
	t.Parallel()
	m := subject{path: testmodel.GGUF(t, "moe", "q8_0")}
	s := startSplit(t, m.path, "auto", engine.Config{}, engine.Config{})
	f := watchFleet(t, s.Node, m, "")
	want := run(t, f.Node, longJob(1))
	f.awaitLabels(s.parts[0], "part0")
	f.work("whole", engine.Config{})
	// A whole worker goes before a ring that has as few jobs, unless the ring holds the prefix.
	time.Sleep(3 * wire.BeatInterval) // until the orchestrator goes by announcements alone
	if got := run(t, f.Node, longJob(1)); got.Stats.Stages[0].Replica != "part0" || got.Usage.CachedTokens != 169 {
		t.Errorf("the job went to %s, with %+v", got.Stats.Stages[0].Replica, got.Usage)
	}
	s.parts[0].Model.RefuseJobs()
	hear(t, f.Node, s.parts[0])
	got := run(t, f.Node, longJob(1))
	if got.Stats.Stages[0].Replica != "whole" || got.Usage.CachedTokens != 0 || !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("the job went to %s, with %+v", got.Stats.Stages[0].Replica, got.Usage)
	}
}
