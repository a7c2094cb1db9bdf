package synth

import (
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

const (
	specialTokens = 2
	minVocab      = specialTokens + 256 + 1 // llama.cpp wants a merge

	chatTemplate = "{% for message in messages %}" +
		"{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}" +
		"{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

// vocabulary returns a byte-level BPE tokenizer of size tokens: two turn markers, every byte, and
// then " a", " b", ..., " aa", " ab" and so on.
func vocabulary(size int, preTokenizer string) gguf.Metadata {
	tokens := []string{"<|im_start|>", "<|im_end|>"}
	// GPT-2 writes the bytes that are not printable as the characters from U+0100 on.
	substitute := rune(0x100)
	for b := range rune(256) {
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			b = substitute
			substitute++
		}
		tokens = append(tokens, string(b))
	}
	var merges []string
	words := []string{tokens[specialTokens+' ']}
	for i := 0; len(tokens) < size; i++ {
		stem, letter := words[i/26], string(rune('a'+i%26))
		merges = append(merges, stem+" "+letter)
		words = append(words, stem+letter)
		tokens = append(tokens, stem+letter)
	}
	const normal, control = 1, 3
	kinds := slices.Repeat([]int32{normal}, size)
	kinds[0], kinds[1] = control, control
	return gguf.Metadata{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": preTokenizer,
		"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds, "tokenizer.ggml.merges": merges,
		"tokenizer.ggml.bos_token_id": uint32(0), "tokenizer.ggml.eos_token_id": uint32(1),
		"tokenizer.ggml.add_bos_token": false, "tokenizer.chat_template": chatTemplate,
	}
}
