// Package spelling finds the name that a user probably meant. Where no name is near, it gives none, since a wrong
// suggestion misleads more than it helps.
package spelling

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

const (
	// maxCompared bounds the work spent on a hostile name, in bytes.
	maxCompared = 256
	// A name of this many bytes may be an abbreviation, have one slip, or have two.
	leastAbbreviated, leastWithOneSlip, leastWithTwoSlips = 3, 3, 9
	// In a shorter name, another letter makes another word: "rate" is not "date".
	leastWithWrongLetter = 5
)

// Nearest returns the known name of which name is a misspelling, or else the only one that it shortens ("temp") or
// lengthens by a word ("max_new_tokens"). It ignores case, and returns "" if there is none.
func Nearest(name string, known []string) string {
	if len(name) > maxCompared {
		return ""
	}
	return cmp.Or(Corrected(name, known), onlyVariant(name, known))
}

// Corrected returns the known name of which name is a misspelling, or "". It ignores case, and the first wins a tie.
// Names with different digits are of different things, such as two sizes of a model.
func Corrected(name string, known []string) (nearest string) {
	least := 1 // slips that are too many
	switch {
	case len(name) > maxCompared:
		return ""
	case len(name) >= leastWithTwoSlips:
		least = 3
	case len(name) >= leastWithOneSlip:
		least = 2
	}
	for _, candidate := range known {
		if len(candidate) >= len(name)+least || digitsOf(candidate) != digitsOf(name) {
			continue
		}
		if n := slips(strings.ToLower(name), strings.ToLower(candidate)); n < least {
			nearest, least = candidate, n
		}
	}
	return nearest
}

// slips counts the letters that are missing, extra or wrong, and the swaps of two neighbours.
func slips(typed, meant string) int {
	wrongLetter := 1
	if len(typed) < leastWithWrongLetter {
		wrongLetter = 2
	}
	// These are the slips from typed[:i-2], typed[:i-1] and typed[:i] to each prefix of meant.
	before, last, row := make([]int, len(meant)+1), make([]int, len(meant)+1), make([]int, len(meant)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(typed); i++ {
		before, last, row = last, row, before
		row[0] = i
		for j := 1; j <= len(meant); j++ {
			row[j] = min(last[j]+1, row[j-1]+1, last[j-1]+wrongLetter)
			switch {
			case typed[i-1] == meant[j-1]:
				row[j] = min(row[j], last[j-1])
			case i > 1 && j > 1 && typed[i-1] == meant[j-2] && typed[i-2] == meant[j-1]:
				row[j] = min(row[j], before[j-2]+1)
			}
		}
	}
	return row[len(meant)]
}

func digitsOf(name string) string {
	return strings.Join(strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsDigit(r) }), "")
}

// onlyVariant returns the known name that starts with name, or that has all its words but one, unless several do.
func onlyVariant(name string, known []string) (variant string) {
	words := wordsOf(name)
	isStrange := func(word string) bool { return !slices.Contains(words, word) }
	for _, candidate := range known {
		its := wordsOf(candidate)
		isShortened := len(name) >= leastAbbreviated && strings.HasPrefix(strings.ToLower(candidate), strings.ToLower(name))
		isLengthened := len(its) > 1 && len(words) == len(its)+1 && !slices.ContainsFunc(its, isStrange)
		if !isShortened && !isLengthened {
			continue
		}
		if variant != "" && variant != candidate {
			return ""
		}
		variant = candidate
	}
	return variant
}

func wordsOf(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '-' || r == '_' || r == ' ' })
}
