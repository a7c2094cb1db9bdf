package node_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/encode"
)

// split is an orchestrator, and a node for each part of a model.
type split struct {
	*node.Node
	parts []*node.Node
}

// startSplit runs a part for each config until the test ends, and returns once a job would run.
func startSplit(t *testing.T, path, transfer string, configs ...engine.Config) split {
	t.Helper()
	hub := startHub(t)
	s, segments := split{Node: hub}, t.TempDir()
	for i, config := range configs {
		layers, err := model.ParseSelection(fmt.Sprintf("%d/%d", i+1, len(configs)))
		check(t, err)
		config.Threads, config.Layers = 1, layers
		n, file, names := connectTo(t, hub), open(t, path), append(node.EngineStages(), encode.Name)
		loaded, err := node.LoadSeeing(t.Context(), file, openSight(t, file, node.VisionAuto, vision.Options{}, names, config), names, config)
		check(t, err)
		check(t, n.Work(loaded, stages.Config{Replica: fmt.Sprint("part", i), Transfer: transfer, SegmentDir: segments}))
		s.parts = append(s.parts, n)
	}
	eventually(t, "a job would run", func() bool { return hub.Orchestrator.Health().Serving })
	return s
}

// eventually polls, for a state that nothing announces.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(time.Minute); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func splitJobs(t *testing.T) []client.Job {
	const common = `"logprobs":2,"ignore_eos":true,"date":"2025-01-02"`
	return []client.Job{
		parseJob(t, `{"prompt":"Why is the sky blue?","max_tokens":16,"seed":1,"temperature":0,%s}`, common),
		parseJob(t, `{"prompt":%q,"max_tokens":8,"seed":2,%s}`, strings.Repeat("A longer prompt. ", 6), common),
		parseJob(t, `{"prompt":[7],"max_tokens":24,"seed":3,"temperature":1.5,%s}`, common),
		parseJob(t, `{"prompt":%q,"prompt_logprobs":2,"max_tokens":2,"seed":4,%s}`, strings.Repeat("Score this. ", 8), common),
	}
}

func sameResults(t *testing.T, got, want []client.Result) {
	t.Helper()
	for i, got := range got {
		got.ID, got.Stats = want[i].ID, want[i].Stats
		if got.Usage != nil {
			got.Usage = &client.Usage{PromptTokens: got.Usage.PromptTokens, CompletionTokens: got.Usage.CompletionTokens}
		}
		if diff := cmp.Diff(want[i], got); diff != "" {
			t.Errorf("job %d differs from its run on one worker:\n%.2000s", i, diff)
		}
	}
}

func runAlone(t *testing.T, path string, jobs []client.Job) []client.Result {
	return runTogether(t, start(t, path, node.Local{Engine: engine.Config{Threads: 1,
		Prefix: engine.PrefixOptions{IsOff: true}}}), jobs)
}

// TestSplitSameJobSameTokens is the first rule for a model in parts. cmd/sluice kills them.
func TestSplitSameJobSameTokens(t *testing.T) {
	t.Parallel()
	paths := map[string]string{"moe": testmodel.GGUF(t, "moe", "q8_0"), "dense": testmodel.GGUF(t, "dense", "bf16")}
	for _, family := range testmodel.Families() {
		paths[family], _, _ = testmodel.Family(t, family)
	}
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			jobs, file := splitJobs(t), open(t, path)
			defer file.Close()
			described, err := model.Describe(file)
			check(t, err)
			want := runAlone(t, path, jobs)
			for parts := 2; parts <= min(3, described.Layers-len(described.JoinedLayers())); parts++ {
				for transfer, config := range map[string]engine.Config{
					"shm":  {},
					"nats": {PrefillChunk: 7, Experts: experts.Options{CacheShare: 0.01}},
				} {
					s := startSplit(t, path, transfer, slices.Repeat([]engine.Config{config}, parts)...)
					results := runTogether(t, s.Node, jobs)
					sameResults(t, results, want)
					if !t.Failed() {
						checkHops(t, results[0].Stats, parts, transfer)
					}
				}
			}
		})
	}
}

func checkHops(t *testing.T, stats *metrics.Stats, parts int, transfer string) {
	t.Helper()
	if runtime.GOOS == "windows" {
		transfer = "nats"
	}
	counts := map[string]int{}
	for _, edge := range stats.Edges {
		counts[edge.Transport]++
	}
	// Both prefill and decode go round the ring, and the KV passes between them by reference.
	if want := map[string]int{transfer: 2 * parts, "local": 1}; !maps.Equal(counts, want) {
		t.Errorf("the edges go by %v, want %v", counts, want)
	}
}

func TestSplitHasAPrefixCache(t *testing.T) {
	t.Parallel()
	path, jobs := testmodel.GGUF(t, "moe", "q8_0"), splitJobs(t)
	s := startSplit(t, path, "auto", engine.Config{}, engine.Config{}, engine.Config{})
	runTogether(t, s.Node, jobs)
	eventually(t, "the jobs are released", func() bool { return s.parts[0].Model.Engine.Snapshot().Sequences == 0 })
	results := runTogether(t, s.Node, jobs)
	sameResults(t, results, runAlone(t, path, jobs))
	for i, r := range results {
		isScored := jobs[i].PromptLogprobs != nil // which needs the logits of every position
		if r.Usage == nil || !isScored && r.Usage.CachedTokens != r.Usage.PromptTokens-1 {
			t.Errorf("job %d has usage %+v", i, r.Usage)
		}
	}
}

func TestCancelFreesEveryPart(t *testing.T) {
	t.Parallel()
	config := engine.Config{Prefix: engine.PrefixOptions{IsOff: true}}
	s := startSplit(t, testmodel.GGUF(t, "moe", "q8_0"), "auto", config, config, config)
	holders := func() (count int) {
		for _, n := range s.parts {
			if held := n.Model.Engine.Snapshot(); held.KVBytes+held.KVIdleBytes > 0 {
				count++
			}
		}
		return count
	}
	eventually(t, "a job is cancelled while every part has its KV", func() bool { // on a busy machine it may end first
		held := 0
		result := s.Orchestrator.Run(t.Context(), parseJob(t, `{"prompt":"Hi","ignore_eos":true,"stream":true}`),
			func(client.Delta) error {
				held = holders()
				return context.Canceled
			})
		return errors.Is(result.Err(), client.ErrCancelled) && held == len(s.parts)
	})
	eventually(t, "no part has KV", func() bool { return holders() == 0 })
}

func TestSplitIsAsSmallAsItsSmallestPart(t *testing.T) {
	t.Parallel()
	const context = 100
	s := startSplit(t, testmodel.GGUF(t, "moe", "q8_0"), "auto", engine.Config{}, engine.Config{Context: context})
	if _, got := s.Orchestrator.Model(); got != context {
		t.Errorf("the orchestrator knows a context of %d", got)
	}
	if got := run(t, s.Node, parseJob(t, `{"prompt":"Hi","ignore_eos":true}`)); got.Usage == nil ||
		got.Usage.PromptTokens+len(got.Tokens) != context {
		t.Errorf("a job without a limit has usage %+v", got.Usage)
	}
	if stages := s.parts[1].Model.Stages(); stages != nil {
		t.Errorf("the follower runs %v", stages)
	}
	eventually(t, "the stats have the follower, with its memory", func() bool {
		return slices.ContainsFunc(s.Orchestrator.Metrics().Summary().Workers, func(w metrics.Worker) bool {
			return w.Replica == "part1" && w.Leader == "part0" && w.State == "" && w.Engine != nil && w.Engine.ExpertCache != nil
		})
	})
}

func TestSplitRefusesEdits(t *testing.T) {
	t.Parallel()
	s := startSplit(t, testmodel.GGUF(t, "moe", "q8_0"), "auto", engine.Config{}, engine.Config{})
	batch := client.New(s.Conn, "").NewBatch()
	defer batch.Close()
	check(t, batch.Add("a", parseJob(t, "Hi")))
	if _, err := batch.Prefill(t.Context(), client.All(), client.Sampling{}); !errors.Is(err, client.ErrInvalidEdit) ||
		!strings.Contains(err.Error(), "split by --layers") {
		t.Errorf("got %v", err)
	}
}
