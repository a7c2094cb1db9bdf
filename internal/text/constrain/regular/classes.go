package regular

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// The ranges of ECMAScript's classes.
const (
	digits   = "09"
	word     = "09AZ__az"
	lineEnds = "\n\n\r\r\u2028\u2029"
	spaces   = "\t\r  \u00a0\u00a0\u1680\u1680\u2000\u200a\u2028\u2029\u202f\u202f\u205f\u205f\u3000\u3000\ufeff\ufeff"
)

// posixClass returns "" if there is no class such as [:alpha:] of that name.
func posixClass(name string) Set {
	return setOf(map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "ascii": "\x00\x7f", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f", "digit": digits,
		"graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\r  ", "upper": "AZ", "word": word,
		"xdigit": "09AFaf",
	}[name])
}

// unicodeClass returns the characters of \p{name}, or "" if Go's tables do not have that property.
func unicodeClass(name string) Set {
	category := func(name string) *unicode.RangeTable {
		return unicode.Categories[cmp.Or(unicode.CategoryAliases[name], name)]
	}
	property, value, _ := strings.Cut(name, "=")
	switch property {
	case "General_Category", "gc":
		return setOfTables(category(value))
	case "Script", "sc":
		return setOfTables(unicode.Scripts[value])
	}
	switch name {
	case "Any":
		return Any
	case "ASCII":
		return Range(0, unicode.MaxASCII)
	case "Assigned":
		return Any.Without(setOfTables(unicode.Cn))
	case "Alphabetic", "Alpha":
		return setOfTables(unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.Other_Lowercase, unicode.Other_Uppercase)
	case "Lowercase", "Lower":
		return setOfTables(unicode.Ll, unicode.Other_Lowercase)
	case "Uppercase", "Upper":
		return setOfTables(unicode.Lu, unicode.Other_Uppercase)
	case "Math":
		return setOfTables(unicode.Sm, unicode.Other_Math)
	}
	return setOfTables(category(name), unicode.Properties[name], unicode.Scripts[name])
}

// setOfTables joins tables, which may be nil.
func setOfTables(tables ...*unicode.RangeTable) (all Set) {
	for _, table := range tables {
		if table == nil {
			continue
		}
		var set []byte
		add := func(first, last, stride rune) {
			if stride == 1 {
				set = appendRange(set, first, last)
				return
			}
			for r := first; r <= last; r += stride {
				set = appendRange(set, r, r)
			}
		}
		for _, r := range table.R16 {
			add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
		}
		for _, r := range table.R32 {
			add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
		}
		all = all.Union(Set(set))
	}
	return all
}

// inAnyCase adds the characters that differ from those of a set only in case.
func inAnyCase(budget *Budget, set Set) Set {
	var others []rune
	for first, last := range set.Ranges() {
		start, _ := slices.BinarySearchFunc(unicode.CaseRanges, first, func(c unicode.CaseRange, r rune) int { return int(c.Hi) - int(r) })
		for _, cased := range unicode.CaseRanges[start:] {
			if rune(cased.Lo) > last {
				break
			}
			for r := max(first, rune(cased.Lo)); r <= min(last, rune(cased.Hi)); r++ {
				for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
					others = append(others, other)
				}
			}
		}
	}
	budget.spend(set.steps()+2*len(others), 0)
	slices.Sort(others)
	var added []byte
	for _, r := range slices.Compact(others) {
		added = appendRange(added, r, r)
	}
	return set.Union(Set(added))
}
