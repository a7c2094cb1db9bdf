package constrain

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// scalarRules are what the facts of a shape say of strings and numbers.
type scalarRules struct {
	*compiler
	types   typeSet
	facts   []*fact
	strings stringRules
	numbers numberRules
	enums   []term // a value must be in each
}

func (c *compiler) scalarsOf(types typeSet, facts []*fact) *scalarRules {
	r := &scalarRules{compiler: c, types: types, facts: facts}
	r.numbers.isInteger, r.numbers.isFractional = types&typeFraction == 0, types&typeInteger == 0
	length := anyCount()
	for _, f := range facts {
		switch {
		case f.kind == factLength:
			length = length.and(f.span)
		case f.kind == factKeyword:
			r.addKeyword(f.term)
		case f.kind == factValues && !f.isNegated:
			r.enums = append(r.enums, f.term)
		case f.kind == factValues:
			for _, v := range valuesOf(f.term) {
				c.work++
				if v.is(`"`) {
					r.strings.excluded = append(r.strings.excluded, v.text())
				} else if v.number() != nil {
					r.numbers.excluded = append(r.numbers.excluded, json.Number(v.source))
				}
			}
		}
	}
	r.strings.minLength, r.strings.maxLength = length.least, length.most
	return r
}

// addEither appends to the first list, or for a negated term to the second.
func addEither[T any](t term, item T, list, opposites *[]T) {
	if t.isNegated {
		list = opposites
	}
	*list = append(*list, item)
}

func (r *scalarRules) addKeyword(t term) {
	switch t.name {
	case "pattern":
		addEither(t, t.text(), &r.strings.patterns, &r.strings.notPatterns)
	case "format":
		addEither(t, t.text(), &r.strings.formats, &r.strings.notFormats)
	case "multipleOf":
		addEither(t, json.Number(t.source), &r.numbers.multiples, &r.numbers.notMultiples)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		if !t.is(startsNumber) {
			return
		}
		side, opposite, flag := &r.numbers.lower, &r.numbers.upper, "exclusiveMinimum"
		if strings.HasSuffix(t.name, "aximum") {
			side, opposite, flag = opposite, side, "exclusiveMaximum"
		}
		isExclusive := t.name == flag || t.parent.get(flag).is("t")
		addEither(t, bound{json.Number(t.source), isExclusive != t.isNegated}, side, opposite)
	}
}

// values returns the strings and numbers that are in all enums and keep the other rules, each once.
func (r *scalarRules) values() (values []*value, left []unenforced) {
	counts := map[string]int{} // of the enums so far that have a value
	for i, enum := range r.enums {
		for _, v := range valuesOf(enum) {
			r.work += 2 + len(v.source)/32
			if typeOf(v)&r.types&(typeString|typeNumber) == 0 {
				continue
			}
			key := v.canonical()
			if counts[key] != i {
				continue
			}
			counts[key]++
			if i < len(r.enums)-1 {
				continue
			}
			var isKept bool
			var unchecked []unenforced
			if v.is(`"`) {
				isKept, unchecked = r.stringSatisfies(r.strings, v.text())
			} else if v.number() != nil {
				isKept, unchecked = r.numberSatisfies(r.numbers, json.Number(v.source))
			}
			if isKept {
				values = append(values, v)
			}
			if isKept && len(unchecked) > len(left) {
				left = unchecked
			}
		}
	}
	return values, left
}

// possibleTypes leaves out those of strings and numbers that are proved to have no value.
func (r *scalarRules) possibleTypes() (types typeSet) {
	if r.enums != nil {
		values, _ := r.values()
		for _, v := range values {
			types |= typeOf(v)
		}
		return types
	}
	if r.types&typeString != 0 && !r.hasNoString(r.strings) {
		types = typeString
	}
	for _, lower := range r.numbers.lower {
		for _, upper := range r.numbers.upper {
			r.work += 4
			if order := lower.exactly().Cmp(upper.exactly()); order > 0 || order == 0 && (lower.isExclusive || upper.isExclusive) {
				return types
			}
		}
	}
	return types | typeNumber
}

// hasNoString is stringIsEmpty, but it takes a single rule on trust and remembers its answers.
func (c *compiler) hasNoString(r stringRules) bool {
	if len(r.notPatterns)+len(r.notFormats) == 0 && len(r.patterns)+len(r.formats) <= 1 {
		return span{r.minLength, r.maxLength}.isEmpty()
	}
	key := fmt.Sprintf("strings %x", sha256.Sum256(fmt.Appendf(nil, "%#v", r)))
	isEmpty, isKnown := c.contradictions[key]
	if !isKnown {
		isEmpty = c.stringIsEmpty(r)
		c.contradictions[key] = isEmpty
		c.heldBytes += mapEntryBytes + len(key)
	}
	c.work += 16
	return isEmpty
}

// isLocalTime reports whether a format of time stands beside a pattern that rules out all its values, such as one for 14:30.
// Most validators check no formats, so people write that, and mean the pattern.
func (c *compiler) isLocalTime(format *value) bool {
	pattern := format.parent.get("pattern")
	return (format.text() == "time" || format.text() == "date-time") && pattern.is(`"`) &&
		c.hasNoString(stringRules{formats: []string{format.text()}, patterns: []string{pattern.text()}, maxLength: Unbounded})
}

func (b bound) exactly() *big.Rat {
	number, _ := new(big.Rat).SetString(string(b.value)) // value.number has checked it
	return number
}

// hasString reports whether one of the shapes has a string, as far as that can be checked.
func (c *compiler) hasString(shapes []shape, text string) (isFound bool, left []unenforced) {
	for _, s := range shapes {
		switch r := c.scalarsOf(typeString, c.factsOf(s)); {
		case s.types&typeString == 0:
		case r.enums != nil:
			var values []*value
			values, left = r.values()
			isFound = slices.ContainsFunc(values, func(v *value) bool { return v.text() == text })
		default:
			isFound, left = c.stringSatisfies(r.strings, text)
		}
		if isFound {
			return true, left
		}
	}
	return false, nil
}

// report names what is not enforced, at the keyword that it came from.
func (r *scalarRules) report(left []unenforced) {
	for _, u := range left {
		at := r.root
		for _, f := range r.facts {
			if f.value != nil && f.parent != nil {
				at = f.parent
				if f.value.name == u.keyword {
					break
				}
			}
		}
		r.gapAt(at, u.keyword, u.reason)
	}
}

// constants returns how the notation writes the scalars that a shape lists. isAll tells whether it has no other values.
func (c *compiler) constants(s shape, notation notation) (texts []string, isAll bool) {
	for i, text := range []string{"null", "true", "false"} {
		if s.types&(typeNull<<i) != 0 {
			texts = append(texts, text)
		}
	}
	r := c.scalarsOf(s.types, c.factsOf(s))
	values, left := r.values()
	r.report(left)
	for _, v := range values {
		switch {
		case typeOf(v) == typeInteger && len(v.canonical()) <= len(v.source): // the schema may have 1.0 for 1
			texts = append(texts, v.canonical(), string(v.source))
			if s.types&typeFraction != 0 {
				texts = append(texts, v.canonical()+".0")
			}
		case !v.is(`"`):
			texts = append(texts, string(v.source))
		case c.canWrite(v.text()):
			texts = append(texts, notation.quoted(v.text()))
		}
	}
	return texts, s.types&(typeArray|typeObject) == 0 && (r.enums != nil || s.types&(typeString|typeNumber) == 0)
}

// scalars matches the strings and numbers of a shape, unless it lists them.
func (c *compiler) scalars(s shape, notation notation, next Node) Node {
	r := c.scalarsOf(s.types, c.factsOf(s))
	if r.enums != nil {
		return Never
	}
	text, number := Never, Never
	var left []unenforced
	if s.types&typeString != 0 {
		text, left = c.stringValue(r.strings, notation, next)
		r.report(left)
	}
	if s.types&typeNumber != 0 {
		number, left = c.numberValue(r.numbers, next)
		r.report(left)
	}
	return c.or(text, number)
}
