package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestPerplexityWarnsOfLineEndsThatChangeIt(t *testing.T) {
	t.Parallel()
	for end, warns := range map[string]bool{"\n": false, "\r\n": true} {
		text := writeFile(t, "text.txt", strings.Repeat("Why is the sky blue?"+end, 3))
		got := sluice(t, "perplexity", text, "--model", testmodel.GGUF(t, "moe", "q8_0"), "--window", "8", "--windows", "2")
		if !strings.HasSuffix(got.stdout, "over 6 tokens\n") || strings.Contains(got.stderr, "CRLF") != warns {
			t.Errorf("%q: got %+v", end, got)
		}
	}
}

func TestPullConvertAndInspect(t *testing.T) {
	t.Parallel()
	checkpoint := testmodel.Dir(t, "moe")
	pull := command(t, "pull", hubtest.Repo)
	pull.Env = append(pull.Env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+hubtest.Start(t, os.DirFS(checkpoint), nil).URL)
	pulled := strings.TrimSpace(finish(t, pull, "").stdout)
	converted := filepath.Join(t.TempDir(), "a new folder", "model.gguf")
	sluice(t, "convert", checkpoint, "--quant", "q4_0", "-o", converted)
	for path, want := range map[string]string{pulled: `"name":"org/repo"`, converted: `"Q4_0":`} {
		if got := sluice(t, "inspect", "--json", path); !strings.Contains(got.stdout, want) {
			t.Errorf("want %s, got %+v", want, got)
		}
	}

	check(t, os.Truncate(converted, 100_000))
	for want, args := range map[string][]string{
		"cut off":        {"inspect", converted},
		"GGUF already":   {"convert", pulled, "-o", converted},
		"ends in .gguf":  {"convert", checkpoint, "-o", filepath.Join(checkpoint, "model.safetensors")},
		"HF_HUB_OFFLINE": {"pull", "org/absent"},
	} {
		if got := sluice(t, args...); got.status == 0 || !strings.Contains(got.stderr, want) || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("want one line with %q, got %+v", want, got)
		}
	}
}

func TestASplitModelAnswersAsTheWholeOne(t *testing.T) {
	t.Parallel()
	whole := testmodel.GGUF(t, "moe", "q8_0")
	parts, pack := testmodel.Split(t, whole, "m", 7), filepath.Join(t.TempDir(), "pack")
	answer := func(flags ...string) []int32 {
		job := []string{"run", "Hi", "--json", "--seed", "1", "--max-tokens", "12", "--ignore-eos", "--expert-cache", "50%"}
		return sluice(t, append(job, flags...)...).results(t, 0)[0].Tokens
	}
	if got := sluice(t, "experts", "pack", "--model", parts[0], "--output", pack); got.status != 0 {
		t.Fatalf("got %+v", got)
	}
	want := answer("--model", whole)
	for _, flags := range [][]string{{"--model", filepath.Dir(parts[0])}, {"--model", parts[3], "--pack", pack}} {
		if got := answer(flags...); len(got) != 12 || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", flags, got, want)
		}
	}
}

func TestARepositoryIsJudgedByItsHeader(t *testing.T) {
	t.Parallel()
	path := testmodel.GGUF(t, "moe", "q8_0")
	sound, err := os.ReadFile(path)
	check(t, err)
	hub := hubtest.Start(t, fstest.MapFS{
		"m-Q8_0.gguf": {Data: sound}, "m-Q4_0.gguf": {Data: bytes.ReplaceAll(sound, []byte("granitemoe"), []byte("unheard-of"))},
		"config.json": {Data: []byte(`{"model_type": "t5"}`)}, "model.safetensors": {},
	}, hubtest.ForbidWeights(t))
	_, fit, _ := strings.Cut(sluice(t, "inspect", "--json", "--memory", "1G", path).stdout, `"fit"`)
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"inspect", "org/repo:q8_0", "--json", "--memory", "1G"}, 0, `"fit"` + fit},
		{[]string{"inspect", "org/repo:q8_0", "--json"}, 0, fmt.Sprintf(`"download_bytes":%d,`, len(sound))},
		{[]string{"inspect", "org/repo:q8_0", "--json", "--memory", "1M"}, 0, `"supported":true,"runs":false`},
		{[]string{"inspect", "org/repo:q4_0", "--json"}, 0, `"supported":false`},
		{[]string{"inspect", "org/repo"}, 0, `"t5" is not supported`},
		{[]string{"pull", "org/repo:q4_0"}, 1, `"unheard-of" is not supported`},
		{[]string{"run", "Hi", "--model", "org/repo:q4_0"}, 1, `"unheard-of" is not supported`},
		{[]string{"tokenize", "Hi you", "--model", "org/repo:q8_0"}, 0, sluice(t, "tokenize", "Hi you", "--model", path).stdout},
	} {
		cmd := command(t, c.args...)
		cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+hub.URL)
		if got := finish(t, cmd, ""); got.status != c.status || !strings.Contains(got.stdout+got.stderr, c.want) {
			t.Errorf("%q: want %s, got %+v", c.args, c.want, got)
		}
	}
}

// The repository is laid out as Unsloth's are: a folder for each tag, and a first shard with only the metadata.
func TestTheLargeFamiliesRunFromARepository(t *testing.T) {
	t.Parallel()
	for family, tag := range map[string]string{
		"glm4moe": "UD-IQ3_XXS", "minimax-m2": "UD-TQ1_0", "deepseek2": "UD-IQ1_S", "qwen3next": "IQ2_M", "nemotron_h_moe": "NVFP4",
	} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			whole, _, _ := testmodel.Family(t, family)
			files, allBytes := fstest.MapFS{"Q8_0/M-1.5-Q8_0.gguf": {}, "imatrix_unsloth.gguf": {}}, 0
			for _, path := range testmodel.SplitAfterMetadata(t, whole, "M-1.5-"+tag, 3) {
				data, err := os.ReadFile(path)
				check(t, err)
				files[tag+"/"+filepath.Base(path)] = &fstest.MapFile{Data: data}
				allBytes += len(data)
			}
			withHub := func(intercept hubtest.Intercept, args ...string) outcome {
				cmd := command(t, append(args, "--model", hubtest.Repo+":"+tag)...)
				cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+hubtest.Start(t, files, intercept).URL)
				return finish(t, cmd, "")
			}
			seen := withHub(hubtest.ForbidWeights(t), "inspect", "--json", "--memory", "1G")
			if !strings.Contains(seen.stdout, fmt.Sprintf(`"parts":3,"download_bytes":%d,`, allBytes)) ||
				!strings.Contains(seen.stdout, `"supported":true,"runs":true`) {
				t.Errorf("inspect: %+v", seen)
			}
			job := []string{"run", "Hi", "--json", "--seed", "1", "--max-tokens", "12", "--ignore-eos"}
			want := sluice(t, append(job, "--model", whole)...).results(t, 0)[0].Tokens
			got := withHub(nil, append(job, "--expert-cache", "50%")...).results(t, 0)[0].Tokens
			if len(got) != 12 || !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestAPostprocessWorkerDownloadsNoWeights(t *testing.T) {
	t.Parallel()
	parts := testmodel.Split(t, testmodel.GGUF(t, "moe", "q8_0"), "m-Q8_0", 2)
	hub := hubtest.Start(t, os.DirFS(filepath.Dir(parts[0])), hubtest.ForbidWeights(t))
	nats := background(t, command(t, "orchestrator")).url("nats")
	light := command(t, "worker", "--stage", "postprocess", "--model", hubtest.Repo, "--nats", nats)
	light.Env = append(light.Env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+hub.URL)
	background(t, light).await("ready")
	background(t, command(t, "worker", "--stage", "prefill,decode", "--model", parts[0], "--nats", nats)).await("ready")
	job := []string{"Hi", "--json", "--seed", "1", "--max-tokens", "12", "--ignore-eos"}
	got := sluice(t, append([]string{"submit", "--nats", nats}, job...)...).results(t, 0)[0]
	if want := sluice(t, append([]string{"run", "--model", parts[0]}, job...)...).results(t, 0)[0]; got.Text != want.Text ||
		got.Model != want.Model {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
