package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, path string) *gguf.File {
	f := must(gguf.Open(path))
	t.Cleanup(func() { f.Close() })
	return f
}

// A change edits a checkpoint folder.
type change func(t *testing.T, dir string)

func rewrite(name string, edit func([]byte) []byte) change {
	return func(t *testing.T, dir string) {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, edit(must(os.ReadFile(path))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func replace(name, old, with string) change {
	return rewrite(name, func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(old), []byte(with)) })
}

// set overwrites keys of a JSON file with those of the object in text.
func set(name, text string) change {
	return rewrite(name, func(data []byte) []byte {
		var object map[string]json.RawMessage
		for _, source := range [][]byte{data, []byte(text)} {
			must(0, json.Unmarshal(source, &object))
		}
		return must(json.Marshal(object))
	})
}

func remove(name string) change {
	return func(_ *testing.T, dir string) { must(0, os.Remove(filepath.Join(dir, name))) }
}

func convertChanged(t *testing.T, name string, changes ...change) (path string, err error) {
	dir := testmodel.Dir(t, name)
	for _, change := range changes {
		change(t, dir)
	}
	path = filepath.Join(t.TempDir(), "out.gguf")
	return path, checkpoint.Convert(t.Context(), dir, path, checkpoint.Options{})
}

func TestMetadata(t *testing.T) {
	for name, want := range map[string]gguf.Metadata{
		"moe": {
			"general.architecture": "granitemoe", "general.name": "moe", "general.sampling.temp": nil,
			"granitemoe.attention.scale": float32(0.125), "granitemoe.embedding_scale": float32(1.5),
			"granitemoe.residual_scale": float32(0.6), "granitemoe.logit_scale": float32(1.25),
			"granitemoe.expert_used_count": uint32(3), "granitemoe.rope.freq_base": float32(50000),
			"tokenizer.ggml.pre": "gpt-2", "tokenizer.ggml.eos_token_ids": []int32{2},
		},
		"dense": {
			"general.architecture": "llama", "llama.expert_count": nil, "llama.attention.key_length": uint32(32),
			"general.sampling.temp": float32(0.75), "general.sampling.top_k": int32(40), "general.sampling.top_p": float32(0.9),
			"tokenizer.ggml.pre": "smollm", "tokenizer.ggml.add_bos_token": false,
			"tokenizer.ggml.eos_token_id": uint32(2), "tokenizer.ggml.eos_token_ids": []int32{2, 0},
		},
	} {
		got := open(t, testmodel.GGUF(t, name, "q8_0")).Metadata
		for key := range maps.Keys(want) {
			if diff := cmp.Diff(want[key], got[key]); diff != "" {
				t.Errorf("%s, %s: %s", name, key, diff)
			}
		}
		if template, _ := got.Text("tokenizer.chat_template"); !strings.Contains(template, "<|im_start|>") {
			t.Errorf("%s has the template %q", name, template)
		}
	}
}

func TestRowsThatAreNoWholeKBlocksFallBack(t *testing.T) {
	for quant, want := range map[string][3]gguf.Type{ // the head, an expert's matrix, a router
		"bf16":   {gguf.BF16, gguf.BF16, gguf.F32},
		"q4_0":   {gguf.Q8_0, gguf.Q4_0, gguf.F32},
		"Q4_K_M": {gguf.Q8_0, gguf.Q8_0, gguf.F32},
	} {
		f := open(t, testmodel.GGUF(t, "moe", quant))
		for i, name := range []string{"token_embd.weight", "blk.0.ffn_up_exps.weight", "blk.0.ffn_gate_inp.weight"} {
			if tensor, ok := f.Tensor(name); !ok || tensor.Type != want[i] {
				t.Errorf("%s: %s is %v", quant, name, tensor.Type)
			}
		}
	}
}

func TestTheFileDoesNotDependOnThreadsOrSpelling(t *testing.T) {
	want := must(os.ReadFile(must(convertChanged(t, "dense"))))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(5))
	fromWindows := func(data []byte) []byte {
		return append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
	}
	got := must(os.ReadFile(must(convertChanged(t, "dense",
		set("config.json", `{"rope_parameters": null, "rope_scaling": null, "rope_theta": 10000, "head_dim": null}`),
		set("tokenizer_config.json", `{"eos_token": {"content": "<|im_end|>"}, "pad_token": null, "chat_template": null}`),
		rewrite("config.json", fromWindows), rewrite("tokenizer.json", fromWindows), rewrite("chat_template.jinja", fromWindows),
	))))
	if !bytes.Equal(got, want) {
		t.Error("the files differ")
	}
}

func TestOptionalSettings(t *testing.T) {
	m := open(t, must(convertChanged(t, "moe",
		set("generation_config.json", `{"do_sample": false, "repetition_penalty": 1.25}`),
		set("tokenizer_config.json",
			`{"chat_template": [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]}`),
		set("tokenizer.json",
			`{"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|im_start|>"}}, {}]}}`),
	))).Metadata
	for key, want := range (gguf.Metadata{
		"general.sampling.temp": float32(0), "general.sampling.penalty_repeat": float32(1.25),
		"tokenizer.chat_template": "a", "tokenizer.chat_template.tool_use": "b",
		"tokenizer.ggml.add_bos_token": true, "tokenizer.ggml.bos_token_id": uint32(1),
	}) {
		if m[key] != want {
			t.Errorf("%s is %v, want %v", key, m[key], want)
		}
	}
}

func TestBadCheckpointsAreRefusedByName(t *testing.T) {
	const config, tokenizer, shard = "config.json", "tokenizer.json", "model-00002-of-00002.safetensors"
	for want, change := range map[string]change{
		`architecture "mamba"`:        set(config, `{"model_type": "mamba", "hidden_size": [1]}`),
		`rope_scaling of type "yarn"`: set(config, `{"rope_scaling": {"type": "yarn"}}`),
		"factors that are missing":    set(config, `{"rope_scaling": {"rope_type": "llama3"}}`),
		"sliding_window":              set(config, `{"model_type": "mistral", "max_position_embeddings": 8192}`),
		`hidden_act to "gelu"`:        set(config, `{"hidden_act": "gelu"}`),
		"attention_bias":              set(config, `{"attention_bias": true}`),
		"quantization_config":         set(config, `{"quantization_config": {"bits": 4}}`),
		"vocab_size is 99999999999":   set(config, `{"vocab_size": 99999999999}`),
		"num_attention_heads is 0":    set(config, `{"num_attention_heads": 0}`),
		"hidden_size cannot be":       set(config, `{"hidden_size": "big"}`),
		"but vocab_size is 300":       set(config, `{"vocab_size": 300}`),
		"has the shape":               set(config, `{"intermediate_size": 64}`),
		"layers.2.input_layernorm":    set(config, `{"num_hidden_layers": 3}`),
		"config.json: line 1":         rewrite(config, func(b []byte) []byte { return append([]byte{0xe9}, b...) }),
		"is no part of":               set(config, `{"num_hidden_layers": 1}`),
		"config.json is damaged":      rewrite(config, func(b []byte) []byte { return b[:100] }),
		"no config.json":              remove(config),
		"no tokenizer.json":           remove(tokenizer),
		`type "Unigram"`:              replace(tokenizer, `"type": "BPE"`, `"type": "Unigram"`),
		`pre-tokenizer "Digits`:       replace(tokenizer, `"byte_fallback": false`, `"byte_fallback": true`),
		"Lowercase":                   set(tokenizer, `{"normalizer": {"type": "Lowercase"}}`),
		"eos_token_id is 5000":        set("generation_config.json", `{"eos_token_id": 5000}`),
		"outside the checkpoint":      replace("model.safetensors.index.json", shard, "../"+shard),
		shard + " is missing":         remove(shard),
		"lies outside":                rewrite(shard, func(b []byte) []byte { return b[:len(b)-1] }),
		"claims a header":             rewrite(shard, func(b []byte) []byte { return b[1:] }),
		"git lfs pull": rewrite(shard, func([]byte) []byte {
			return []byte("version https://git-lfs.github.com/spec/v1\n")
		}),
		`type "I16"`: replace(shard, `"BF16"`, `"I16" `),
		"hold NaN":   rewrite(shard, func(b []byte) []byte { return append(b[:len(b)-2], 0xff, 0xff) }),
	} {
		path, err := convertChanged(t, "dense", change)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		if left := must(os.ReadDir(filepath.Dir(path))); len(left) > 0 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}
