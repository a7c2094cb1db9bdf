//go:build integration && unix

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/synth"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/advice"
)

// TestEveryKindOfAdviceWorksAsPrinted reaches each limit, follows the advice, and sees the cause go. It compares the counts behind
// a ledger's entry, since times vary. Each trial also has jobs that do not reach the limit, and must get no such advice.
func TestEveryKindOfAdviceWorksAsPrinted(t *testing.T) {
	t.Parallel()
	trials := map[advice.Kind]struct {
		name string
		run  func(*testing.T, advice.Kind)
	}{
		advice.StartStage: {"stage", tryStartStage}, advice.StartPart: {"part", tryStartPart}, advice.AddWorker: {"worker", tryAddWorker},
		advice.MaxBatch: {"max-batch", tryMaxBatch}, advice.KVMemory: {"kv", tryKVMemory}, advice.Pack: {"pack", tryPack},
		advice.ExpertCache: {"expert-cache", tryExpertCache}, advice.ModelMemory: {"models", tryModelMemory},
		advice.Threads: {"threads", tryThreads}, advice.Transfer: {"transfer", tryTransfer}, advice.MoveLayers: {"layers", tryMoveLayers},
		advice.DrainTimeout: {"drain-timeout", tryDrainTimeout}, advice.VRAM: {"vram", tryVRAM}, advice.Hybrid: {"hybrid", tryHybrid},
		advice.SpreadPrompts: {"prompts", trySpreadPrompts}, advice.ImageTokens: {"images", tryImageTokens},
		advice.QueueLimit: {"queue-limit", tryQueueLimit}, advice.UsePack: {"new-pack", tryUsePack},
	}
	for kind := advice.Finding + 1; kind < advice.Kinds; kind++ {
		trial, exists := trials[kind]
		if !exists {
			t.Fatalf("advice of kind %d has no trial", kind)
		}
		t.Run(trial.name, func(t *testing.T) {
			t.Parallel()
			trial.run(t, kind)
		})
	}
}

// provoke repeats work until the server prints a kind of advice, since workers announce their figures only every two seconds.
func (r *rig) provoke(kind advice.Kind, work func() []metrics.RecentRequest) (text string, jobs []metrics.RecentRequest) {
	r.Helper()
	eventually(r, "the advice is given", func() bool {
		jobs = work()
		text = r.printed(kind)
		return text != ""
	})
	return text, jobs
}

func (r *rig) sender(l burst) func() []metrics.RecentRequest {
	return func() []metrics.RecentRequest { return r.send(l) }
}

func (r *rig) wantNone(kind advice.Kind, entry string, jobs []metrics.RecentRequest) {
	r.Helper()
	if text := blame(entry, kind, pipelineOf(r.summary(), r.front.url("nats")), jobs); text != "" {
		r.Errorf("no limit was reached, and the advice is: %s", text)
	}
}

// wantLess demands that the later jobs succeeded, with at most so much of what the earlier ones had.
func wantLess(t *testing.T, share float64, before, after []metrics.RecentRequest, count func(metrics.RecentRequest) float64) {
	t.Helper()
	var was, is float64
	for _, job := range before {
		was += count(job)
	}
	for _, job := range after {
		is += count(job)
		if job.ErrorCode != "" {
			t.Errorf("a job failed with %s", job.ErrorCode)
		}
	}
	if was == 0 || len(after) == 0 || is > share*was {
		t.Errorf("the count went from %v to %v, in %d jobs", was, is, len(after))
	}
}

func heldUp(job metrics.RecentRequest) float64 { return float64(len(job.Evidence.Holdup.Cause)) }

var oneShortJob = burst{requests: 1, choices: 1, promptTokens: 4, maxTokens: 2}

func tryStartStage(t *testing.T, kind advice.Kind) {
	r := newRig(t, nil)
	template := filepath.Join(filepath.Dir(r.model), "own.jinja")
	check(t, os.WriteFile(template, []byte("{{ messages[0].content }}!"), 0o600))
	r.orchestrate("--no-worker-timeout", "1ms")
	r.start("a", "worker", "--stage", "prefill", "--model", "chat="+r.model, "--kv-type", "q8_0", "--chat-template", template)
	r.supplyWorker(kind)
}

func tryStartPart(t *testing.T, kind advice.Kind) {
	r := newRig(t, func(m *synth.Model) { m.Layers = 3 })
	r.orchestrate("--no-worker-timeout", "1ms")
	r.start("a", "worker", "--layers", "1", "--kv-type", "q8_0")
	r.supplyWorker(kind)
}

// supplyWorker follows the advice that is kept with a job which found no worker.
func (r *rig) supplyWorker(kind advice.Kind) {
	text, before := r.provoke(kind, r.sender(oneShortJob))
	explanation := sluice(r, "explain", before[0].ID, "--nats", r.front.url("nats")).stdout
	if !strings.Contains(explanation, " sluice "+printedCommand.FindStringSubmatch(text)[1]+"\n") || strings.Contains(explanation, filepath.Dir(r.model)) {
		r.Errorf("want %q, and no folder, in\n%s", text, explanation)
	}
	r.follow(strings.Join(r.summary().Advice, " "))
	r.front.awaitServing()
	wantLess(r.T, 0, before, r.send(oneShortJob), heldUp)
	r.wantNone(kind, "queue", before)
}

func tryMaxBatch(t *testing.T, kind advice.Kind) {
	r := newRig(t, nil)
	flags := []string{"--max-batch", "1", "--prefill-chunk", "8"} // so that a larger batch needs more memory
	r.start("a", append([]string{"serve", "--memory", r.leastMemory(flags...)}, flags...)...)
	r.makeRoom(kind, burst{requests: 1, choices: 24, promptTokens: 4, maxTokens: 4})

	r.start("a", "serve") // whose batches from the queue are larger than its decode steps
	queued := r.row("a").Engine.Setup.MaxQueued
	r.makeRoom(kind, burst{requests: 1, choices: 60, promptTokens: 4, maxTokens: 4})
	if now := r.row("a").Engine.Setup.MaxQueued; queued <= 64 || now < queued {
		t.Errorf("a batch had %d jobs at once, and now has %d", queued, now)
	}
}

func tryAddWorker(t *testing.T, kind advice.Kind) {
	r := newRig(t, func(m *synth.Model) { m.Layers, m.Hidden, m.FeedForward = 1, 128, 32 })
	r.start("a", "serve", "--max-batch", "128")
	r.makeRoom(kind, burst{requests: 3, choices: 48, promptTokens: 4, maxTokens: 32})
}

// makeRoom follows the advice for a crowd that has to queue.
func (r *rig) makeRoom(kind advice.Kind, crowd burst) {
	text, before := r.provoke(kind, r.sender(crowd))
	r.follow(text)
	after := r.send(crowd)
	wantLess(r.T, 0, before, after, heldUp)
	r.wantNone(kind, "queue", after)
}

func tryKVMemory(t *testing.T, kind advice.Kind) {
	r := newRig(t, func(m *synth.Model) { m.KVHeads, m.FeedForward, m.Layers = 4, 32, 4 })
	r.start("a", "serve", "--memory", r.leastMemory())
	crowd := burst{requests: 1, choices: 8, promptTokens: 4, maxTokens: 100}
	text, before := r.provoke(kind, r.sender(crowd))
	for _, apply := range []func(string){r.runCommands, r.follow} {
		apply(text)
		after := r.send(crowd)
		wantLess(t, 0, before, after, func(job metrics.RecentRequest) float64 { return float64(job.Evidence.KVWantedTokens) })
		r.wantNone(kind, "batch_wait", after)
	}
}

func manyExperts(m *synth.Model) { m.Experts, m.TopK = 48, 4 }

var oneLongerJob = burst{requests: 1, choices: 1, promptTokens: 1, maxTokens: 48, isRepeated: true}

func tryExpertCache(t *testing.T, kind advice.Kind) {
	r := newRig(t, manyExperts)
	flags := []string{"--expert-cache", "20%", "--prefetch", "off"}
	r.start("a", append([]string{"serve", "--memory", r.leastMemory(flags...)}, flags...)...)
	misses := func(job metrics.RecentRequest) float64 { return float64(job.Decoding.ExpertMisses) }
	r.send(oneLongerJob)
	text, before := r.provoke(kind, r.sender(oneLongerJob))
	if !strings.Contains(text, "--memory") {
		t.Errorf("a larger cache needs a larger budget: %s", text)
	}
	for _, apply := range []func(string){r.runCommands, r.follow} { // a resize, and then a restart
		apply(text)
		r.send(oneLongerJob)
		wantLess(t, 0.75, before, r.send(oneLongerJob), misses)
	}

	r.restart("a", "--memory", "1GiB", "--expert-cache", "100%", "--expert-profile", "off")
	r.wantNone(kind, "expert_wait", r.send(oneLongerJob))
}

// tryPack counts the reads of a miss, and makes each take a millisecond of a disk that does one at a time.
func tryPack(t *testing.T, kind advice.Kind) {
	r := newRig(t, manyExperts)
	r.start("a", "serve", "--expert-cache", "20%")
	text, _ := r.provoke(kind, r.sender(oneLongerJob))
	if strings.Contains(text, r.cacheDir) {
		t.Errorf("every caller is told the server's folder: %s", text)
	}
	onSlowDisk := func() (reads int, waitMS float64) {
		disk := &slowDisk{}
		config := engineConfig(r, "", "--expert-cache", "20%", "--expert-profile", "off")
		config.Experts.CacheDir, config.Experts.WrapReader = r.cacheDir, func(file io.ReaderAt) io.ReaderAt { return fileOn{disk, file} }
		result, _ := r.runTwice(config, 4)
		return disk.reads, result.Stats.Ledger["expert_wait"]
	}
	readsBefore, waitBeforeMS := onSlowDisk()
	r.follow(text)
	eventually(t, "the wait is shorter", func() bool { // a loaded machine can only make it longer
		reads, waitMS := onSlowDisk()
		if reads > readsBefore/2 {
			t.Fatalf("reads went from %d to %d", readsBefore, reads)
		}
		return waitMS < 0.75*waitBeforeMS
	})
}

type slowDisk struct {
	sync.Mutex
	reads int
}

type fileOn struct {
	disk *slowDisk
	file io.ReaderAt
}

func (f fileOn) ReadAt(p []byte, offset int64) (int, error) {
	f.disk.Lock()
	f.disk.reads++
	time.Sleep(time.Millisecond)
	f.disk.Unlock()
	return f.file.ReadAt(p, offset)
}

func tryUsePack(t *testing.T, kind advice.Kind) {
	r := newRig(t, manyExperts)
	r.start("a", "serve", "--expert-cache", "20%")
	r.wantNone(kind, "expert_wait", r.send(oneLongerJob))
	sluice(t, "experts", "pack", "--model", r.model, "--cache-dir", r.cacheDir).succeeded(t)
	_, jobs := r.provoke(kind, r.sender(oneLongerJob))
	r.wantNone(advice.Pack, "expert_wait", jobs)
	r.restart("a")
	if !r.row("a").Engine.ExpertCache.Packed {
		t.Error("the worker does not read the pack")
	}
	r.wantNone(kind, "expert_wait", r.send(oneLongerJob))
}

func trySpreadPrompts(t *testing.T, kind advice.Kind) {
	r := newRig(t, nil)
	r.start("a", "serve")
	jobs := client.New(connect(t, r.front.url("nats")), "")
	// The chat lasts from before the long prompt until that is answered.
	var long client.Result
	chatBesidePrompt := func() []metrics.RecentRequest {
		r.prompts++
		chat := client.Job{ID: fmt.Sprint("chat-", r.prompts), Prompt: client.Prompt{Tokens: []int32{7}}, MaxTokens: new(2000), IgnoreEOS: true}
		_, err := jobs.Stream(t.Context(), chat, func(client.Delta) (err error) {
			prompt := client.Prompt{Tokens: slices.Repeat([]int32{int32(r.prompts % 250)}, 1000)}
			long, err = jobs.Submit(t.Context(), client.Job{Prompt: prompt, MaxTokens: new(1)})
			return cmp.Or(err, io.EOF)
		})
		if !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		var recent []metrics.RecentRequest
		eventually(t, "the chat has ended", func() bool {
			recent = slices.DeleteFunc(r.summary().Recent, func(job metrics.RecentRequest) bool { return job.ID != chat.ID })
			return len(recent) > 0
		})
		return recent
	}
	// On a loaded machine the chat may end before the prompt arrives.
	eventually(t, "the prompt is named", func() bool {
		rival := chatBesidePrompt()[0].Evidence.Rival
		return rival.Job == long.ID
	})
	text, _ := r.provoke(kind, chatBesidePrompt)
	r.follow(text)
	var after []metrics.RecentRequest
	eventually(t, "the chat and the prompt have a worker each", func() bool {
		after = chatBesidePrompt()
		return long.Stats.Stages[0].Replica != after[0].Evidence.Replicas["decode"]
	})
	r.wantNone(kind, "batch_wait", after)
}

func tryImageTokens(t *testing.T, kind advice.Kind) {
	r := newRig(t, nil)
	r.model = testmodel.Seeing(t, "qwen3_5_moe")
	r.start("a", "serve")
	look := func(width, height int) []metrics.RecentRequest {
		postFor[client.Result](t, r.front.url("http")+"/v1/jobs", pictureJob(testmodel.PNG(t, width, height, 1)))
		return r.summary().Recent[:1]
	}
	before := look(60, 40)
	r.follow(blame("encode", kind, pipelineOf(r.summary(), r.front.url("nats")), before))
	textTokens := before[0].PromptTokens - before[0].Evidence.ImageTokens
	wantLess(t, 0.6, before, look(60, 40), func(job metrics.RecentRequest) float64 { return float64(job.PromptTokens - textTokens) })
	r.wantNone(kind, "prefill", r.send(oneShortJob))
}

func tryQueueLimit(t *testing.T, kind advice.Kind) {
	r := newRig(t, nil)
	r.start("a", "serve", "--max-batch", "2", "--queue-limit", "2")
	r.wantNone(kind, "queue", r.send(oneShortJob))
	crowd := burst{requests: 3, choices: 8, promptTokens: 4, maxTokens: 32}
	text, _ := r.provoke(kind, r.sender(crowd))
	r.restart("a", printedFlags(t, text)...)
	r.send(crowd)
	if s := r.summary(); s.Requests != 24 || s.Overload.Requests > 0 {
		t.Errorf("%d jobs were answered, and the refusals are %+v", s.Requests, s.Refused)
	}
}

func tryModelMemory(t *testing.T, kind advice.Kind) {
	r := newRig(t, manyExperts)
	flags := []string{"--model", "x=" + r.model, "--model", "y=" + r.model}
	r.start("a", append([]string{"serve", "--memory", r.leastMemory(flags...)}, flags...)...)
	inTurn := func() (jobs []metrics.RecentRequest) {
		for _, model := range []string{"x", "y", "x", "y"} {
			jobs = append(jobs, r.send(burst{requests: 1, choices: 1, promptTokens: 1, maxTokens: 1, model: model})...)
		}
		return jobs
	}
	text, _ := r.provoke(kind, inTurn)
	r.runCommands(text)
	r.follow(text)
	eventually(t, "both models are listed", func() bool { return len(r.summary().Models) == 2 })
	r.wantNone(kind, "model_wait", inTurn())
	if log := r.front.wholeLog(); strings.Contains(log, "unloaded the model") || !strings.Contains(log, "loaded the model") {
		t.Error("the models still take turns")
	}
}

// tryThreads stands in for the host's count of free cores, since other tests keep them busy.
func tryThreads(t *testing.T, kind advice.Kind) {
	r := newRig(t, nil)
	r.start("a", "serve", "--memory", r.leastMemory())
	withFreeCores := func(cores int) string {
		jobs, p := r.send(oneShortJob), pipelineOf(r.summary(), r.front.url("nats"))
		p.Workers[0].Engine.Setup.Cores, p.Workers[0].Engine.Setup.FreeCores = 8, &cores
		return blame("decode", kind, p, jobs)
	}
	if text := withFreeCores(1); text != "" {
		t.Errorf("no core is idle, and the advice is: %s", text)
	}
	r.follow(withFreeCores(3))
	if threads := r.row("a").Engine.Setup.Threads; threads != 3 {
		t.Errorf("the worker has %d threads", threads)
	}
}

func tryTransfer(t *testing.T, kind advice.Kind) {
	r := newRig(t, func(m *synth.Model) { m.KVHeads, m.FeedForward = 4, 32 })
	r.start("a", "serve", "--transfer", "nats")
	again := burst{requests: 1, choices: 4, promptTokens: 200, maxTokens: 2, isRepeated: true}
	text, before := r.provoke(kind, r.sender(again))
	r.follow(text)
	after := r.send(again)
	wantLess(t, 0, before, after, func(job metrics.RecentRequest) float64 {
		if job.Evidence.Handoff == nil {
			return 0
		}
		return float64(job.Evidence.Handoff.SizeBytes)
	})
	r.wantNone(kind, "transfer", after)
}

func tryMoveLayers(t *testing.T, kind advice.Kind) {
	r := newRig(t, func(m *synth.Model) { m.Layers = 12 })
	r.orchestrate()
	r.start("a", "worker", "--layers", "0", "--context", "2048", "--memory", r.leastMemory("--layers", "0", "--context", "2048"))
	r.start("b", "worker", "--layers", "1-11")
	r.front.awaitServing()
	r.wantNone(kind, "decode", r.send(oneShortJob))
	crowd := burst{requests: 1, choices: 8, promptTokens: 4, maxTokens: 16}
	text, before := r.provoke(kind, r.sender(crowd))
	r.follow(text)
	r.front.awaitServing()
	wantLess(t, 0.95, before, r.send(crowd), func(job metrics.RecentRequest) (mostExpertsUsed float64) {
		for _, part := range job.Parts {
			if part.Experts != nil {
				mostExpertsUsed = max(mostExpertsUsed, float64(part.Experts.Hits+part.Experts.Misses))
			}
		}
		return mostExpertsUsed
	})
}

func tryDrainTimeout(t *testing.T, kind advice.Kind) {
	r := newRig(t, nil)
	r.orchestrate()
	call := []string{"worker", "--stage", "prefill,decode,postprocess"}
	// The worker is told to stop at the first of many tokens.
	stopDuringJob := func(replica string, flags ...string) []metrics.RecentRequest {
		r.start(replica, append(call, flags...)...)
		isStopped := false
		job := client.Job{Prompt: client.Prompt{Tokens: []int32{7}}, MaxTokens: new(1500), IgnoreEOS: true}
		_, err := client.New(connect(t, r.front.url("nats")), "").Stream(t.Context(), job, func(client.Delta) error {
			if !isStopped {
				isStopped = true
				r.processes[replica].stop()
				r.start(replica+"-next", call...)
			}
			return nil
		})
		check(t, err)
		r.processes[replica+"-next"].stop()
		return r.summary().Recent[:1]
	}
	var before []metrics.RecentRequest
	eventually(t, "a job outlasts its worker", func() bool {
		before = stopDuringJob(fmt.Sprint("a", len(r.processes)), "--drain-timeout", "0s")
		return before[0].Evidence.Setback.Reason != ""
	})
	text := blame("retry", kind, pipelineOf(r.summary(), r.front.url("nats")), before)
	after := stopDuringJob("b", printedFlags(t, text)...)
	wantLess(t, 0, before, after, func(job metrics.RecentRequest) float64 { return job.Ledger["retry"] })
	r.wantNone(kind, "retry", after)
}

func printedFlags(t *testing.T, text string) []string {
	t.Helper()
	t.Log(text)
	match := regexp.MustCompile("`(--[^`]+)`").FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("there are no flags in %q", text)
	}
	return strings.Fields(match[1])
}

// engineConfig reads the flags of `sluice run`.
func engineConfig(r *rig, onDevice string, args ...string) engine.Config {
	var f engineFlags
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	f.register(flags)
	check(r, flags.Parse(slices.Concat([]string{"--threads", "1", "--prefetch", "off", "--prefix-cache", "off"}, args)))
	f.gpu.device = cmp.Or(onDevice, f.gpu.device)
	return f.config(&app{}, &modelFlags{})
}

// runTwice runs a job twice in this process, and returns the second's result.
func (r *rig) runTwice(config engine.Config, tokens int) (result client.Result, _ metrics.Summary) {
	r.Helper()
	file, err := gguf.Open(r.model)
	check(r, err)
	n, err := node.StartLocal(r.Context(), file, node.Local{Engine: config})
	check(r, err)
	defer n.Close()
	job := client.Job{Prompt: client.Prompt{Tokens: []int32{7}}, MaxTokens: &tokens, IgnoreEOS: true, Seed: new(int64(1))}
	for range 2 {
		result, err = client.New(n.Conn, "").Submit(r.Context(), job)
		check(r, err)
	}
	return result, n.Orchestrator.Metrics().Summary()
}

// onFakeGPU returns a job's figures with these flags, and its advice if its time is in entry.
func (r *rig) onFakeGPU(kind advice.Kind, entry string, args ...string) (used metrics.GPUExperts, text string) {
	r.Helper()
	config := engineConfig(r, deviceCUDA, args...)
	config.GPU.Open = func() (device.Card, error) { return devicetest.New(r, 256<<20), nil }
	result, summary := r.runTwice(config, 24)
	return *result.Stats.Experts.GPU, blame(entry, kind, pipelineOf(summary, ""), summary.Recent[:1])
}

func tryVRAM(t *testing.T, kind advice.Kind) {
	r := newRig(t, manyExperts)
	flags := []string{"--moe-backend", "offload", "--vram-experts", "10%", "--vram-ratio", "0.5"}
	before, text := r.onFakeGPU(kind, "expert_copy", flags...)
	after, text := r.onFakeGPU(kind, "expert_copy", append(flags, printedFlags(t, text)...)...)
	if after.BytesCopied > before.BytesCopied/2 || text != "" {
		t.Errorf("copies went from %d to %d bytes, and the advice is %q", before.BytesCopied, after.BytesCopied, text)
	}
}

func tryHybrid(t *testing.T, kind advice.Kind) {
	r := newRig(t, manyExperts)
	flags := []string{"--moe-backend", "cpu"}
	before, text := r.onFakeGPU(kind, "decode", flags...)
	after, text := r.onFakeGPU(kind, "decode", append(flags, printedFlags(t, text)...)...)
	if after.MissesOnCPU >= before.MissesOnCPU || text != "" {
		t.Errorf("the CPU's experts went from %d to %d, and the advice is %q", before.MissesOnCPU, after.MissesOnCPU, text)
	}
}
