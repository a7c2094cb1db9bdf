package tokenizer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// preTokenizer prepares text for byte-level BPE.
type preTokenizer struct {
	patterns
	composes    bool // into Unicode's NFC first
	wholeTokens bool // a word that is a token stays one, whatever the merges would make of it
}

// patterns cut text into the words that merges never cross. Each cuts the pieces of the one before.
type patterns []*regexp2.Regexp

// newPreTokenizer takes a name from tokenizer.ggml.pre. The patterns are those of the families' tokenizer.json.
func newPreTokenizer(name string) (preTokenizer, error) {
	const (
		gpt2        = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
		contraction = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
		lead        = `[^\r\n\p{L}\p{N}]?`
		spaces      = `|\s*[\r\n]+|\s+(?!\S)|\s+`
		letters     = contraction + `|` + lead + `\p{L}+|`
		others      = `| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces
		marked      = contraction + `|` + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spaces
		upper       = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
		lower       = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
		gpt4o       = lead + upper + `*` + lower + `+` + contraction + `?|` + lead + upper + `+` + lower + `*` + contraction +
			`?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces
	)
	known := map[string]struct {
		patterns []string
		preTokenizer
	}{
		"gpt-2":     {patterns: []string{gpt2}},
		"refact":    {patterns: []string{gpt2}}, // llama.cpp's name for Granite's, whose digits it isolates although the checkpoint does not
		"smollm":    {patterns: []string{`\p{N}`, gpt2}},
		"olmo":      {[]string{gpt2}, preTokenizer{composes: true}},
		"qwen2":     {[]string{letters + `\p{N}` + others}, preTokenizer{composes: true}},
		"qwen35":    {[]string{marked}, preTokenizer{composes: true}},
		"llama-bpe": {[]string{letters + `\p{N}{1,3}` + others}, preTokenizer{wholeTokens: true}},
		"gpt-4o":    {[]string{gpt4o}, preTokenizer{wholeTokens: true}},
	}
	found, ok := known[name]
	if !ok {
		return preTokenizer{}, fmt.Errorf("the pre-tokenizer %.40q is not supported; use a model with one of %s",
			name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
	}
	p := found.preTokenizer
	for _, pattern := range found.patterns {
		p.patterns = append(p.patterns, regexp2.MustCompile(pattern))
	}
	return p, nil
}

// appendLengths appends the length in bytes of each match, and of each gap between matches, until there are most.
func (p patterns) appendLengths(lengths []int, text []rune, most int) []int {
	if len(text) == 0 || len(lengths) == most {
		return lengths
	}
	if len(p) == 0 {
		length := 0
		for _, character := range text {
			length += utf8.RuneLen(character)
		}
		return append(lengths, length)
	}
	done := 0
	// There is no time-out, and the patterns repeat only single characters, which takes no room on the stack.
	_ = p[0].FindRunesMatches(text, 0, func(match regexp2.MatchView) bool {
		start, length, _ := match.GroupRange(0)
		lengths = p[1:].appendLengths(lengths, text[done:start], most)
		done = start + length
		lengths = p[1:].appendLengths(lengths, text[start:done], most)
		return len(lengths) < most
	})
	return p[1:].appendLengths(lengths, text[done:], most)
}
