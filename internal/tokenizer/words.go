package tokenizer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
)

// preTokenizer cuts text into the words that merges never cross. Each pattern cuts the pieces of the one before.
type preTokenizer []*regexp2.Regexp

// newPreTokenizer takes a name from tokenizer.ggml.pre. The patterns are those of the families' tokenizer.json.
func newPreTokenizer(name string) (preTokenizer, error) {
	const gpt2 = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	known := map[string][]string{
		"gpt-2":  {gpt2},
		"refact": {gpt2}, // llama.cpp's name for Granite's, whose digits it isolates although the checkpoint does not
		"smollm": {`\p{N}`, gpt2},
	}
	if known[name] == nil {
		return nil, fmt.Errorf("the pre-tokenizer %.40q is not supported; use a model with one of %s",
			name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
	}
	var p preTokenizer
	for _, pattern := range known[name] {
		p = append(p, regexp2.MustCompile(pattern))
	}
	return p, nil
}

// split yields each match, and each gap between matches.
func (p preTokenizer) split(text []rune, yield func(word string)) {
	if len(text) == 0 {
		return
	}
	if len(p) == 0 {
		yield(string(text))
		return
	}
	matches, _ := p[0].FindAllRunesIndex(text, -1) // the only error is a time-out, and none is set
	done := 0
	for _, match := range matches {
		p[1:].split(text[done:match[0]], yield)
		p[1:].split(text[match[0]:match[1]], yield)
		done = match[1]
	}
	p[1:].split(text[done:], yield)
}
