package checkpoint

import (
	"fmt"
	"slices"
	"strings"
)

// step is a normalizer, pre-tokenizer or post-processor in tokenizer.json, or a sequence of them.
type step struct {
	Type                                   string
	Normalizers, Pretokenizers, Processors []step

	IndividualDigits bool  `json:"individual_digits"`
	AddPrefixSpace   bool  `json:"add_prefix_space"`
	UseRegex         *bool `json:"use_regex"`
	Pattern          struct{ Regex, String string }
	Prepend          string
	Content          string
	Replacement      string
	Scheme           string `json:"prepend_scheme"`
	Split            *bool
	Behavior         string
	Invert           bool
	Single           []struct{ SpecialToken *struct{ ID string } }

	// BertNormalizer's
	Lowercase     bool
	StripsAccents *bool `json:"strip_accents"`
	CleansText    bool  `json:"clean_text"`
	SplitsChinese bool  `json:"handle_chinese_chars"`
}

// flatten returns the steps in the order in which they run.
func (s *step) flatten() []step {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []step{*s}
	}
	var steps []step
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors) {
		steps = append(steps, inner.flatten()...)
	}
	return steps
}

// String gives the step with those of its settings that change the tokens.
func (s step) String() string {
	switch {
	case s.Type == "ByteLevel" && s.AddPrefixSpace:
		return "ByteLevel(add_prefix_space)"
	case s.Type == "ByteLevel" && (s.UseRegex == nil || *s.UseRegex):
		return "ByteLevel(use_regex)"
	case s.Type == "Digits" && s.IndividualDigits:
		return "Digits(individual_digits)"
	case s.Type == "Split" && s.Behavior == "Isolated" && !s.Invert:
		return "Split(" + s.Pattern.Regex + ")"
	case s.Type == "Prepend":
		return "Prepend(" + s.Prepend + ")"
	case s.Type == "Replace" && s.Pattern.Regex == "":
		return "Replace(" + s.Pattern.String + "," + s.Content + ")"
	case s.Type == "Metaspace" && s.Split != nil && !*s.Split:
		return "Metaspace(" + s.Replacement + "," + s.Scheme + ")"
	}
	return s.Type
}

const tekkenStep = `Split([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
	`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
	`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)`

// preTokenizerName returns llama.cpp's name for the way in which text is split before merging.
//
// llama.cpp's converter guesses it from the tokens of a sample text, and so takes Granite for
// "refact", which splits the spaces before a digit otherwise. Reading the steps is exact.
func (v *vocabulary) preTokenizerName() (string, error) {
	words := func(number string) string {
		return `Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|` + number +
			`| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)`
	}
	switch v.steps() {
	case "ByteLevel(use_regex)":
		return "gpt-2", nil
	case "NFC, ByteLevel(use_regex)":
		return "olmo", nil
	case "Digits(individual_digits), ByteLevel(use_regex)":
		return "smollm", nil
	case words(`\p{N}{1,3}`) + ", ByteLevel, ignore_merges":
		return "llama-bpe", nil
	case "NFC, " + words(`\p{N}`) + ", ByteLevel":
		return "qwen2", nil
	case tekkenStep + ", ByteLevel, ignore_merges":
		return "tekken", nil
	}
	return "", v.refuseSteps()
}

// spacePrefix tells whether SentencePiece's text gets a space before it. Without a scheme, so does each run of text
// between special tokens. With one of Metaspace's, only a run that starts otherwise does.
func (v *vocabulary) spacePrefix() (hasPrefix bool, scheme string, err error) {
	switch v.steps() {
	case "Prepend(▁), Replace( ,▁)":
		return true, "", nil
	case "Metaspace(▁,always)":
		return true, "always", nil
	case "Metaspace(▁,first)":
		return true, "first", nil
	case "Replace( ,▁)", "Metaspace(▁,never)":
		return false, "", nil
	}
	return false, "", v.refuseSteps()
}

// steps describes all that happens to a text before merging.
func (v *vocabulary) steps() string {
	var steps []string
	for _, s := range slices.Concat(v.Normalizer.flatten(), v.PreTokenizer.flatten()) {
		steps = append(steps, s.String())
	}
	if v.Model.IgnoreMerges {
		steps = append(steps, "ignore_merges")
	}
	return strings.Join(steps, ", ")
}

func (v *vocabulary) refuseSteps() error {
	return fmt.Errorf("the pre-tokenizer %q is not supported; use another model", v.steps())
}

// addedAround returns the special tokens that the post-processor puts before and after a text.
func (v *vocabulary) addedAround() (before, after string) {
	for _, s := range v.PostProcessor.flatten() {
		if len(s.Single) < 2 {
			continue
		}
		if first := s.Single[0].SpecialToken; first != nil {
			before = first.ID
		}
		if last := s.Single[len(s.Single)-1].SpecialToken; last != nil {
			after = last.ID
		}
	}
	return before, after
}
