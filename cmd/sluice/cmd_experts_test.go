package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine/experts/simulate"
	"github.com/sluice/sluice/internal/engine/experts/trace"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func (o outcome) succeeded(t *testing.T) string {
	t.Helper()
	if o.status != 0 {
		t.Fatalf("exit status %d\n%s", o.status, o.stderr)
	}
	return o.stdout
}

func TestExpertTools(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	prompts, tracePath := filepath.Join(dir, "prompts.txt"), filepath.Join(dir, "trace.jsonl")
	check(t, os.WriteFile(prompts, []byte("Why is the sky blue?\nWhy is the sea blue?\nAdd 2 and 3.\nAdd 7 and 9.\n"), 0o600))
	model := []string{"--model", testmodel.GGUF(t, "moe", "q8_0"), "--cache-dir", dir}
	jobs := slices.Concat(model,
		[]string{"--jobs", prompts, "--max-tokens", "60", "--ignore-eos", "--seed", "1", "--expert-cache", "50%"})
	with := func(common []string, args ...string) outcome { return sluice(t, append(args, common...)...) }

	// The simulator, on a trace, predicts the hit rate of a live run of the same jobs.
	with(jobs, "experts", "trace", "--output", tracePath, "--expert-profile", "off").succeeded(t)
	var row simulate.Row
	plot := filepath.Join(dir, "plot.svg")
	check(t, json.Unmarshal([]byte(sluice(t, "experts", "simulate", tracePath,
		"--fractions", "0.5", "--policies", "default", "--json", "--plot", plot).succeeded(t)), &row))
	plain := with(jobs, "run", "--concurrency", "1", "--prefetch", "off", "--expert-profile", "off").results(t, 0)
	var hits, lookups float64
	for _, result := range plain {
		hits += float64(result.Stats.Experts.Hits)
		lookups += float64(result.Stats.Experts.Hits + result.Stats.Experts.Misses)
	}
	// The model has so few experts that the order within a layer matters; on a real one they agree within 2 points.
	if math.Abs(hits/lookups-row.HitRate) > 0.06 {
		t.Errorf("the live hit rate is %.3f, and the simulated one %.3f", hits/lookups, row.HitRate)
	}
	if image, err := os.ReadFile(plot); err != nil || !strings.Contains(string(image), "<svg") {
		t.Errorf("no plot: %v", err)
	}

	// Calibration and a pack are found without a flag, and change no token.
	with(jobs, "experts", "calibrate").succeeded(t)
	packed := with(model, "experts", "pack")
	if strings.Contains(packed.stderr, "model's order") {
		t.Error("the pack is not ordered by the calibration's clusters")
	}
	tuned := with(jobs, "run", "--prefetch", "all")
	if !strings.Contains(tuned.stderr, filepath.Base(strings.TrimSpace(packed.succeeded(t)))) {
		t.Errorf("the log does not name the pack:\n%s", tuned.stderr)
	}
	for i, result := range tuned.results(t, 0) {
		if p := result.Stats.Experts.Prediction; !slices.Equal(result.Tokens, plain[i].Tokens) ||
			p == nil || p.Source != "classifier" || p.Used == 0 {
			t.Errorf("job %d has the prediction %+v and the tokens %v, want the classifier's and %v",
				i, p, result.Tokens, plain[i].Tokens)
		}
	}

	skipping := with(model, "run", "Hi", "--json", "--max-tokens", "40", "--ignore-eos",
		"--seed", "1", "--expert-cache", "50%", "--on-miss", "skip").results(t, 0)[0]
	if !slices.Contains(skipping.Lossy, "on_miss_skip") || skipping.Stats.Experts.Skipped == 0 {
		t.Errorf("skipping gave lossy %v and %+v", skipping.Lossy, skipping.Stats.Experts)
	}
}

// Nemotron's experts have two matrices, and only some of its layers have any.
func TestExpertToolsTakeUngatedExperts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path, _, _ := testmodel.Family(t, "nemotron_h_moe_latent")
	prompts := filepath.Join(dir, "prompts.txt")
	check(t, os.WriteFile(prompts, []byte("Why is the sky blue?\n"), 0o600))
	model, tracePath := []string{"--model", path, "--cache-dir", dir}, filepath.Join(dir, "trace.jsonl")
	job := slices.Concat(model, []string{"--jobs", prompts, "--max-tokens", "20", "--ignore-eos", "--seed", "1", "--expert-cache", "50%"})
	want := sluice(t, append([]string{"run", "--json"}, job...)...).results(t, 0)[0]

	sluice(t, append([]string{"experts", "trace", "--output", tracePath}, job...)...).succeeded(t)
	sluice(t, "experts", "simulate", tracePath).succeeded(t)
	pack := strings.TrimSpace(sluice(t, append([]string{"experts", "pack"}, model...)...).succeeded(t))
	packed := sluice(t, append([]string{"run", "--json", "--prefetch", "all"}, job...)...)
	got := packed.results(t, 0)[0]
	if !slices.Equal(got.Tokens, want.Tokens) || !strings.Contains(packed.stderr, filepath.Base(pack)) {
		t.Errorf("from the pack, the tokens are %v and not %v:\n%s", got.Tokens, want.Tokens, packed.stderr)
	}
}

func TestExpertsTraceOfALiveServer(t *testing.T) {
	t.Parallel()
	url := background(t, command(t, "serve", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--transfer", "nats")).url("nats")
	submit := func() int {
		usage := sluice(t, "submit", "--nats", url, "--json", "--max-tokens", "5", "--ignore-eos", "Hi").results(t, 0)[0].Usage
		return usage.PromptTokens - usage.CachedTokens // a cached token is not routed
	}
	submit() // Now the worker is surely up.
	path := filepath.Join(t.TempDir(), "trace.jsonl")
	if runtime.GOOS == "windows" { // which cannot interrupt another process
		sluice(t, "experts", "trace", "--nats", url, "--output", path, "--for", "1s").succeeded(t)
		return
	}
	recorder := background(t, command(t, "experts", "trace", "--nats", url, "--output", path))
	recorder.await("recording")
	promptTokens := submit()
	check(t, recorder.cmd.Process.Signal(os.Interrupt))
	if status := recorder.exitStatus(); status != 0 {
		t.Fatalf("exit status %d", status)
	}
	got, err := trace.ReadFile(path)
	check(t, err)
	if len(got.Requests) != 1 || len(got.Requests[0].Prompt) != promptTokens || len(got.Requests[0].Decode) != 4 {
		t.Errorf("the trace has %d requests and %d tokens, want 1 with %d + 4", len(got.Requests), len(got.Tokens), promptTokens)
	}
}

func TestExpertToolsRefuseBadInput(t *testing.T) {
	t.Parallel()
	const header = `{"format":"sluice-trace","version":1,"layers":1,"experts":2,"top_k":1,"expert_bytes":[1]}` + "\n"
	for _, c := range []struct {
		args, stdin string
		status      int
		want        string
	}{
		{"experts simulate -", header + "{\n", 1, "line 2"},
		{"experts simulate -", header, 1, "no whole round"},
		{"experts simulate - --fractions 40", "", 2, "--fractions"},
		{"experts simulate - --policies lfu", "", 2, `no policy "lfu"`},
		{"experts simulate - --plot hits.txt", "", 2, ".png"},
		{"experts calibrate -", "one prompt\n", 1, "at least 4 jobs"},
		{"run --expert-cache 0.4 Hi", "", 2, "40%"},
	} {
		got := finish(t, command(t, strings.Fields(c.args)...), c.stdin)
		if got.status != c.status || !strings.Contains(got.stderr, c.want) {
			t.Errorf("%s: %s", c.args, fmt.Sprint(got))
		}
	}
}
