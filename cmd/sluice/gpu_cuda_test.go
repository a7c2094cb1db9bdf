//go:build cuda

package main

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestCUDARunAndItsFaults(t *testing.T) {
	args := []string{"run", "Hi", "--json", "-n", "3", "--seed", "1", "--ignore-eos", "--model", testmodel.GGUF(t, "moe", "q8_0")}
	want := sluice(t, args...).results(t, 0)[0]
	if o := sluice(t, "inspect", args[len(args)-1], "--device", "cuda", "--json"); !strings.Contains(o.stdout,
		`"vram_experts_share":1`) {
		t.Errorf("inspect says %s%s", o.stdout, o.stderr)
	}
	args = append(args, "--device", "cuda", "--prefill-chunk", "64")
	o := sluice(t, append(args, "--vram-experts", "25%", "--gpu", "0")...)
	if got := o.results(t, 0)[0]; !slices.Equal(got.Tokens, want.Tokens) ||
		!strings.Contains(o.stderr, "moe_backend="+got.Stats.Experts.GPU.Backend+" because=") {
		t.Errorf("got %v, and the CPU %v\n%s", got.Tokens, want.Tokens, o.stderr)
	}

	faults := map[string]string{"CUDA_VISIBLE_DEVICES=": "finds no GPU", "SLUICE_GPU=99": "99",
		"SLUICE_VRAM_RATIO=0.000001": "too little VRAM"}
	if cudatest.StandIn(t) {
		faults["LD_LIBRARY_PATH="], faults["CUDA_STANDIN_FAIL_LAUNCH=9"] = "NVIDIA driver", "launch"
	}
	for setting, want := range faults {
		cmd := command(t, args...)
		cmd.Env = append(cmd.Env, setting)
		if o := finish(t, cmd, ""); o.status != 1 || !strings.Contains(o.stdout+o.stderr, want) {
			t.Errorf("%s: exit status %d, want 1 and %q in:\n%s%s", setting, o.status, want, o.stdout, o.stderr)
		}
	}
}

// cudaJobs has its first prompt twice, for a prefix hit.
const cudaJobs = `{"prompt":"Why?","seed":1}
{"prompt":[7,8,9],"seed":2}
{"prompt":"Why?","seed":3}`

func cudaJobFlags() []string {
	return strings.Fields("--jobs - --logprobs 2 --ignore-eos --date 2025-01-02 -n 4")
}

func TestCUDASameJobSameTokens(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	run := func(flags string) []client.Result {
		args := slices.Concat([]string{"run", "--model", path, "--device", "cuda", "--prefill-chunk", "64"}, cudaJobFlags(),
			strings.Fields(flags))
		return finish(t, command(t, args...), cudaJobs).results(t, 0)
	}
	want := run("--concurrency 1 --prefix-cache off")
	for _, flags := range []string{
		"--moe-backend offload --vram-experts 5 --expert-policy static --transfer shm",
		"--moe-backend cpu --transfer nats --prefill-chunk 5",
		"--moe-backend hybrid --vram-experts 5 --concurrency 1",
	} {
		results := run(flags)
		for i, got := range results {
			if !slices.Equal(got.Tokens, want[i].Tokens) || !reflect.DeepEqual(got.Logprobs, want[i].Logprobs) || got.Lossy != nil {
				t.Errorf("%s: job %d has %v and lossy %q, want %v", flags, i, got.Logprobs, got.Lossy, want[i].Logprobs)
			}
		}
		if usage := results[2].Usage; strings.HasSuffix(flags, "--concurrency 1") && usage.CachedTokens != usage.PromptTokens-1 {
			t.Errorf("%s: the repeated prompt has the usage %+v", flags, usage)
		}
	}
}

func TestCUDAWorkerAndCPUWorkerHandOver(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	want := finish(t, command(t, append([]string{"run", "--model", path}, cudaJobFlags()...)...), cudaJobs).results(t, 0)
	for _, devices := range [][2]string{{"cuda", "cpu"}, {"cpu", "cuda"}} {
		t.Run(devices[0]+" to "+devices[1], func(t *testing.T) {
			url := background(t, command(t, "orchestrator")).url("nats")
			for i, stages := range []string{"prefill", "decode,postprocess"} {
				background(t, command(t, "worker", "--nats", url, "--stage", stages, "--model", path, "--device", devices[i],
					"--prefill-chunk", "64", "--shm-dir", t.TempDir())).await("ready")
			}
			submit := command(t, append([]string{"submit", "--nats", url, "--concurrency", "1"}, cudaJobFlags()...)...)
			for i, got := range finish(t, submit, cudaJobs).results(t, 0) {
				if !slices.Equal(got.Tokens, want[i].Tokens) || !slices.Equal(got.Lossy, []string{"mixed_instruction_sets"}) {
					t.Errorf("job %d has %v and lossy %q, and on the CPU alone %v", i, got.Tokens, got.Lossy, want[i].Tokens)
				}
			}
		})
	}
}
