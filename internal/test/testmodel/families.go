package testmodel

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Families lists the tiny models of the further families, by their files' names. testdata/families.py
// made them. They share the tokenizer of "moe". Family also has "qwen3_yarn", which differs only in its angles.
func Families() []string {
	return []string{
		"qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "olmoe", "mixtral", "gpt_oss",
		"llama3", "qwen3_5", "qwen3_5_moe", "gemma4", "gemma4_moe",
		"qwen3next", "nemotron_h_moe", "nemotron_h_moe_latent", "deepseek2", "glm4moe", "minimax-m2",
		"qwen4exp", "inkling2", "inkling2_loop", "deepseek4", "glm5-next",
	}
}

// Family returns the GGUF file that llama.cpp's converter made of a family's model, a prompt, and
// transformers' logits after its last few tokens.
func Family(t testing.TB, name string) (path string, tokens []int32, logits [][]float32) {
	t.Helper()
	data, err := files.ReadFile("testdata/families/" + name + ".gguf")
	must(t, err)
	path = filepath.Join(t.TempDir(), name+".gguf")
	must(t, os.WriteFile(path, data, 0o600))
	moe := Expected(t, "moe")
	if name == "deepseek4_long" {
		moe.Tokens = slices.Repeat(moe.Tokens, 4)
	}
	return path, moe.Tokens, slices.Collect(slices.Chunk(readFloats(t, "families/"+name), len(moe.Logits[0])))
}
