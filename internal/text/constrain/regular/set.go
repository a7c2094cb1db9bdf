package regular

import (
	"iter"
	"math"
	"sort"
)

// Set is a set of characters. It holds the rising code points at which its ranges start and stop, in three bytes each.
// As a string it can be compared, shared and used as a key.
type Set string

// Any has every character. Surrogates are none, since UTF-8 cannot hold them.
const Any Set = "\x00\x00\x00" + "\x00\xd8\x00" + "\x00\xe0\x00" + "\x11\x00\x00"

// Range returns the set from first to last.
func Range(first, last rune) Set { return Set(appendEdge(appendEdge(nil, first), last+1)) }

// setOf takes the first and the last character of each range.
func setOf(ranges string) (set Set) {
	for runes := []rune(ranges); len(runes) > 0; runes = runes[2:] {
		set = set.Union(Range(runes[0], runes[1]))
	}
	return set
}

func appendEdge(set []byte, r rune) []byte { return append(set, byte(r>>16), byte(r>>8), byte(r)) }

// appendRange adds a range that starts at or after the end of the last one.
func appendRange(set []byte, first, last rune) []byte {
	if end := len(set) - 3; end >= 0 && Set(set[end:]).edge(0) == first {
		return appendEdge(set[:end], last+1)
	}
	return appendEdge(appendEdge(set, first), last+1)
}

// edge returns a code point above all others after the last edge.
func (s Set) edge(i int) rune {
	if 3*i >= len(s) {
		return math.MaxInt32
	}
	return rune(s[3*i])<<16 | rune(s[3*i+1])<<8 | rune(s[3*i+2])
}

// steps is about what it takes to combine the set with another.
func (s Set) steps() int { return 1 + len(s)/32 }

// Ranges yields the first and the last character of each range.
func (s Set) Ranges() iter.Seq2[rune, rune] {
	return func(yield func(rune, rune) bool) {
		for i := 0; 3*i < len(s) && yield(s.edge(i), s.edge(i+1)-1); {
			i += 2
		}
	}
}

// Covers reports whether the set has all characters from first to last, and whether it has any.
func (s Set) Covers(first, last rune) (all, some bool) {
	i := sort.Search(len(s)/3, func(i int) bool { return s.edge(i) > first })
	hasFirst, changes := i%2 == 1, s.edge(i) <= last
	return hasFirst && !changes, hasFirst || changes
}

// Has reports whether r is in the set.
func (s Set) Has(r rune) bool {
	all, _ := s.Covers(r, r)
	return all
}

// Union returns the characters that are in either set.
func (s Set) Union(t Set) Set { return s.combine(t, func(inS, inT bool) bool { return inS || inT }) }

// Within returns the characters that are in both sets.
func (s Set) Within(t Set) Set { return s.combine(t, func(inS, inT bool) bool { return inS && inT }) }

// Without returns the characters that are not in t.
func (s Set) Without(t Set) Set { return s.combine(t, func(inS, inT bool) bool { return inS && !inT }) }

func (s Set) combine(t Set, keeps func(inS, inT bool) bool) Set {
	result, isIn := make([]byte, 0, 48), false
	for i, j := 0, 0; 3*i < len(s) || 3*j < len(t); {
		at := min(s.edge(i), t.edge(j))
		if s.edge(i) == at {
			i++
		}
		if t.edge(j) == at {
			j++
		}
		if keeps(i%2 == 1, j%2 == 1) != isIn {
			result, isIn = appendEdge(result, at), !isIn
		}
	}
	return Set(result)
}

// partition splits all characters into the fewest parts that each set has either all or none of.
func partition(budget *Budget, sets []Set) []Set {
	parts := []Set{Any}
	for _, set := range sets {
		for i, part := range parts {
			if !budget.spend(part.steps()+set.steps(), 0) {
				return nil
			}
			if inside := part.Within(set); inside != "" && inside != part {
				parts[i] = inside
				parts = append(parts, part.Without(set))
			}
		}
	}
	return parts
}
