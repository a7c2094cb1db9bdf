package node_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/kernels"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// subject is what the answers may depend on, beside the jobs.
type subject struct {
	path   string
	kvType kernels.KVType
	sees   bool
}

func (m subject) start(t *testing.T, local node.Local) *node.Node {
	local.Engine.KVType, local.Vision = m.kvType, node.VisionOn
	return start(t, m.path, local)
}

// setting runs jobs on a subject in some way that must not show in their answers.
type setting func(t *testing.T, m subject, jobs []client.Job) []client.Result

// TestSameJobSameTokens is the first rule of the design. A new way to run a job adds its setting here.
func TestSameJobSameTokens(t *testing.T) {
	anyModel := map[string]setting{
		"batch mates":         with(engine.Config{Threads: 1}, "auto"),
		"batches of two":      with(engine.Config{Threads: 1, MaxBatch: 2}, "auto"),
		"three threads":       with(engine.Config{Threads: 3}, "auto"),
		"forty threads":       with(engine.Config{Threads: 40}, "auto"),
		"chunks of 1 by shm":  with(engine.Config{Threads: 1, PrefillChunk: 1}, "shm"),
		"chunks of 7 by nats": with(engine.Config{Threads: 2, PrefillChunk: 7}, "nats"),
		"preemption by nats":  withPreemption("nats", 5),
		"preemption by rank":  withPreemption("auto", 4),
		"partial preemption":  withPartialPreemption,
		"speculation":         withSpeculation,
		"twins":               withTwins,
		"resizes":             withResizes,
		"background":          with(engine.Config{Threads: 1, PrefillChunk: 40, IsUnattended: true}, "auto"),
		"background by shm":   with(engine.Config{Threads: 1, IsUnattended: true}, "shm"),
		"prefix hits":         withPrefixHits("auto"),
		"prefix hits by nats": withPrefixHits("nats"),
		"prefix hits on disk": withPrefixesOnDisk,
		"prefix from a peer":  withPeer("nats", false),
		"inherited prefix":    withPeer("auto", true),
	}
	withExperts := map[string]setting{
		"least cache":           withCache(experts.Options{CacheShare: 0.01}),
		"worker's death":        withDeath,
		"two packs":             withPack,
		"a second worker joins": withJoiningWorker(1),
		"a third worker joins":  withJoiningWorker(2),
		"background with the least cache": with(
			engine.Config{Threads: 1, IsUnattended: true, Experts: experts.Options{CacheShare: 0.01}}, "auto"),
	}
	for _, name := range policy.Names() {
		withExperts["policy "+name] = withCache(experts.Options{CacheShare: 0.4, Policy: name, Prefetch: experts.Off})
	}
	for _, mode := range []string{experts.PrefetchLayer, experts.PrefetchAll} {
		withExperts["prefetch "+mode] = withCache(experts.Options{CacheShare: 0.6, Prefetch: mode})
	}

	const common = `"logprobs":2,"ignore_eos":true,"date":"2025-01-02"`
	jobs := []client.Job{
		parseJob(t, `{"prompt":"Why is the sky blue?","max_tokens":24,"temperature":0,%s}`, common),
		parseJob(t, `{"prompt":%q,"max_tokens":12,"seed":1,%s}`, strings.Repeat("A longer prompt. ", 6), common),
		parseJob(t, `{"prompt":[7],"max_tokens":32,"seed":2,"temperature":1.5,"top_k":0,"top_p":0.9,"min_p":0.01,%s}`, common),
		parseJob(t, `{"prompt":"日本 🙂","max_tokens":20,"seed":3,"repetition_penalty":1.3,"presence_penalty":0.5,"frequency_penalty":0.5,%s}`, common),
		parseJob(t, `{"prompt":"Stop","max_tokens":20,"seed":4,"stop":["e ","th"],%s}`, common),
		parseJob(t, `{"prompt":%q,"prompt_logprobs":2,"max_tokens":20,"seed":5,%s}`, strings.Repeat("Score this. ", 8), common),
		parseJob(t, `{"prompt":"Go on","max_tokens":20,"seed":6,"min_tokens":9,"stop_token_ids":[9],"logit_bias":{"9":50},%s}`, common),
		parseJob(t, `{"messages":[{"role":"user","content":"Count"},{"role":"assistant","content":"1,"}],"max_tokens":12,"seed":7,
			"response_format":{"type":"regex","regex":"1, [a-z]{99}"},"logprobs":2,"date":"2025-01-02"}`),
		// Drafts are right for some tokens of these, and wrong for others.
		parseJob(t, `{"prompt":[7,7,7,7,7,7,7,7,7,7,7,7],"max_tokens":30,"seed":8,"temperature":2,"logit_bias":{"7":100,"8":96},%s}`, common),
		parseJob(t, `{"prompt":"Sign","max_tokens":30,"seed":9,"logprobs":2,
			"response_format":{"type":"regex","regex":"[ab]: 0123456789, [ab]: the end of the line"}}`),
	}
	type trial struct {
		model    string
		subject  subject
		settings map[string]setting
	}
	moe, dense := subject{path: testmodel.GGUF(t, "moe", "q8_0")}, subject{path: testmodel.GGUF(t, "dense", "bf16")}
	trials := []trial{{"moe", moe, anyModel}, {"moe", moe, withExperts}, {"dense", dense, anyModel}}
	withQuantizedKV := func(name string, m subject, all map[string]setting, chosen ...string) {
		settings := map[string]setting{}
		for _, name := range chosen {
			settings[name] = all[name]
		}
		trials = append(trials, trial{name + " with q8_0 KV", subject{path: m.path, kvType: kernels.KVQ8}, settings})
	}
	withQuantizedKV("moe", moe, anyModel, "three threads", "chunks of 1 by shm", "preemption by nats", "speculation", "twins",
		"background", "prefix hits", "prefix hits on disk", "prefix from a peer")
	withState := []string{
		"gpt_oss", "qwen3_5_moe", "qwen3next", "nemotron_h_moe", "gemma4_moe", "qwen4exp", "inkling2", "inkling2_loop", "deepseek4", "glm5-next",
	}
	for _, family := range testmodel.Families() {
		settings := map[string]setting{"by shm": anyModel["chunks of 1 by shm"], "by nats": anyModel["chunks of 7 by nats"]}
		settings["background"], settings["speculation"] = anyModel["background"], withSpeculation
		settings["resizes"] = withResizes
		if slices.Contains(withState, family) {
			settings["batch mates"], settings["preemption by rank"] = anyModel["batch mates"], anyModel["preemption by nats"]
			settings["partial preemption"], settings["twins"] = withPartialPreemption, withTwins
			settings["saved states"], settings["saved states by nats"] = withSavedStates("auto"), withSavedStates("nats")
			settings["saved states on disk"], settings["prefetch"] = withPrefixesOnDisk, withExperts["prefetch "+experts.PrefetchLayer]
			settings["state from a peer"], settings["inherited state"] = withPeer("shm", false), anyModel["inherited prefix"]
		}
		if !slices.Contains([]string{"qwen2", "qwen3", "llama3", "qwen3_5", "gemma4"}, family) { // the dense ones
			settings["least cache"], settings["worker's death"] = withExperts["least cache"], withDeath
		}
		if slices.Contains([]string{"glm4moe", "minimax-m2", "deepseek2"}, family) {
			settings["prefix hits"] = anyModel["prefix hits"]
		}
		path, _, _ := testmodel.Family(t, family)
		trials = append(trials, trial{family, subject{path: path}, settings})
		if family == "deepseek2" { // its pages hold latent heads
			for _, name := range []string{"three threads", "batch mates", "preemption by nats"} {
				settings[name] = anyModel[name]
			}
			withQuantizedKV(family, subject{path: path}, settings, "speculation", "by nats", "prefix hits")
		}
		if family == "gemma4_moe" { // its ring buffers hold KV too
			withQuantizedKV(family, subject{path: path}, settings, "speculation", "saved states by nats", "state from a peer")
		}
	}
	counting := subject{path: testmodel.Counting(t, "qwen3_5_moe_head", testmodel.ReadsHidden)}
	trials = append(trials, trial{"right prediction head", counting,
		map[string]setting{"speculation": withSpeculation, "by nats": anyModel["chunks of 7 by nats"]}})
	for _, family := range seeingFamilies() {
		settings := map[string]setting{"by nats": with(engine.Config{Threads: 2, PrefillChunk: 24}, "nats")}
		for _, name := range []string{"batch mates", "background by shm", "preemption by nats", "preemption by rank", "partial preemption", "resizes"} {
			settings[name] = anyModel[name]
		}
		settings["prefix from a peer"] = anyModel["prefix from a peer"]
		settings["again"] = func(t *testing.T, m subject, jobs []client.Job) []client.Result { return runAgain(t, m, "auto", jobs) }
		settings["split by shm"], settings["split by nats"] = withParts("shm", 0), withParts("nats", 24)
		if family != "llama3" {
			settings["worker's death"] = withDeath
		}
		if family == "qwen3_5_moe" {
			settings["a second worker joins"] = withJoiningWorker(1)
		}
		trials = append(trials, trial{family + " with pictures", subject{path: testmodel.Seeing(t, family), sees: true}, settings})
	}
	hasRun := map[string]bool{}
	for number, c := range trials {
		m, jobs := c.subject, jobs
		if m.sees {
			jobs = jobsWithPictures(t)
		}
		alone := m.start(t, node.Local{Engine: engine.Config{
			Threads: 1, Prefix: engine.PrefixOptions{IsOff: true}, IsSpeculationOff: true,
		}})
		var want []client.Result
		for _, job := range jobs {
			want = append(want, run(t, alone, job))
		}
		for position, name := range slices.Sorted(maps.Keys(c.settings)) {
			// The short form has every setting and every model, and about a third of their pairs.
			if testing.Short() && hasRun[name] && position%3 != number%min(3, len(c.settings)) {
				continue
			}
			hasRun[name] = true
			t.Run(c.model+" "+name, func(t *testing.T) {
				t.Parallel()
				for i, got := range c.settings[name](t, m, jobs) {
					want := want[i]
					got.ID, got.Stats, got.Seed = want.ID, want.Stats, want.Seed // the greedy job has any seed
					if got.Usage != nil {
						got.Usage.CachedTokens = 0
					}
					if diff := cmp.Diff(want, got); diff != "" {
						t.Errorf("job %d differs from its run alone:\n%.2000s", i, diff)
					}
				}
			})
		}
	}
}

func with(config engine.Config, transfer string) setting {
	return func(t *testing.T, m subject, jobs []client.Job) []client.Result {
		results := runTogether(t, m.start(t, node.Local{Engine: config, Worker: stages.Config{Transfer: transfer}}), jobs)
		if want := strings.Replace(transfer, "auto", "local", 1); !t.Failed() && results[0].Stats.Edges[0].Transport != want {
			t.Errorf("the hand-off went by %s", results[0].Stats.Edges[0].Transport)
		}
		return results
	}
}

// withParts runs the jobs twice on a model in two parts, and returns the second results.
func withParts(transfer string, chunk int) setting {
	return func(t *testing.T, m subject, jobs []client.Job) []client.Result {
		s := startSplit(t, m.path, transfer, engine.Config{PrefillChunk: chunk}, engine.Config{PrefillChunk: chunk})
		first := runTogether(t, s.Node, jobs)
		waitUntilIdle(t, s.parts[0])
		again := runTogether(t, s.Node, jobs)
		for i := range first {
			if !slices.Equal(first[i].Tokens, again[i].Tokens) {
				t.Errorf("job %d gives %v, and then %v", i, first[i].Tokens, again[i].Tokens)
			}
		}
		return again
	}
}

// withSpeculation runs each job alone, which leaves most room for drafts. The other settings have speculation too.
func withSpeculation(t *testing.T, m subject, jobs []client.Job) (results []client.Result) {
	n := m.start(t, node.Local{Engine: engine.Config{Threads: 1}})
	var sum metrics.Stage
	for _, job := range slices.Backward(jobs) { // the first draft does not depend on a clock
		results = append(results, run(t, n, job))
		sum.Add(results[len(results)-1].Stats.Stages[1])
	}
	if sum.AcceptedTokens == 0 || sum.AcceptedTokens > sum.DraftedTokens {
		t.Errorf("%d of %d drafts were accepted", sum.AcceptedTokens, sum.DraftedTokens)
	}
	slices.Reverse(results)
	return results
}

// runAgain runs the jobs twice, and returns the second results.
func runAgain(t *testing.T, m subject, transfer string, jobs []client.Job) []client.Result {
	n := m.start(t, node.Local{Engine: engine.Config{Threads: 1}, Worker: stages.Config{Transfer: transfer}})
	runTogether(t, n, jobs)
	waitUntilIdle(t, n)
	return runTogether(t, n, jobs)
}

// withSavedStates is withPrefixHits for a model with a state, which resumes only where it saved one.
func withSavedStates(transfer string) setting {
	return func(t *testing.T, m subject, jobs []client.Job) []client.Result {
		results := runAgain(t, m, transfer, jobs)
		if long := results[1].Usage; long == nil || long.CachedTokens < kv.PagePositions {
			t.Errorf("the long prompt has usage %+v", long)
		}
		return results
	}
}

// withPrefixHits runs the jobs a second time, when all but each prompt's last token is cached.
func withPrefixHits(transfer string) setting {
	return func(t *testing.T, m subject, jobs []client.Job) []client.Result {
		results := runAgain(t, m, transfer, jobs)
		for i, r := range results {
			isScored := jobs[i].PromptLogprobs != nil // and so computed whole
			if r.Usage == nil || !isScored && r.Usage.CachedTokens != r.Usage.PromptTokens-1 {
				t.Errorf("job %d has usage %+v", i, r.Usage)
			}
		}
		return results
	}
}

// withPrefixesOnDisk runs the jobs again after a restart.
func withPrefixesOnDisk(t *testing.T, m subject, jobs []client.Job) []client.Result {
	prefix := engine.PrefixOptions{DiskBytes: 64 << 20, Dir: t.TempDir()}
	local := node.Local{Engine: engine.Config{Threads: 1, KVType: m.kvType, Prefix: prefix}}
	before, err := node.StartLocal(t.Context(), open(t, m.path), local)
	check(t, err)
	runTogether(t, before, jobs)
	before.Close()
	results := runTogether(t, m.start(t, local), jobs)
	if long := results[1].Usage; long == nil || long.CachedTokens < kv.PagePositions {
		t.Errorf("the long prompt has usage %+v", long)
	}
	return results
}

func withCache(options experts.Options) setting {
	return func(t *testing.T, m subject, jobs []client.Job) []client.Result {
		n := m.start(t, node.Local{Engine: engine.Config{Threads: 1, Experts: options}})
		results := runTogether(t, n, jobs)
		if cache := n.Model.Engine.Snapshot().ExpertCache; cache.BytesRead <= cache.ModelBytes ||
			cache.Packed != (options.Pack != "") {
			t.Errorf("the setting had no effect: %+v, packed: %v", cache.Experts, cache.Packed)
		}
		return results
	}
}

func withPack(t *testing.T, m subject, jobs []client.Job) []client.Result {
	file := open(t, m.path)
	defer file.Close()
	described, err := model.Describe(file)
	check(t, err)
	shape, pack := described.ExpertShape, filepath.Join(t.TempDir(), "experts.pack")
	const layers = 3
	for _, path := range []string{pack, pack + "2"} {
		check(t, experts.WritePack(t.Context(), file, shape, path, profile.Unclustered(layers, shape.Experts), progress.Reporter{}))
	}
	return withCache(experts.Options{CacheShare: 0.4, Pack: pack, PackCopies: []string{pack + "2"}})(t, m, jobs)
}

// tightNode is a node whose KV has three pages.
type tightNode struct {
	*node.Node
	hasPreempted atomic.Bool
}

// Write takes the engine's log.
func (n *tightNode) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "gives up KV") {
		n.hasPreempted.Store(true)
	}
	return len(line), nil
}

func startWithLeastMemory(t *testing.T, m subject, transfer string, maxBatch int) *tightNode {
	config := engine.Config{Threads: 1, MaxBatch: maxBatch, Context: 3 * kv.PagePositions, MemoryBytes: 1, KVType: m.kvType}
	_, err := node.StartLocal(t.Context(), open(t, m.path), node.Local{Engine: config, Vision: node.VisionOn})
	little, ok := errors.AsType[*planner.TooLittleMemoryError](err)
	if !ok {
		t.Fatalf("one byte of memory gives %v", err)
	}
	config.MemoryBytes = little.LeastBytes
	n := &tightNode{}
	config.Log = slog.New(slog.NewTextHandler(n, &slog.HandlerOptions{Level: slog.LevelDebug}))
	n.Node = m.start(t, node.Local{Engine: config, Worker: stages.Config{Transfer: transfer}})
	return n
}

// runUntilPreempted repeats the jobs until one has given up pages. The first two get a head start.
func runUntilPreempted(t *testing.T, n *tightNode, jobs []client.Job) []client.Result {
	for began := time.Now(); time.Since(began) < time.Minute; {
		first := make(chan []client.Result, 1)
		go func() { first <- runTogether(t, n.Node, jobs[:2]) }()
		for len(first) == 0 && n.Model.Engine.Snapshot().KVBytes == 0 {
			time.Sleep(100 * time.Microsecond)
		}
		rest := runTogether(t, n.Node, jobs[2:])
		results := append(<-first, rest...)
		if n.hasPreempted.Load() {
			return results
		}
	}
	t.Fatal("no job gave up its pages")
	return nil
}

// withPreemption has KV for one job at a time. Each job goes before all earlier ones, which give up their pages.
func withPreemption(transfer string, maxBatch int) setting {
	return func(t *testing.T, m subject, jobs []client.Job) []client.Result {
		jobs = slices.Clone(jobs)
		for i := range jobs {
			jobs[i].Priority = -i
		}
		return runUntilPreempted(t, startWithLeastMemory(t, m, transfer, maxBatch), jobs)
	}
}

// withPartialPreemption runs the jobs while sequences of a better rank keep taking one page.
func withPartialPreemption(t *testing.T, m subject, jobs []client.Job) []client.Result {
	n := startWithLeastMemory(t, m, "auto", 2)
	ctx, stop := context.WithCancel(t.Context())
	var intruders sync.WaitGroup
	defer intruders.Wait()
	defer stop()
	for range 2 { // which leaves one page to a job that needs two
		intruders.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				s, steps := n.Model.Engine.NewSequenceFor(rank.Owner{Priority: -1}), 0
				_, err := s.Extend(ctx, []int32{1}, func([]float32) (int32, bool) { steps++; return 1, steps < 3 })
				s.Release()
				if err != nil && ctx.Err() == nil {
					t.Error(err)
				}
			}
		})
	}
	return runUntilPreempted(t, n, jobs)
}

// withTwins sends each job three times at once, and returns the results of those that computed least.
func withTwins(t *testing.T, m subject, jobs []client.Job) (results []client.Result) {
	n := m.start(t, node.Local{Engine: engine.Config{Threads: 1, PrefillChunk: 7}})
	for _, job := range jobs {
		copies := runTogether(t, n, []client.Job{job, job, job})
		if t.Failed() {
			t.FailNow()
		}
		results = append(results, slices.MaxFunc(copies, func(a, b client.Result) int {
			return a.Usage.CachedTokens - b.Usage.CachedTokens
		}))
	}
	if long := results[1].Usage; long.CachedTokens == 0 {
		t.Errorf("the long prompt has usage %+v", long)
	}
	return results
}

// withDeath cuts a worker off, without a word, while its jobs are in mid-answer.
func withDeath(t *testing.T, m subject, jobs []client.Job) []client.Result {
	hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
	check(t, err)
	defer hub.Close()
	check(t, hub.Orchestrate(orchestrator.Config{}))
	work := func(options experts.Options) *node.Node {
		n, err := node.Connect(node.Config{Remote: broker.Remote{URL: hub.URL()}})
		check(t, err)
		config := engine.Config{Threads: 1, KVType: m.kvType, Experts: options}
		file := open(t, m.path)
		sight, err := node.OpenSight(file, node.VisionOn, vision.Options{}, node.AllStages(), config)
		check(t, err)
		loaded, err := node.LoadSeeing(t.Context(), file, sight, node.AllStages(), config)
		check(t, err)
		check(t, n.Work(loaded, stages.Config{}))
		return n
	}

	// The victim reads experts in every step, and its disk hangs after a number of reads.
	disk := &hangingDisk{hung: make(chan struct{})}
	disk.readsLeft.Store(400)
	if strings.HasPrefix(filepath.Base(m.path), "nemotron") { // few of its layers have experts, so all jobs may need fewer
		disk.readsLeft.Store(200)
	}
	var release context.CancelFunc
	disk.until, release = context.WithCancel(t.Context())
	victim := work(experts.Options{CacheShare: 0.01, WrapReader: disk.wrap})
	defer victim.Close()
	defer release()

	finished := make(chan []client.Result, 1)
	go func() { finished <- runTogether(t, hub, jobs) }()
	select {
	case <-disk.hung:
	case <-finished:
		t.Fatal("the jobs ended before the worker did")
	}
	check(t, victim.Conn.Flush())
	victim.Conn.Close()
	defer work(experts.Options{}).Close()
	results := <-finished
	if !t.Failed() && !slices.ContainsFunc(results, func(r client.Result) bool { return r.Stats.E2E.Retries > 0 }) {
		t.Error("no job was moved")
	}
	return results
}

type hangingDisk struct {
	readsLeft atomic.Int64
	hung      chan struct{}
	once      sync.Once
	until     context.Context
}

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

func (d *hangingDisk) wrap(file io.ReaderAt) io.ReaderAt {
	return readerFunc(func(p []byte, offset int64) (int, error) {
		if d.readsLeft.Add(-1) < 0 {
			d.once.Do(func() { close(d.hung) })
			<-d.until.Done()
		}
		return file.ReadAt(p, offset)
	})
}
