package checkpoint_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

func compareTensors(t *testing.T, name string, got, want *gguf.File) {
	values := func(file *gguf.File, tensor gguf.Tensor) []float32 {
		data, values := make([]byte, tensor.Bytes), make([]float32, tensor.Values())
		must(file.ReadAt(data, tensor.Offset))
		return must(values, quant.Dequantize(tensor.Type, values, data))
	}
	if len(got.Tensors) != len(want.Tensors) {
		t.Errorf("%s has %d tensors, want %d", name, len(got.Tensors), len(want.Tensors))
	}
	for _, tensor := range want.Tensors {
		ours, ok := got.Tensor(tensor.Name)
		switch {
		case !ok:
			t.Errorf("%s: tensor %s is missing", name, tensor.Name)
		case tensor.Name == "rope_freqs.weight": // llama.cpp computes them in 32 bits
			if diff := cmp.Diff(values(want, tensor), values(got, ours), cmpopts.EquateApprox(1e-5, 0)); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		case !slices.Equal(values(got, ours), values(want, tensor)):
			t.Errorf("%s: tensor %s differs", name, tensor.Name)
		}
	}
}

func compareWithLlamaCpp(t *testing.T, name string, got, want *gguf.File) {
	compareTensors(t, name, got, want)
	if ours, theirs := must(model.Describe(got)).Config, must(model.Describe(want)).Config; !reflect.DeepEqual(ours, theirs) {
		t.Errorf("%s: the settings are\n%+v, want\n%+v", name, ours, theirs)
	}
}

func TestFamiliesConvertAsInLlamaCpp(t *testing.T) {
	for _, family := range []string{"llama3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "olmoe"} {
		path, _, _ := testmodel.Family(t, family)
		compareWithLlamaCpp(t, family, open(t, testmodel.GGUF(t, "families/"+family, "bf16")), open(t, path))
	}
}

// Published checkpoints are older than transformers 5, and leave out keys that have their family's default.
func TestOlderConfigsHaveTheirFamilysDefaults(t *testing.T) {
	for _, c := range []struct {
		model, config, key string
		want               float64
	}{
		{"families/olmoe", `{"rms_norm_eps": null, "clip_qkv": null}`,
			"olmoe.attention.layer_norm_rms_epsilon", float64(float32(1e-5))},
		{"families/qwen2_moe", `{"sliding_window": 1024, "rope_parameters": null, "rope_theta": 1e6}`,
			"qwen2moe.rope.freq_base", 1e6},
		{"families/qwen3_moe", `{"num_local_experts": null, "num_experts": 4, "rope_scaling": null}`, "qwen3moe.expert_count", 4},
		{"dense", `{"model_type": "mistral", "sliding_window": null, "max_position_embeddings": 32768}`,
			"llama.context_length", 32768},
	} {
		path, err := convertChanged(t, c.model, set("config.json", c.config))
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := open(t, path).Metadata.Float(c.key); got != c.want {
			t.Errorf("%s is %v, want %v", c.key, got, c.want)
		}
	}
}

// convertMixtral converts the checkpoint that testdata/mixtral.py made.
func convertMixtral(t *testing.T, changes ...change) (path string, err error) {
	dir := filepath.Join(t.TempDir(), "mixtral")
	must(0, os.CopyFS(dir, os.DirFS("testdata/mixtral")))
	for _, change := range changes {
		change(t, dir)
	}
	return dir + ".gguf", checkpoint.Convert(t.Context(), dir, dir+".gguf", checkpoint.Options{Quant: "bf16"})
}

func TestMixtralConvertsAsInLlamaCpp(t *testing.T) {
	want := open(t, "testdata/mixtral.gguf")
	for name, changes := range map[string][]change{
		"as it is": nil,
		"fused experts": {rewrite("model.safetensors", func([]byte) []byte {
			return must(os.ReadFile("testdata/mixtral-fused.safetensors"))
		})},
		"tokenizer.model alone": {remove("tokenizer.json"),
			set("config.json", `{"rope_parameters": null, "rms_norm_eps": null}`)},
	} {
		got := open(t, must(convertMixtral(t, changes...)))
		compareWithLlamaCpp(t, name, got, want)
		for key := range strings.FieldsSeq("model tokens token_type bos_token_id eos_token_id unknown_token_id add_bos_token") {
			if diff := cmp.Diff(want.Metadata["tokenizer.ggml."+key], got.Metadata["tokenizer.ggml."+key]); diff != "" {
				t.Errorf("%s, %s: %s", name, key, diff)
			}
		}
		ours, _ := got.Metadata.Floats("tokenizer.ggml.scores")
		theirs, _ := want.Metadata.Floats("tokenizer.ggml.scores")
		if used := len(theirs) - 3; !slices.Equal(ours[:used], theirs[:used]) { // the rest pads the embeddings
			t.Errorf("%s: the scores are %v, want %v", name, ours, theirs)
		}
	}
}

func TestSentencePieceGivesTheIDsOfTransformers(t *testing.T) {
	var reference struct {
		Texts []string
		IDs   map[string][][]int32
	}
	must(0, json.Unmarshal(must(os.ReadFile("testdata/mixtral.json")), &reference))
	const json, model, settings = "tokenizer.json", "tokenizer.model", "tokenizer_config.json"
	for i, c := range []struct {
		scheme  string
		changes []change
	}{
		{"first", nil},
		{"first", []change{remove(model)}},
		{"first", []change{remove(json)}},
		{"always", []change{replace(json, `"first"`, `"always"`)}},
		{"always", []change{remove(json), set(settings, `{"legacy": true}`)}},
		{"prepend", []change{set(json, `{"pre_tokenizer": null, "normalizer": {"type": "Sequence", "normalizers": [
			{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}}`)}},
	} {
		tok := must(tokenizer.New(open(t, must(convertMixtral(t, c.changes...))).Metadata))
		for j, text := range reference.Texts {
			if got, want := tok.Encode(text), reference.IDs[c.scheme][j]; !slices.Equal(got, want) {
				t.Errorf("case %d, %q:\n got %v\nwant %v", i, text, got, want)
			}
		}
	}
}

func TestBadMixtralsAreRefusedByName(t *testing.T) {
	for want, change := range map[string]change{
		"no SentencePiece model": rewrite("tokenizer.model", func(b []byte) []byte { return b[:len(b)-1] }),
		"only BPE": rewrite("tokenizer.model", func(b []byte) []byte {
			return append(b, "\x12\x02\x18\x01"...)
		}),
		"remove_extra_whitespaces": rewrite("tokenizer.model", func(b []byte) []byte {
			return append(b, "\x1a\x02\x20\x01"...)
		}),
		`pre-tokenizer "Metaspace"`: replace("tokenizer.json", `"split":false`, `"split":true`),
		"but vocab_size is 300":     set("config.json", `{"vocab_size": 300}`),
		"1.w3.weight is missing":    replace("model.safetensors", "experts.1.w3", "experts.7.w3"),
		"decoder_sparse_step":       set("config.json", `{"decoder_sparse_step": 2}`),
	} {
		if _, err := convertMixtral(t, change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestNemotronWithoutExpertsIsNotSentToGGUF(t *testing.T) {
	files := fstest.MapFS{"config.json": {Data: []byte(`{"model_type": "nemotron_h"}`)}, "model.safetensors": {Data: []byte("weights")}}
	server := hubtest.Start(t, files, hubtest.ForbidWeights(t))
	options := checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t), Log: slog.New(slog.DiscardHandler)}
	_, err := checkpoint.Resolve(t.Context(), hubtest.Repo, options)
	if err == nil || !strings.Contains(err.Error(), `"nemotron_h" is not supported`) {
		t.Errorf("got %v", err)
	}
}

func TestFamiliesThatNeedGGUFAreRefusedBeforeTheirWeights(t *testing.T) {
	for kind, name := range map[string]string{"gpt_oss": "gpt-oss", "qwen3_5_moe": "Qwen3.5",
		"qwen3_5_text": "Qwen3.5", "gemma4": "Gemma 4", "qwen3_next": "Qwen3-Next", "glm4_moe": "GLM", "glm4_moe_lite": "GLM",
		"minimax_m2": "MiniMax M2", "deepseek_v3": "DeepSeek", "kimi_k2": "Kimi K2", "nemotron_h": "Nemotron with experts"} {
		config := `{"model_type": "` + kind + `", "num_experts_per_tok": 6, "time_step_limit": [0.0, Infinity]}`
		files := fstest.MapFS{"config.json": {Data: []byte(config)},
			"model.safetensors": {Data: []byte("weights")}}
		server := hubtest.Start(t, files, func(_ http.ResponseWriter, r *http.Request) bool {
			if strings.HasSuffix(r.URL.Path, ".safetensors") {
				t.Error("the weights were asked for")
			}
			return false
		})
		options := checkpoint.Options{CacheDir: t.TempDir(), Hub: server.Client(t), Log: slog.New(slog.DiscardHandler)}
		if _, err := checkpoint.Resolve(t.Context(), hubtest.Repo, options); err == nil ||
			!strings.Contains(err.Error(), name+" is read from GGUF only") {
			t.Errorf("%s: got %v", kind, err)
		}
	}
}
