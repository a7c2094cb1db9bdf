package constrain

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxPatternBytes = 1024
	// unicodeClassNodes is the least room that a class such as \pL needs. Parsing one takes memory before any node is made.
	unicodeClassNodes = 512
	// maxFoldedRanges bounds the time to parse: a range that ignores case is read character by character.
	maxFoldedRanges = 256
)

// formatPattern returns a pattern that only strings of the format match, or "".
func formatPattern(format string) string {
	const (
		leapYear = `[1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00`
		date     = `([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(` +
			leapYear + `)-02-29)`
		minute = `([01]\d|2[0-3]):[0-5]\d`
		time   = minute + `:[0-5]\d(\.\d{1,6})?(Z|[+-]` + minute + `)`
		octet  = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
		host   = `([a-z0-9]{1,20}(-[a-z0-9]{1,20})?\.){1,4}[a-z]{2,12}`
	)
	return map[string]string{
		"date": date, "time": time, "date-time": date + "T" + time,
		"duration": `P(\d{1,4}[YMWD]|(\d{1,4}D)?T(\d{1,4}H(\d{1,4}M)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))`,
		"uuid":     `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
		"ipv4":     octet + `(\.` + octet + `){3}`,
		"ipv6":     `[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}`,
		"hostname": host,
		"email":    `[\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@` + host,
		"uri":      `https?://` + host + `(/[\w.~-]*)*(\?[\w.~=&-]+)?`,
	}[format]
}

// unenforced is a constraint that a grammar does not hold a value to.
type unenforced struct{ keyword, reason string }

// stringRules all hold for one string. Lengths count characters.
type stringRules struct {
	patterns, notPatterns []string
	formats               []string // those that are not known are annotations
	excluded              []string
	minLength, maxLength  int // maxLength may be Unbounded
}

// speller writes the characters of strings as a notation does.
type speller struct {
	*Builder
	notation Notation
}

func (s speller) share(name string, build Fragment, next Node) Node {
	return s.Builder.share(fmt.Sprint(s.notation, " ", name), build, next)
}

// stringValue matches a string with its quotes.
func (b *Builder) stringValue(r stringRules, n Notation, next Node) (Node, []unenforced) {
	content, left := b.stringContent(r, n, b.Text(n.quote(), next))
	return b.Text(n.quote(), content), left
}

// stringContent matches what stands between the quotes of a string.
func (b *Builder) stringContent(r stringRules, n Notation, next Node) (Node, []unenforced) {
	s, patterns := speller{b, n}, slices.Clone(r.patterns)
	for _, format := range r.formats {
		if formatPattern(format) != "" {
			patterns = append(patterns, "^("+formatPattern(format)+")$")
		}
	}
	var left []unenforced
	if len(patterns) > 1 || len(r.notPatterns)+len(r.excluded) > 0 || len(patterns) > 0 && (r.minLength > 0 || r.maxLength >= 0) {
		left = append(left, unenforced{"pattern", "it stands beside another constraint"})
	}
	if len(patterns) == 0 {
		return s.repeat(r.minLength, r.maxLength, s.anyCharacter, next), left
	}
	pattern := patterns[0]
	if unicodeClassNodes*strings.Count(strings.ToLower(pattern), `\p`) > cap(s.nodes) || len(pattern) > maxPatternBytes {
		return s.failAsTooLarge(), nil
	}
	s.foldedRanges += countFoldedRanges(pattern)
	if s.foldedRanges > maxFoldedRanges {
		return s.fail(`patterns with the flag "i" may have %d ranges beyond ASCII in all`, maxFoldedRanges), nil
	}
	expression, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return s.repeat(r.minLength, r.maxLength, s.anyCharacter, next), []unenforced{{"pattern", err.Error()}}
	}
	return s.share("pattern "+pattern, func(next Node) Node { return s.search(expression, true, true, next) }, next), left
}

// stringSatisfies reports whether text keeps those of the rules that can be checked.
func (b *Builder) stringSatisfies(r stringRules, text string) (bool, []unenforced) {
	length := utf8.RuneCountInString(text)
	ok := length >= r.minLength && (r.maxLength == Unbounded || length <= r.maxLength) && !slices.Contains(r.excluded, text)
	for i, pattern := range slices.Concat(r.patterns, r.notPatterns) {
		found, err := regexp.MatchString(pattern, text)
		if err != nil {
			return ok, []unenforced{{"pattern", err.Error()}}
		}
		ok = ok && found == (i < len(r.patterns))
	}
	return ok, nil
}

var (
	foldFlag  = regexp.MustCompile(`\(\?[msU]*i`)
	wideRange = regexp.MustCompile(`-(\\x\{|[^[:ascii:]])`)
)

func countFoldedRanges(pattern string) int {
	if !foldFlag.MatchString(pattern) {
		return 0
	}
	return len(wideRange.FindAllStringIndex(pattern, -1))
}

// bareName matches a property's name in a notation that puts no quotes around it.
func (b *Builder) bareName(r stringRules, n Notation, next Node) (Node, []unenforced) {
	r.patterns = append(slices.Clone(r.patterns), "^[#$\\--9@-Z_a-z\u00a1-\U0010ffff]+$")
	return b.stringContent(r, n, next)
}

func (s speller) anyCharacter(next Node) Node {
	return s.sharedCharacters("character", []rune{0, unicode.MaxRune}, next)
}

// sharedCharacters is characters for ranges that a grammar has in many places.
func (s speller) sharedCharacters(name string, ranges []rune, next Node) Node {
	return s.share(name, func(next Node) Node { return s.characters(ranges, next) }, next)
}

// search matches a subexpression of a pattern. One that is first or last in it may have an anchor there, and otherwise any
// text may come before or after it.
func (s speller) search(e *syntax.Regexp, first, last bool, next Node) Node {
	anything := func(next Node) Node { return s.repeat(0, Unbounded, s.anyCharacter, next) }
	switch {
	case e.Op == syntax.OpCapture:
		return s.search(e.Sub[0], first, last, next)
	case e.Op == syntax.OpAlternate:
		choices := make([]Node, len(e.Sub))
		for i, sub := range e.Sub {
			choices[i] = s.search(sub, first, last, next)
		}
		return s.Either(choices...)
	case e.Op == syntax.OpConcat:
		for i, sub := range slices.Backward(e.Sub) {
			next = s.search(sub, first && i == 0, last && i == len(e.Sub)-1, next)
		}
		return next
	case e.Op == syntax.OpBeginText && first, e.Op == syntax.OpEndText && last:
		return next
	case (first || last) && e.Op == syntax.OpRepeat && e.Max != e.Min: // any text covers the further rounds
		fewest := *e
		fewest.Max = e.Min
		return s.search(&fewest, first, last, next)
	case first:
		return anything(s.search(e, false, last, next))
	case last:
		return s.match(e, anything(next))
	}
	return s.match(e, next)
}

func (s speller) match(e *syntax.Regexp, next Node) Node {
	sub := func(next Node) Node { return s.search(e.Sub[0], false, false, next) }
	switch e.Op {
	case syntax.OpEmptyMatch:
		return next
	case syntax.OpLiteral:
		for _, r := range slices.Backward(e.Rune) {
			ranges := []rune{r, r}
			for other := unicode.SimpleFold(r); e.Flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
				ranges = append(ranges, other, other)
			}
			next = s.characters(ranges, next)
		}
		return next
	case syntax.OpCharClass:
		return s.characters(e.Rune, next)
	case syntax.OpAnyChar:
		return s.anyCharacter(next)
	case syntax.OpAnyCharNotNL: // without any of what JavaScript counts as the end of a line
		return s.sharedCharacters("dot", []rune{'\t', '\t', ' ', 0x2027, 0x202a, unicode.MaxRune}, next)
	case syntax.OpStar:
		return s.repeat(0, Unbounded, sub, next)
	case syntax.OpPlus:
		return s.repeat(1, Unbounded, sub, next)
	case syntax.OpQuest:
		return s.Either(sub(next), next)
	case syntax.OpRepeat:
		return s.repeat(e.Min, e.Max, sub, next)
	}
	return s.fail(`%.40q is not supported at this place in a "pattern"`, e)
}

// characters matches one character of a string, out of ranges given as pairs of first and last. Of the control
// characters, only those with a short escape in JSON are matched.
func (s speller) characters(ranges []rune, next Node) Node {
	const escaped, escapes = "\"\\\b\f\n\r\t", `"\bfnrt`
	// Within each of these, all characters need no escape and have equally many bytes.
	plain := [][2]rune{
		{' ', '!'}, {'#', '['}, {']', 0x7f}, {0x80, 0x7ff}, {0x800, 0xd7ff}, {0xe000, 0xffff}, {0x10000, unicode.MaxRune},
	}
	here := s.Either()
	for pair := range slices.Chunk(ranges, 2) {
		for i, r := range escaped {
			spelling := string(r)
			if s.notation == JSON {
				spelling = `\` + escapes[i:i+1]
			}
			if pair[0] <= r && r <= pair[1] {
				s.addChoice(here, s.inString(spelling, next))
			}
		}
		for _, span := range plain {
			if low, high := max(pair[0], span[0]), min(pair[1], span[1]); low <= high && s.err == nil {
				s.addChoice(here, s.encodings(utf8.AppendRune(nil, low), utf8.AppendRune(nil, high), next))
			}
		}
	}
	return here
}

// inString is Text for what a string holds.
func (b *Builder) inString(text string, next Node) Node {
	if b.stringEnd != "" && strings.Contains(text, b.stringEnd) {
		return Never
	}
	for _, c := range slices.Backward([]byte(text)) {
		next = b.encodings([]byte{c}, []byte{c}, next)
	}
	return next
}

// encodings matches the UTF-8 sequences from low to high, which are equally long.
func (b *Builder) encodings(low, high []byte, next Node) Node {
	if len(low) == 1 {
		return b.add(node{kind: kindByte, low: low[0], high: high[0], isContent: true, next: next})
	}
	first, last := low[0], high[0]
	least, most := slices.Repeat([]byte{0x80}, len(low)-1), slices.Repeat([]byte{0xbf}, len(low)-1)
	if first == last || slices.Equal(low[1:], least) && slices.Equal(high[1:], most) {
		return b.byteRange(first, last, b.encodings(low[1:], high[1:], next))
	}
	here := b.Either(b.byteRange(first, first, b.encodings(low[1:], most, next)),
		b.byteRange(last, last, b.encodings(least, high[1:], next)))
	if first+1 < last {
		b.addChoice(here, b.byteRange(first+1, last-1, b.encodings(least, most, next)))
	}
	return here
}
