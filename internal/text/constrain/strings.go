package constrain

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/text/constrain/regular"
)

// stringRules all hold for one string. Lengths count characters.
type stringRules struct {
	patterns, notPatterns []string
	formats, notFormats   []string // those that are not known are annotations
	excluded              []string
	minLength, maxLength  int // maxLength may be Unbounded
}

// bareNamePattern has no character that would make a name without quotes end early or late.
const bareNamePattern = `^[#$\--9@-Z_a-z\xa1-\u{10ffff}]+$`

// isKnownFormat reports whether a format is a constraint, and not an annotation.
func isKnownFormat(name string) bool { return regular.IsFormat(name) }

// checkPattern returns why a pattern cannot be enforced, as far as reading it tells.
func (b *Builder) checkPattern(pattern string) error {
	return b.withBudget(func(budget *regular.Budget) error { return regular.CheckPattern(budget, pattern) })
}

// texts has the rules in the order in which they are kept if they do not all fit.
func (r stringRules) texts() regular.Texts {
	t := regular.Texts{MinLength: r.minLength, MaxLength: r.maxLength}
	add := func(kind regular.Kind, isNegated bool, sources []string) {
		for _, source := range sources {
			if kind != regular.Format || isKnownFormat(source) {
				t.Rules = append(t.Rules, regular.Rule{Kind: kind, IsNegated: isNegated, Source: source})
			}
		}
	}
	add(regular.Format, false, r.formats)
	add(regular.Search, false, r.patterns)
	if len(r.excluded) > 0 {
		t.Rules = append(t.Rules, regular.Rule{Kind: regular.OneOf, IsNegated: true, Texts: r.excluded})
	}
	add(regular.Search, true, r.notPatterns)
	add(regular.Format, true, r.notFormats)
	return t
}

// withMostRules calls try with all the rules. If that fails, it calls it again with each rule added to those that worked.
// So the last call that succeeds has all the rules but those that are returned.
func withMostRules(all regular.Texts, try func(regular.Texts) error) (left []unenforced) {
	err := try(all)
	if err == nil {
		return nil
	}
	kept := all
	kept.Rules = nil
	for _, rule := range all.Rules {
		more := kept
		more.Rules = append(kept.Rules, rule)
		if len(more.Rules) < len(all.Rules) {
			if err := try(more); err != nil {
				left = append(left, unenforcedRule(rule, err))
			} else {
				kept = more
			}
		} else {
			left = append(left, unenforcedRule(rule, err))
		}
	}
	return left
}

func unenforcedRule(rule regular.Rule, err error) unenforced {
	switch rule.Kind {
	case regular.OneOf:
		return unenforced{"not", "the excluded strings are too many"}
	case regular.Format:
		return unenforced{"format", fmt.Sprintf("%q: %v", rule.Source, err)}
	default:
		return unenforced{"pattern", fmt.Sprintf("%.40q: %v", rule.Source, err)}
	}
}

// stringValue matches a string with its quotes.
func (b *Builder) stringValue(r stringRules, n notation, next Node) (Node, []unenforced) {
	content, left := b.stringContent(r, n, b.Text(n.quote(), next))
	return b.Text(n.quote(), content), left
}

// bareName matches a property's name in a notation that puts no quotes around it.
func (b *Builder) bareName(r stringRules, n notation, next Node) (Node, []unenforced) {
	r.patterns = append([]string{bareNamePattern}, r.patterns...)
	return b.stringContent(r, n, next)
}

// stringContent matches what stands between the quotes of a string.
func (b *Builder) stringContent(r stringRules, n notation, next Node) (Node, []unenforced) {
	all, isJSON := r.texts(), n == jsonValue
	anyText := func(next Node) Node {
		return b.repeat(r.minLength, r.maxLength, func(Node) Node { return b.characters(regular.Any, isJSON) }, next)
	}
	if len(all.Rules) == 0 {
		return anyText(next), nil
	}
	return b.leaf([]any{all, isJSON}, func() (Node, []unenforced) {
		body := anyText(back)
		left := withMostRules(all, func(texts regular.Texts) error {
			narrower, err := b.automatonBody(texts, isJSON)
			if err == nil {
				body = narrower
			}
			return err
		})
		return body, left
	}, next)
}

// stringSatisfies reports whether text keeps those of the rules that can be checked.
func (b *Builder) stringSatisfies(r stringRules, text string) (bool, []unenforced) {
	if slices.Contains(r.excluded, text) {
		return false, nil
	}
	r.excluded = nil
	all := r.texts()
	ok := all.HasLength(text)
	if len(all.Rules) == 0 {
		return ok, nil
	}
	left := withMostRules(all, func(texts regular.Texts) error {
		return b.withBudget(func(budget *regular.Budget) error {
			isOne, err := texts.Contain(budget, text)
			ok = ok && (isOne || err != nil)
			return err
		})
	})
	return ok, left
}

// stringIsEmpty reports whether it is proved that no string keeps the rules.
func (b *Builder) stringIsEmpty(r stringRules) (isEmpty bool) {
	_ = b.withBudget(func(budget *regular.Budget) error { // an error proves nothing
		a, err := r.texts().Automaton(budget)
		isEmpty = err == nil && len(a.States) == 0
		return err
	})
	return isEmpty
}
