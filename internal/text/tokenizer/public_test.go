//go:build integration

package tokenizer

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// publicPath names one of the real vocabularies in llama.cpp's source, which .ci/needs-vocabularies.sh unpacks.
func publicPath(name string) string {
	return filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), "vocabularies", "ggml-vocab-"+name+".gguf")
}

// Each vocabulary comes with texts and their ids.
func TestPublicVocabularies(t *testing.T) {
	names := []string{"gpt-2", "qwen2", "qwen35", "gemma-4", "llama-bpe", "llama-spm", "mpt", "starcoder", "command-r", "phi-3",
		"deepseek-llm"}
	for _, name := range names {
		path := publicPath(name)
		metadata := metadataOf(path)
		if name == "mpt" { // OLMoE's vocabulary comes from the same one
			metadata["tokenizer.ggml.pre"] = "olmo"
		}
		tok := must(New(metadata))
		t.Run(name, func(t *testing.T) { checkWindowsAndLimits(t, tok) })
		if name == "qwen35" { // these ids are llama.cpp's, which leaves out the checkpoint's NFC
			tok.words.composes = false
		}
		const separator = "\n__ggml_vocab_test__\n"
		texts := strings.Split(strings.TrimSuffix(string(must(os.ReadFile(path+".inp"))), separator), separator)
		ids := strings.Split(strings.TrimSuffix(string(must(os.ReadFile(path+".out"))), "\n"), "\n")
		if len(texts) < 40 || len(texts) != len(ids) {
			t.Fatalf("%s has %d texts and %d lines of ids", name, len(texts), len(ids))
		}
		for i, text := range texts {
			tokens := tok.Encode(text)
			if got, want := fmt.Sprint(tokens), "["+strings.TrimSpace(ids[i])+"]"; got != want {
				t.Errorf("%s: %+q\n got %v\nwant %v", name, text, got, want)
			}
			if got := decode(tok, tokens); text != "" && got != tok.leadingSpace+text {
				t.Errorf("%s: %+q comes back as %+q", name, text, got)
			}
		}
	}
}

func TestPublicVocabulariesOnAwkwardTexts(t *testing.T) {
	for name, c := range map[string]struct {
		metadata gguf.Metadata
		ends     string
	}{
		"gemma-4": {metadataOf(publicPath("gemma-4")), "<eos> <|tool_response> <turn|>"},
		"qwen35":  {metadataOf(publicPath("qwen35")), "</s> <|endoftext|> <|im_end|>"},
		"o200k":   {o200k(), "<|endoftext|> <|return|> <|call|>"},
		"tekken":  {tekken(), "</s>"},
		// No package has Kimi's vocabulary, so its pattern cuts the text for gpt-oss's.
		"kimi-k2":      {changed(o200k(), gguf.Metadata{"tokenizer.ggml.pre": "kimi-k2"}), "<|endoftext|> <|return|> <|call|>"},
		"deepseek-v3":  {deepSeek(), "<｜end▁of▁sentence｜>"},
		"deepseek-llm": {metadataOf(publicPath("deepseek-llm")), "<｜end▁of▁sentence｜>"},
	} {
		tok := must(New(c.metadata))
		compareWithReference(t, "public", name, tok)
		var ends []string
		for token, spelling := range tok.spellings {
			if tok.IsEnd(int32(token)) {
				ends = append(ends, spelling)
			}
			isMarker := strings.HasPrefix(spelling, "<|") && strings.HasSuffix(spelling, ">") || strings.HasSuffix(spelling, "|>") ||
				strings.HasPrefix(spelling, "<｜")
			if (isMarker || tok.kinds[token] == kindControl) && len(spelling) > 3 &&
				slices.Contains(tok.EncodeEscaped(tok.Escape(spelling)), int32(token)) {
				t.Errorf("%s: a message can forge %s", name, spelling)
			}
		}
		if got := strings.Join(ends, " "); got != c.ends {
			t.Errorf("%s: the end tokens are %s", name, got)
		}
	}
}

// The values are from llama-tokenize of llama.cpp b9222. The last three files name no pre-tokenizer.
func TestPublicVocabulariesStartAndEndAsInLlamaCpp(t *testing.T) {
	const text = "Hi!! It's 1234567+x,  <|end|>\n ok"
	for name, c := range map[string]struct{ ends, tokens string }{
		"llama-bpe": {"[128001 128009]", "[128000 13347 3001 1102 596 220 4513 10961 22 38992 11 220 83739 408 91 397 5509]"},
		"llama-spm": {"[2]", "[1 6324 6824 739 29915 29879 29871 29896 29906 29941 29946 29945 29953 29955 29974 29916 29892 " +
			"29871 529 29989 355 29989 29958 13 3431]"},
		"phi-3": {"[2 32000 32007]",
			"[1 6324 6824 739 29915 29879 29871 29896 29906 29941 29946 29945 29953 29955 29974 29916 29892 259 32007 3431]"},
		"starcoder": {"[0 4]", "[12589 3226 2048 1200 244 54 55 56 57 58 59 60 48 125 49 244 39647 435 28339 222 3847]"},
		"command-r": {"[0 255001]", "[5 37535 10251 2332 1914 228 24 25 26 27 28 29 30 18 95 19 228 2154 99 1883 99 37 206 6062]"},
		"gpt-neox":  {"[0]", "[12764 4672 733 8 84 209 10683 25133 24 12 89 13 50276 29 93 423 49651 187 8718]"},
		"aquila":    {"[0 100007]", "[23017 7903 1463 7 83 221 11218 31441 23 11 88 12 257 28 92 665 92 30 199 16537]"},
		"baichuan": {"[2]", "[1 18659 80 80 1025 31155 31114 31106 53 54 55 56 57 58 59 31340 31141 31125 31106 1557 31282 823 " +
			"31282 31219 5 9940]"},
	} {
		tok := must(New(metadataOf(publicPath(name))))
		if ends, tokens := fmt.Sprint(tok.ends), fmt.Sprint(tok.EncodeRaw(text)); ends != c.ends || tokens != c.tokens {
			t.Errorf("%s: got %s and %s, want %s", name, ends, tokens, c)
		}
	}
}

func TestFilesThatMisnameTheirTokenizerGiveTheSameTokens(t *testing.T) {
	const text = "Hi!! It's 1234567+x,  CamelCase\n\n\x01"
	for name, c := range map[string]struct{ good, changes gguf.Metadata }{
		"Llama 3":          {metadataOf(publicPath("llama-bpe")), gguf.Metadata{"tokenizer.ggml.pre": nil}},
		"Qwen 2":           {metadataOf(publicPath("qwen2")), gguf.Metadata{"tokenizer.ggml.pre": nil}},
		"Ollama's gpt-oss": {o200k(), gguf.Metadata{"tokenizer.ggml.pre": "default", "general.architecture": "gptoss"}},
		"Ollama's Gemma 4": {metadataOf(publicPath("gemma-4")),
			gguf.Metadata{"tokenizer.ggml.pre": "gemma4", "tokenizer.ggml.model": "llama"}},
	} {
		want := must(New(c.good)).EncodeRaw(text)
		if got := must(New(changed(c.good, c.changes))).EncodeRaw(text); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func readTool(path string) []byte {
	return must(os.ReadFile(filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), path)))
}

// o200k is gpt-oss's vocabulary, which .ci/needs-o200k.sh fetches.
func o200k() gguf.Metadata {
	var ranked [][]byte
	for line := range strings.Lines(string(readTool("o200k_base.tiktoken"))) {
		ranked = append(ranked, must(base64.StdEncoding.DecodeString(strings.Fields(line)[0])))
	}
	var special []string
	for name := range strings.FieldsSeq("startoftext endoftext r0 r1 return constrain r4 channel start end message r9 r10 r11 call") {
		special = append(special, "<|"+name+"|>")
	}
	return fromRanks("gpt-4o", nil, ranked, special)
}

// tekken is the vocabulary of Mistral and Nemotron, which .ci/needs-tokenizers.sh fetches. Its first 1,000 tokens are special.
func tekken() gguf.Metadata {
	var file struct {
		Vocab []struct {
			Bytes []byte `json:"token_bytes"`
		}
	}
	must(0, json.Unmarshal(readTool("tokenizers/tekken.json"), &file))
	special := []string{"<unk>", "<s>", "</s>"}
	for len(special) < 1000 {
		special = append(special, fmt.Sprintf("<SPECIAL_%d>", len(special)))
	}
	var ranked [][]byte
	for _, token := range file.Vocab[:1<<17-len(special)] {
		ranked = append(ranked, token.Bytes)
	}
	return changed(fromRanks("tekken", special, ranked, nil), gguf.Metadata{"tokenizer.ggml.eos_token_id": uint32(2)})
}

// fromRanks restates a vocabulary of tiktoken as GGUF files have it: tokens are in the byte-level alphabet, and each way to
// cut one into two others is a merge. Special tokens come before and after them.
func fromRanks(pre string, before []string, ranked [][]byte, after []string) gguf.Metadata {
	var letters [256]rune
	for letter := range rune(alphabetEnd) {
		letters[byteOf(letter)] = letter
	}
	var tokens, merges []string
	ranks := map[string]int{}
	for _, text := range ranked {
		var token []rune
		for _, b := range text {
			token = append(token, letters[b])
		}
		tokens, ranks[string(token)] = append(tokens, string(token)), len(tokens)+1
	}
	for _, token := range tokens {
		var cuts []int
		for cut := range token {
			if ranks[token[:cut]] > 0 && ranks[token[cut:]] > 0 {
				cuts = append(cuts, cut)
			}
		}
		slices.SortFunc(cuts, func(a, b int) int { return cmp.Compare(ranks[token[:a]], ranks[token[:b]]) })
		for _, cut := range cuts {
			merges = append(merges, token[:cut]+" "+token[cut:])
		}
	}
	kinds := func(kind int32, tokens []string) []int32 { return slices.Repeat([]int32{kind}, len(tokens)) }
	return gguf.Metadata{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": pre, "tokenizer.ggml.merges": merges,
		"tokenizer.ggml.tokens":     slices.Concat(before, tokens, after),
		"tokenizer.ggml.token_type": slices.Concat(kinds(kindControl, before), kinds(kindNormal, tokens), kinds(kindControl, after)),
	}
}

// deepSeek is V3's vocabulary, with the types of tokens that its checkpoint gives them.
func deepSeek() gguf.Metadata {
	var file struct {
		Added []struct {
			ID      int
			Content string
			Special bool
		} `json:"added_tokens"`
		Model struct {
			Vocab  map[string]int
			Merges []string
		}
	}
	must(0, json.Unmarshal(readTool("tokenizers/deepseek-v3.json"), &file))
	tokens := make([]string, file.Added[len(file.Added)-1].ID+1)
	kinds := slices.Repeat([]int32{kindNormal}, len(tokens))
	for spelling, token := range file.Model.Vocab {
		tokens[token] = spelling
	}
	for _, added := range file.Added {
		tokens[added.ID], kinds[added.ID] = added.Content, kindUserDefined
		if added.Special {
			kinds[added.ID] = kindControl
		}
	}
	return gguf.Metadata{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "deepseek-v3",
		"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds, "tokenizer.ggml.merges": file.Model.Merges,
	}
}
