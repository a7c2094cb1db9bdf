//go:build integration

package tokenizer

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/gguf"
)

// publicPath names one of the real vocabularies in llama.cpp's source, which .ci/needs-vocabularies.sh unpacks.
func publicPath(name string) string {
	return filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), "vocabularies", "ggml-vocab-"+name+".gguf")
}

// Each vocabulary comes with texts and their ids.
func TestPublicVocabularies(t *testing.T) {
	for _, name := range []string{"gpt-2", "qwen2", "qwen35", "gemma-4", "llama-bpe", "llama-spm", "mpt"} {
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
		"qwen35":  {metadataOf(publicPath("qwen35")), "<|endoftext|> <|im_end|>"},
		"o200k":   {o200k(), "<|endoftext|> <|return|> <|call|>"},
	} {
		tok := must(New(c.metadata))
		compareWithReference(t, "public", name, tok)
		var ends []string
		for token, spelling := range tok.spellings {
			if tok.IsEnd(int32(token)) {
				ends = append(ends, spelling)
			}
			isMarker := strings.HasPrefix(spelling, "<|") && strings.HasSuffix(spelling, ">") || strings.HasSuffix(spelling, "|>")
			if (isMarker || tok.kinds[token] == kindControl) && len(spelling) > 3 && slices.Contains(tok.EncodeEscaped(tok.Escape(spelling)), int32(token)) {
				t.Errorf("%s: a message can forge %s", name, spelling)
			}
		}
		if got := strings.Join(ends, " "); got != c.ends {
			t.Errorf("%s: the end tokens are %s", name, got)
		}
	}
}

// o200k restates tiktoken's file, which .ci/needs-o200k.sh fetches, as gpt-oss's GGUF files have it: tokens are in the
// byte-level alphabet, and each way to cut one into two others is a merge.
func o200k() gguf.Metadata {
	var letters [256]rune
	for letter := range rune(0x100 + 68) {
		letters[byteOf(letter)] = letter
	}
	var tokens, merges []string
	ranks := map[string]int{}
	for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(os.Getenv("SLUICE_CI_TOOLS"), "o200k_base.tiktoken"))))) {
		var token []rune
		for _, b := range must(base64.StdEncoding.DecodeString(strings.Fields(line)[0])) {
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
	kinds := slices.Repeat([]int32{kindNormal}, len(tokens))
	for name := range strings.FieldsSeq("startoftext endoftext r0 r1 return constrain r4 channel start end message r9 r10 r11 call") {
		tokens, kinds = append(tokens, "<|"+name+"|>"), append(kinds, kindControl)
	}
	return gguf.Metadata{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-4o",
		"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds, "tokenizer.ggml.merges": merges,
	}
}
