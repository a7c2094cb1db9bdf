package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// preTokenizer prepares text for byte-level BPE.
type preTokenizer struct {
	patterns
	composes    bool // into Unicode's NFC first
	wholeTokens bool // a word that is a token stays one, whatever the merges would make of it
	addsStart   bool // unless the file says otherwise
}

// patterns cut text into the words that merges never cross. Each cuts the pieces of the one before.
type patterns []*regexp2.Regexp

// The parts of the patterns.
const (
	gpt2        = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	contraction = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead        = `[^\r\n\p{L}\p{N}]?`
	spaces      = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	letters     = contraction + `|` + lead + `\p{L}+|`
	others      = `| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces
	pathOthers  = `| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces
	marked      = contraction + `|` + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spaces
)

// camelCase matches a word that ends before a capital, and then suffix. Its letters are none of those that except subtracts.
func camelCase(except, suffix string) string {
	upper, lower := `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}`+except+`]`, `[\p{Ll}\p{Lm}\p{Lo}\p{M}`+except+`]`
	return lead + upper + `*` + lower + `+` + suffix + `|` + lead + upper + `+` + lower + `*` + suffix + `|`
}

// deepSeekV2 is also that of DeepSeek LLM. Its checkpoint lists the letters that have a case, less those named here.
func deepSeekV2() []string {
	const unlisted = "\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8f\u2d00-\u2d2d\ua790-\ua7ff\uab30-\uab6f" +
		"\U00010570-\U000105bc\U00010d50-\U00010d85\U00016e40-\U0001dfff"
	return []string{
		`[\r\n]`,
		`\s?[\p{Lu}\p{Ll}\p{Lt}-[` + unlisted + `]]+`,
		`\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+`,
		`(?<!\s)\s+$`, // without the look behind, a run of spaces would be tried from each of them
		`[\u0800-\u9fa5\uac00-\ud7ff]+`,
		`\p{N}+`,
	}
}

func deepSeekV3() []string {
	const asciiSign = `[!-/:-@\[-\x60{-~]`
	return []string{
		`\p{N}{1,3}`,
		`[\u4e00-\u9fa5\u3040-\u30ff]+`,
		asciiSign + `[A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*` + spaces,
	}
}

// newPreTokenizer takes a name from tokenizer.ggml.pre. The first name of a row has the steps of that family's
// tokenizer.json, and the others are those that llama.cpp treats alike.
func newPreTokenizer(name string) (preTokenizer, error) {
	gpt4o := camelCase("", contraction+`?`) + `\p{N}{1,3}` + pathOthers
	kimi := `\p{Han}+|` + camelCase(`-[\p{Han}]`, contraction+`?`) + `\p{N}{1,3}` + others
	digit, digits := []string{letters + `\p{N}` + others}, []string{letters + `\p{N}{1,3}` + others}
	var known []string
	for _, row := range []struct {
		names    string
		patterns []string
		preTokenizer
	}{
		// "refact" is llama.cpp's name for Granite's, whose digits it isolates although the checkpoint does not.
		{"gpt-2 refact mpt phi-2 gigachat a.x-4.0 mellum exaone4 jais trillion granite-docling modern-bert roberta-bpe " +
			"jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code", []string{gpt2}, preTokenizer{}},
		{"olmo", []string{gpt2}, preTokenizer{composes: true}},
		{"smollm starcoder command-r codeshell exaone minerva-7b mellum2", []string{`\p{N}`, gpt2}, preTokenizer{}},
		{"qwen2 deepseek-r1-qwen", digit, preTokenizer{composes: true}},
		{"stablelm2 megrez kormo f2llmv2 domyn-edge hunyuan solar-open grok-2 bailingmoe bailingmoe2 llada-moe", digit, preTokenizer{}},
		{"qwen35", []string{marked}, preTokenizer{composes: true}},
		{"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano", digits,
			preTokenizer{wholeTokens: true, addsStart: true}},
		{"glm4 glm5", digits, preTokenizer{wholeTokens: true}},
		{"dbrx smaug-bpe chatglm-bpe", digits, preTokenizer{}},
		{"gpt-4o inkling2 granite-embed-multi-97m", []string{gpt4o}, preTokenizer{wholeTokens: true}},
		{"llama4 kanana2 talkie minimax-m2", []string{gpt4o}, preTokenizer{}},
		{"tekken pixtral", []string{camelCase("", "") + `\p{N}` + pathOthers}, preTokenizer{wholeTokens: true, addsStart: true}},
		{"kimi-k2", []string{kimi}, preTokenizer{wholeTokens: true}}, // as tiktoken, which Kimi's checkpoint uses
		{"deepseek-llm", deepSeekV2(), preTokenizer{}},
		{"deepseek-v3 hunyuan-dense joyai-llm", deepSeekV3(), preTokenizer{}},
		{defaultPreTokenizer, []string{`[\p{P}$+<=>^~|]+`, gpt2, `\p{N}+`, `[0-9][0-9][0-9]`}, preTokenizer{}},
	} {
		names := strings.Fields(row.names)
		known = append(known, names[0])
		if !slices.Contains(names, name) {
			continue
		}
		p := row.preTokenizer
		for _, pattern := range row.patterns {
			p.patterns = append(p.patterns, regexp2.MustCompile(pattern))
		}
		return p, nil
	}
	return preTokenizer{}, fmt.Errorf("the pre-tokenizer %.40q is not supported; use a model with one of %s, "+
		"or one that splits text as they do", name, strings.Join(known, ", "))
}

// defaultPreTokenizer is llama.cpp's for a file that names none. Few models were trained with it.
const defaultPreTokenizer = "default"

// PreTokenizer returns the name of the way in which text is split into words, and whether that is only a guess. Old files
// and some of Ollama's name none, so the best known vocabularies are told by their tokens.
func (v *Vocabulary) PreTokenizer(metadata gguf.Metadata) (name string, isGuess bool) {
	name, _ = metadata.Text("tokenizer.ggml.pre")
	if v.isPieces() || name != "" && name != defaultPreTokenizer {
		return name, false
	}
	architecture, _ := metadata.Text("general.architecture")
	has := func(token int, spelling string) bool { return token < v.Size() && v.spellings[token] == spelling }
	switch {
	case architecture == "gpt-oss" || architecture == "gptoss":
		return "gpt-4o", false
	case has(128009, "<|eot_id|>"):
		return "llama-bpe", false
	case has(151645, "<|im_end|>"):
		return "qwen2", false
	case strings.HasPrefix(architecture, "qwen35"):
		return "qwen35", false
	}
	return defaultPreTokenizer, true
}

// appendLengths appends the length in bytes of each match, and of each gap between matches, until there are limit.
func (p patterns) appendLengths(lengths []int, text []rune, limit int) []int {
	if len(text) == 0 || len(lengths) == limit {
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
		lengths = p[1:].appendLengths(lengths, text[done:start], limit)
		done = start + length
		lengths = p[1:].appendLengths(lengths, text[start:done], limit)
		return len(lengths) < limit
	})
	return p[1:].appendLengths(lengths, text[done:], limit)
}
