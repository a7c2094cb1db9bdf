package regular

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// class reads what follows an opening bracket.
func (p *parser) class() (set Set) {
	isNegated := p.skip("^")
	for isFirst := p.startsWithBracket(); p.err == nil && (isFirst || !p.skip("]")); isFirst = false {
		member, isOne := p.classMember()
		if isOne && !strings.HasPrefix(p.rest, "-]") && p.skip("-") {
			last, isOne := p.classMember()
			switch {
			case !isOne: // as in [a-\d], where the dash stands for itself
				member = member.Union(last).Union(Range('-', '-'))
			case last.edge(0) < member.edge(0):
				p.fail("the range %q-%q is out of order", member.edge(0), last.edge(0))
			default:
				member = Range(member.edge(0), last.edge(0))
			}
		} else if !isOne && p.skip("-") { // as in [\w-.]
			member = member.Union(Range('-', '-'))
		}
		set = set.Union(member)
		p.spend(set.steps(), 0)
	}
	if isNegated {
		return Any.Without(p.cased(set))
	}
	return p.cased(set)
}

// startsWithBracket reports whether a class has ] as its first member, as [^]] does in Python. To ECMAScript the class
// ends there, but then the next ] closes nothing, which is an error.
func (p *parser) startsWithBracket() bool {
	if !strings.HasPrefix(p.rest, "]") {
		return false
	}
	for i := 1; i < len(p.rest); i++ {
		switch p.rest[i] {
		case '\\':
			i++
		case '[', ']':
			return p.rest[i] == ']'
		}
	}
	return false
}

func (p *parser) classMember() (set Set, isOne bool) {
	const longestName = len("[:xdigit:]")
	if name, _, found := strings.Cut(p.rest[:min(len(p.rest), longestName)], ":]"); found && strings.HasPrefix(name, "[:") {
		if set := posixClass(name[2:]); set != "" {
			p.until(":]")
			return set, false
		}
	}
	return p.member()
}

// member reads one character, or an escape for a class of them.
func (p *parser) member() (set Set, isOne bool) {
	r := p.next()
	if r != '\\' {
		return Range(r, r), true
	}
	r = p.next()
	switch r {
	case 'd', 'D':
		set = setOf(digits)
	case 'w', 'W':
		set = setOf(word)
	case 's', 'S':
		set = setOf(spaces)
	case 'p', 'P':
		set = p.property()
	default:
		r = p.escaped(r)
		return Range(r, r), true
	}
	if unicode.IsUpper(r) {
		set = Any.Without(p.cased(set))
	}
	return set, false
}

func (p *parser) property() Set {
	var name string
	if p.skip("{") {
		name = p.until("}")
	} else {
		name = string(p.next())
	}
	name, isNegated := strings.CutPrefix(name, "^")
	set := unicodeClass(name)
	p.spend(8*set.steps(), 0)
	if set == "" {
		p.fail("the Unicode property %.40q is not known", name)
	}
	if isNegated {
		return Any.Without(set)
	}
	return set
}

// escaped returns the character that an escape stands for. letter follows its backslash.
func (p *parser) escaped(letter rune) rune {
	const letters, controls = "abfnrtv", "\a\b\f\n\r\t\v"
	switch {
	case strings.ContainsRune(letters, letter):
		return rune(controls[strings.IndexRune(letters, letter)])
	case '0' <= letter && letter <= '7':
		more := 2
		if letter > '3' { // or it would pass 255
			more = 1
		}
		code, _ := strconv.ParseInt(string(letter)+p.span("01234567", more), 8, 32)
		return rune(code)
	case letter == 'c':
		if p.rest == "" || !posixClass("alpha").Has(rune(p.rest[0])) {
			p.fail(`a letter must follow \c`)
		}
		return p.next() % 32
	case (letter == 'u' || letter == 'x') && p.skip("{"):
		code, err := strconv.ParseUint(p.until("}"), 16, 32)
		if err != nil || code > unicode.MaxRune {
			p.fail(`\%c{…} holds no code point`, letter)
			return 0
		}
		return rune(code)
	case letter == 'x':
		return p.hex(2, letter)
	case letter == 'u':
		first := p.hex(4, letter)
		afterFirst := p.rest
		if p.skip(`\u`) {
			if both := utf16.DecodeRune(first, p.hex(4, 0)); both != unicode.ReplacementChar {
				return both
			}
		}
		p.rest = afterFirst
		return first
	}
	return letter
}

// hex takes a number of count digits, or else nothing.
func (p *parser) hex(count int, otherwise rune) rune {
	code, err := strconv.ParseUint(p.rest[:min(count, len(p.rest))], 16, 16)
	if err != nil || len(p.rest) < count {
		return otherwise
	}
	p.rest = p.rest[count:]
	return rune(code)
}
