package constrain

import (
	"regexp"
	"slices"

	"github.com/sluice/sluice/internal/text/constrain/regular"
)

// Regex matches the texts that a pattern matches as a whole, but for those that begin with one of notStarts, with or
// without white space before it. Errors call the pattern by name.
func (b *Builder) Regex(name, pattern string, notStarts []string, next Node) Node {
	texts := regular.Texts{Rules: []regular.Rule{{Kind: regular.Whole, Source: pattern}}, MaxLength: Unbounded}
	for _, start := range notStarts {
		texts.Rules = append(texts.Rules, regular.Rule{IsNegated: true, Source: "^[" + whiteSpace + "]*" + regexp.QuoteMeta(start)})
	}
	body, err := b.automatonBody(texts, false)
	if err != nil {
		return b.fail("%s cannot be enforced: %v", name, err)
	}
	if body == Never {
		return b.fail("%s matches no text", name)
	}
	return b.call(body, next)
}

// maxChoiceBytes bounds all choices together, with a byte for each.
const maxChoiceBytes = 128 << 10

// Choice matches one of the texts. Errors call them by name.
func (b *Builder) Choice(name string, texts []string, next Node) Node {
	size := len(texts)
	for _, text := range texts {
		size += len(text)
	}
	if size > maxChoiceBytes {
		return b.fail("%s has %d bytes, and the limit is %d", name, size, maxChoiceBytes)
	}
	return b.byPrefix(slices.Compact(slices.Sorted(slices.Values(texts))), marks{}, func(int) Node { return next })
}
