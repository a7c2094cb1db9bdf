package regular

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// MaxPatternBytes bounds a pattern.
	MaxPatternBytes = 64 << 10
	maxGroupDepth   = 100
	// maxCount stands for all greater counts, which no answer reaches.
	maxCount = 1 << 30
)

// parser reads a pattern as ECMAScript does with the flag u. Where that would be an error, it takes what real patterns
// mean by it: braces and escaped punctuation as in ECMAScript's Annex B, and the common syntax of Python, PCRE and RE2.
type parser struct {
	rest   string
	budget *Budget
	depth  int
	flags
	err error
}

type flags struct{ ignoresCase, isMultiline, dotIsAny bool }

func parse(budget *Budget, pattern string) (*expression, error) {
	if len(pattern) > MaxPatternBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(pattern), MaxPatternBytes)
	}
	p := &parser{rest: pattern, budget: budget}
	e := p.alternatives()
	if p.rest != "" {
		p.fail("a ) closes no group")
	}
	return e, p.err
}

// fail keeps the first error, and ends the reading.
func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	p.rest = ""
}

func (p *parser) spend(steps, bytes int) {
	if !p.budget.spend(steps, bytes) {
		p.fail("%w", ErrTooLarge)
	}
}

func (p *parser) skip(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) next() rune {
	r, size := utf8.DecodeRuneInString(p.rest)
	if size == 0 {
		p.fail("it ends too early")
	}
	p.rest = p.rest[size:]
	return r
}

// span takes up to most of the letters.
func (p *parser) span(letters string, most int) (span string) {
	start := p.rest[:min(most, len(p.rest))]
	span = start[:len(start)-len(strings.TrimLeft(start, letters))]
	p.rest = p.rest[len(span):]
	return span
}

// until takes the text before end, and end.
func (p *parser) until(end string) string {
	text, rest, found := strings.Cut(p.rest, end)
	p.rest = rest
	if !found {
		p.fail("a %s is missing", end)
	}
	return text
}

func (p *parser) alternatives() *expression {
	var all []*expression
	for hasMore := true; hasMore; hasMore = p.skip("|") {
		var parts []*expression
		for p.rest != "" && p.rest[0] != '|' && p.rest[0] != ')' {
			parts = append(parts, p.term())
		}
		if len(parts) == 1 {
			all = append(all, parts[0])
		} else {
			all = append(all, sequence(parts...))
			p.spend(1, expressionBytes)
		}
	}
	if len(all) == 1 {
		return all[0]
	}
	return choice(all...)
}

func (p *parser) term() *expression {
	if _, _, isCount := p.count(); isCount {
		p.fail("a quantifier follows nothing that it could repeat")
	}
	e := p.atom()
	p.spend(2+e.set.steps(), expressionBytes+len(e.set))
	least, most, isCount := p.count()
	if !isCount {
		return e
	}
	p.skip("?") // a lazy quantifier matches the same texts
	p.spend(1, expressionBytes)
	return repeat(e, least, most)
}

// count reads a quantifier, if one comes next.
func (p *parser) count() (least, most int, isCount bool) {
	before := p.rest
	number := func(otherwise int) int {
		n, err := strconv.ParseInt(p.span("0123456789", len(p.rest)), 10, 64)
		if errors.Is(err, strconv.ErrSyntax) {
			return otherwise
		}
		return int(min(n, maxCount))
	}
	switch {
	case p.skip("*"):
		return 0, Unbounded, true
	case p.skip("+"):
		return 1, Unbounded, true
	case p.skip("?"):
		return 0, 1, true
	case p.skip("{"):
		least = number(-1)
		most = least
		if p.skip(",") {
			most = number(Unbounded)
		}
	default:
		return 0, 0, false
	}
	if least < 0 || !p.skip("}") {
		p.rest = before
		return 0, 0, false
	}
	if most != Unbounded && most < least {
		p.fail("the counts in {%d,%d} are out of order", least, most)
	}
	return least, most, true
}

func (p *parser) atom() *expression {
	switch {
	case p.skip("("):
		return p.group()
	case p.skip("["):
		return character(p.class())
	case p.skip("."):
		if p.dotIsAny {
			return character(Any)
		}
		return character(Any.Without(setOf(lineEnds)))
	case p.isMultiline && p.skip("^"):
		return p.assertion(look(opBehind, true, character(Any.Without(setOf(lineEnds)))))
	case p.isMultiline && p.skip("$"):
		return p.assertion(look(opAhead, true, character(Any.Without(setOf(lineEnds)))))
	case p.skip("^"), p.skip(`\A`):
		return textStart()
	case p.skip("$"), p.skip(`\z`), p.skip(`\Z`):
		return p.assertion(textEnd())
	case p.skip(`\b`):
		return p.assertion(wordBoundary(false))
	case p.skip(`\B`):
		return p.assertion(wordBoundary(true))
	case p.skip(`\Q`):
		return p.quoted()
	case len(p.rest) > 1 && p.rest[0] == '\\' && ('1' <= p.rest[1] && p.rest[1] <= '9' || p.rest[1] == 'k'):
		p.fail("%s is a backreference", p.rest[:2])
	}
	set, _ := p.member()
	return character(p.cased(set))
}

// assertion counts the memory of an expression that has several within it.
func (p *parser) assertion(e *expression) *expression {
	p.spend(8, 8*expressionBytes)
	return e
}

// quoted reads the text between \Q and \E.
func (p *parser) quoted() *expression {
	e := sequence()
	for p.rest != "" && !p.skip(`\E`) {
		r := p.next()
		e.parts = append(e.parts, character(p.cased(Range(r, r))))
		p.spend(2, expressionBytes)
	}
	return e
}

func (p *parser) cased(set Set) Set {
	if p.ignoresCase {
		return inAnyCase(p.budget, set)
	}
	return set
}

// group reads what follows an opening parenthesis.
func (p *parser) group() *expression {
	outer, op, isNegated := p.flags, opSequence, false
	switch {
	case p.skip("?="):
		op = opAhead
	case p.skip("?!"):
		op, isNegated = opAhead, true
	case p.skip("?<="):
		op = opBehind
	case p.skip("?<!"):
		op, isNegated = opBehind, true
	case p.skip("?<"), p.skip("?P<"):
		p.until(">")
	case p.skip("?P="):
		p.fail("(?P= is a backreference")
	case p.skip("?"):
		p.setFlags(true)
		if p.skip("-") {
			p.setFlags(false)
		}
		if p.skip(")") { // they hold for the rest of the outer group
			return sequence()
		}
		if !p.skip(":") {
			p.fail("a group with %.1q after its (? is not supported", p.rest)
		}
	}
	p.depth++
	if p.depth > maxGroupDepth {
		p.fail("its groups are nested deeper than %d levels", maxGroupDepth)
	}
	e := p.alternatives()
	if !p.skip(")") {
		p.fail("a ) is missing")
	}
	p.depth, p.flags = p.depth-1, outer
	if op != opSequence {
		return look(op, isNegated, e)
	}
	return e
}

// setFlags passes over u, which always holds, and U, which only makes quantifiers lazy.
func (p *parser) setFlags(to bool) {
	for _, flag := range p.span("imsuU", len(p.rest)) {
		switch flag {
		case 'i':
			p.ignoresCase = to
		case 'm':
			p.isMultiline = to
		case 's':
			p.dotIsAny = to
		}
	}
}
