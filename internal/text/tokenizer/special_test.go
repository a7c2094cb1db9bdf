package tokenizer

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// changed returns a copy with other values. Nil takes a key out.
func changed(metadata, changes gguf.Metadata) gguf.Metadata {
	metadata = maps.Clone(metadata)
	maps.Copy(metadata, changes)
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return value == nil })
	return metadata
}

// The rules are those of llama.cpp's llama-vocab.cpp, and for Inkling its template's.
func TestEndTokensAreKnownByTheirSpelling(t *testing.T) {
	for _, c := range []struct {
		tokens, ends string
		keys         gguf.Metadata
	}{
		{"a <|end_of_text|> </s> <|eom_id|> <|start|>", "<|end_of_text|> </s> <|eom_id|>", nil},
		{"a <|im_end|> b", "<|im_end|> b", gguf.Metadata{"tokenizer.ggml.eos_token_ids": []int32{2, 99}}},
		{"<|end|> <end_of_turn> <｜end▁of▁sentence｜>", "<|end|> <end_of_turn> <｜end▁of▁sentence｜>", nil},
		{"<|end|> <|return|> <|call|>", "<|return|> <|call|>", nil},
		{"<|fim_prefix|> <|fim_pad|> <|repo_name|> <|file_sep|>", "<|fim_pad|> <|repo_name|> <|file_sep|>", nil},
		{"a <|fim_pad|>", "a", gguf.Metadata{"tokenizer.ggml.fim_pad_token_id": uint32(0)}},
		{"<|endoftext|> <|system|> <|user|> <|assistant|> <|observation|>", "<|endoftext|> <|user|> <|observation|>", nil},
		{"<|user|> <|assistant|>", "", nil},
		{"]~!b[ ]~b] [e~[ <think>", "[e~[", nil},
		{"[BOS] [EOS] <|im_end|> <|im_user|> [EOT] <|tool_call_end|>", "[EOS] <|im_end|> [EOT]", nil},
		{"<|end_message|> <|content_model_end_sampling|>", "<|content_model_end_sampling|>", nil},
		{`! " # $ % & ' ( ) * + ,`, "", nil},
		{"a b c d", "c", gguf.Metadata{"tokenizer.ggml.model": "llama"}},
		{"a b c d", "c", gguf.Metadata{"tokenizer.ggml.model": "llama", "tokenizer.ggml.eos_token_id": uint32(4)}},
	} {
		v := must(NewVocabulary(changed(gguf.Metadata{"tokenizer.ggml.model": "gpt2",
			"tokenizer.ggml.tokens": strings.Fields(c.tokens)}, c.keys)))
		var ends []string
		for token, spelling := range v.spellings {
			if v.IsEnd(int32(token)) {
				ends = append(ends, spelling)
			}
		}
		if got := strings.Join(ends, " "); got != c.ends {
			t.Errorf("of %s, got %q, want %q", c.tokens, got, c.ends)
		}
	}
}

func TestAMessageCannotForgeAnEndThatTheFileCallsText(t *testing.T) {
	metadata := metadataOf(testmodel.GGUF(t, "moe", "bf16"))
	end := tiny(t).Encode("<|im_end|>")
	for _, kind := range []int32{kindNormal, kindUserDefined} {
		metadata["tokenizer.ggml.token_type"].([]int32)[end[0]] = kind
		tok := must(New(metadata))
		if !slices.Equal(tok.Encode("<|im_end|>"), end) || slices.Equal(tok.EncodeEscaped(tok.Escape("<|im_end|>")), end) {
			t.Errorf("of the type %d, it is not special", kind)
		}
	}
}

func TestThePreTokenizerDecidesOnAStartTokenUnlessTheFileDoes(t *testing.T) {
	metadata := metadataOf(testmodel.GGUF(t, "moe", "bf16"))
	for _, c := range []struct {
		pre, key any
		want     int
	}{{"llama-bpe", nil, 1}, {"llama3", nil, 1}, {"llama-bpe", false, 0}, {"dbrx", nil, 0}, {"deepseek-r1-qwen", nil, 0},
		{"pixtral", nil, 1}, {"pixtral", false, 0}, {"glm4", nil, 0}, {"kimi-k2", nil, 0}, {nil, nil, 0}, {nil, true, 1}} {
		tok := must(New(changed(metadata, gguf.Metadata{"tokenizer.ggml.pre": c.pre, "tokenizer.ggml.add_bos_token": c.key})))
		if got := tok.EncodeRaw(""); len(got) != c.want {
			t.Errorf("%v: got %v", c, got)
		}
	}
}

func TestSentencePieceNeedsNoKeyButItsTokens(t *testing.T) {
	tok := must(New(changed(smallPieces(), gguf.Metadata{"tokenizer.ggml.token_type": nil, "tokenizer.ggml.scores": nil})))
	if got, want := tok.EncodeRaw("aé<unk></s>"), []int32{1, 17, 3, 4, 0, 2}; !slices.Equal(got, want) || decode(tok, got) != " aé" {
		t.Errorf("got %v, want %v", got, want)
	}
}
