package node_test

import (
	"errors"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func startEncoder(t *testing.T, path string, threads int) *orchestrator.Orchestrator {
	n, err := node.StartLocal(t.Context(), open(t, path), node.Local{Engine: engine.Config{Threads: threads}})
	check(t, err)
	t.Cleanup(n.Close)
	return n.Orchestrator
}

func embedJob(texts ...string) client.Job {
	job := client.Job{Embed: &client.Embedding{}}
	for _, text := range texts {
		job.Embed.Input = append(job.Embed.Input, client.Prompt{Text: text})
	}
	return job
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

// isUnitOf reports whether got has length 1, and the direction of want.
func isUnitOf(got, want []float32) bool {
	return len(got) == len(want) && math.Abs(dot(got, got)-1) < 1e-5 && dot(got, want)/math.Sqrt(dot(want, want)) > 0.9999
}

func TestEmbeddingsAreThoseOfTransformersInAnyBatch(t *testing.T) {
	path, want := testmodel.GGUF(t, "encoders/bert", "bf16"), testmodel.ExpectedOfEncoder(t, "bert").Texts
	alone, busy := startEncoder(t, path, 1), startEncoder(t, path, 3)
	var texts []string
	var vectors [][]float32
	for _, c := range want {
		job := embedJob(c.Text)
		job.Embed.Input = append(job.Embed.Input, client.Prompt{Tokens: c.Tokens})
		got := alone.Run(t.Context(), job, nil)
		check(t, got.Err())
		if !isUnitOf(got.Embeddings[0], c.Mean) || !slices.Equal(got.Embeddings[0], got.Embeddings[1]) || got.Usage.PromptTokens != 2*len(c.Tokens) {
			t.Errorf("%q: got %v and %+v, want the direction of %v", c.Text, got.Embeddings, got.Usage, c.Mean)
		}
		job.Embed.Dimensions = 5
		if short := alone.Run(t.Context(), job, nil); short.Error != nil || !isUnitOf(short.Embeddings[0], got.Embeddings[0][:5]) {
			t.Errorf("%q in 5 dimensions: %v, %v", c.Text, short.Embeddings, short.Err())
		}
		texts, vectors = append(texts, c.Text), append(vectors, got.Embeddings[0])
	}

	// The large jobs take many passes, for which the small ones wait together. Whether any do is up to the scheduler.
	for range 100 {
		results := make([]client.Result, 64)
		var jobs sync.WaitGroup
		for i := range results {
			jobs.Go(func() {
				job, want := embedJob(texts[i%len(texts)]), vectors[i%len(texts):][:1]
				if i%16 == 0 {
					job, want = embedJob(slices.Repeat(texts, 40)...), slices.Repeat(vectors, 40)
				}
				if results[i] = busy.Run(t.Context(), job, nil); !reflect.DeepEqual(results[i].Embeddings, want) {
					t.Errorf("job %d differs from its texts alone (%v)", i, results[i].Err())
				}
			})
		}
		jobs.Wait()
		if t.Failed() || slices.ContainsFunc(results, func(r client.Result) bool { return r.Stats.Stages[0].BatchSize > 1 }) {
			return
		}
	}
	t.Error("no pass had inputs of two jobs")
}

func TestScoresAreThoseOfTransformers(t *testing.T) {
	o, want := startEncoder(t, testmodel.GGUF(t, "encoders/reranker", "bf16"), 1), testmodel.ExpectedOfEncoder(t, "reranker")
	compared := 0
	for _, c := range want.Pairs {
		if len(c.Tokens) >= want.PairLimit || c.First == "" { // the reference was cut to a limit of its own
			continue
		}
		got := o.Run(t.Context(), client.Job{Rerank: &client.Ranking{Query: c.First, Documents: []string{"Another", c.Second}}}, nil)
		if got.Error != nil || len(got.Scores) != 2 || math.Abs(float64(got.Scores[1]-c.Score)) > 0.01 {
			t.Errorf("%q: got %v (%v), want %v", c.Second, got.Scores, got.Err(), c.Score)
		}
		compared++
	}
	if compared == 0 {
		t.Error("no pair was compared")
	}
}

func TestADecoderEmbeds(t *testing.T) {
	o := startEncoder(t, testmodel.Embedder(t), 1)
	tokens, pooled := testmodel.Pooled(t)
	job := embedJob(slices.Repeat([]string{"Hello"}, 40)...)
	job.Embed.Input[35] = client.Prompt{Tokens: tokens}
	got := o.Run(t.Context(), job, nil)
	check(t, got.Err())
	if last := pooled[2]; !isUnitOf(got.Embeddings[35], last) || !slices.Equal(got.Embeddings[0], got.Embeddings[39]) {
		t.Errorf("got %v, want the direction of %v", got.Embeddings[35], last)
	}
	if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], "read as this model's own") {
		t.Errorf("ids that cannot be checked give the warnings %q", got.Warnings)
	}
	if err := o.Run(t.Context(), client.Job{Prompt: client.Prompt{Text: "Hi"}}, nil).Err(); !errors.Is(err, client.ErrModelNotFound) {
		t.Errorf("a prompt gives %v", err)
	}
}

func TestNothingIsCutOrMisreadUnasked(t *testing.T) {
	o, long := startEncoder(t, testmodel.GGUF(t, "encoders/bert", "bf16"), 1), strings.Repeat("the ", 200)
	for body, want := range map[string]string{
		`{"embed":{"input":["a","` + long + `"]}}`:   "context_exceeded: input 1 is longer than the model's maximum context length of 120",
		`{"embed":{"input":[[20,21,22]]}}`:           "check_embedding_ctx_length=False",
		`{"embed":{"input":[[99999]]}}`:              "the token id 99999",
		`{"embed":{"input":["a"],"dimensions":999}}`: "invalid_job: embed.dimensions must be at most",
		`{"rerank":{"query":"a","documents":["b"]}}`: "model_not_found: no model can rerank",
	} {
		if err := o.Run(t.Context(), parseJob(t, "%s", body), nil).Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", body, err, want)
		}
	}
	job := embedJob(long, long+"and more")
	job.Embed.Truncate = true
	got := o.Run(t.Context(), job, nil)
	check(t, got.Err())
	if got.Usage.PromptTokens != 2*120 || !slices.Equal(got.Embeddings[0], got.Embeddings[1]) || len(got.Warnings) != 1 {
		t.Errorf("truncating gives %+v and %q", got.Usage, got.Warnings)
	}
	job.MaxTokens = new(3)
	if err := job.Validate(); err == nil || !strings.Contains(err.Error(), "max_tokens cannot go with embed") {
		t.Errorf("max_tokens beside embed gives %v", err)
	}
}

func TestEncodersRunOnTheCPUBesideAModelOnAGPU(t *testing.T) {
	path, job := testmodel.Seeing(t, "qwen3_5_moe"), aboutPicture("What is it?", testmodel.PNG(t, 60, 50, 1))
	want := run(t, start(t, path, node.Local{Vision: node.VisionOn, Engine: engine.Config{Threads: 1}}), job)

	config := engine.Config{Threads: 1, MemoryBytes: 1 << 30}
	config.GPU = planner.GPUOptions{Open: devicetest.New(t, 1<<30).Open, Backend: moe.Offload}
	n, err := node.Connect(node.Config{ExpectsModel: true, MemoryBytes: config.MemoryBytes})
	check(t, err)
	defer n.Close()
	check(t, n.Orchestrate(orchestrator.Config{}))
	n.Shared, err = node.ShareBeside([]node.NamedFile{
		{Name: "bert", File: open(t, testmodel.GGUF(t, "encoders/bert", "bf16"))}, {Name: "decoder", File: open(t, testmodel.Embedder(t))},
	}, node.AllStages(), config)
	check(t, err)
	file := open(t, path)
	sight, err := node.OpenSight(file, node.VisionOn, vision.Options{}, node.AllStages(), config)
	check(t, err)
	config.Encoders = n.Shared.Beside
	model, err := node.LoadSeeing(t.Context(), file, sight, node.AllStages(), config)
	check(t, err)
	check(t, errors.Join(n.Work(model, stages.Config{}), n.WorkShared(n.Shared, stages.Config{})))
	for len(n.Orchestrator.Models()) < 3 && t.Context().Err() == nil {
		runtime.Gosched()
	}

	if got := run(t, n, job); !slices.Equal(got.Tokens, want.Tokens) || got.Stats.Experts.GPU == nil || len(got.Lossy) > 0 {
		t.Errorf("got %v with %+v and lossy %v, want %v", got.Tokens, got.Stats.Experts, got.Lossy, want.Tokens)
	}
	for _, name := range []string{"bert", "decoder"} {
		embed := embedJob("Hello")
		embed.Model = name
		if got := n.Orchestrator.Run(t.Context(), embed, nil); got.Model != name || len(got.Embeddings) != 1 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
