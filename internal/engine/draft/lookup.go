package draft

import "math/bits"

const (
	// longestMatch is the length from which a match is trusted as much as any longer one.
	longestMatch = 32
	// A match of editReach tokens is a copy. If it breaks, that may be a small edit, after which the copy goes on. So for as many
	// tokens, a match within as many of the break counts as editBonus tokens longer.
	editReach, editBonus = 8, 4
)

// Lookup guesses that a sequence goes on as it did the last time that it ended in the same tokens. That is known as prompt lookup,
// or n-gram speculation. It learns how often matches of each length are right, also from guesses that got no row.
//
// It scans the tokens and keeps no index: attention reads thousands of bytes for each token, and the scan four.
type Lookup struct {
	odds [matchClasses]Odds

	// Of the last guesses: the sequence's length, where they were copied from, and how many tokens matched before that.
	length, source, matched int
	// Of the last copy that broke: the position that differed, and its source.
	editAt, editSource int
}

// Matches of 1, 2, 3 to 4, 5 to 8, 9 to 16, and more tokens each have their own odds.
const matchClasses = 6

func matchClass(matched int) int { return bits.Len(uint(min(matched, longestMatch) - 1)) }

// chance starts a little below the rates that Granite had on nine prompts for prose, code, summaries and edits.
func (l *Lookup) chance(matched int) float32 {
	class := matchClass(matched)
	return l.odds[class].Chance([matchClasses]float32{0.2, 0.4, 0.6, 0.75, 0.85, 0.95}[class])
}

// Guess appends MaxDepth guesses, or none if the last token has not occurred before.
func (l *Lookup) Guess(dst []Guess, tokens []int32) []Guess {
	l.follow(tokens)
	if l.matched < longestMatch {
		l.search(tokens)
	}
	l.length = len(tokens)
	for i := 0; l.matched > 0 && i < MaxDepth; i++ {
		// A copy that runs into its own guesses repeats them.
		dst = append(dst, Guess{tokens[l.source+i%(l.length-l.source)], l.chance(l.matched + i)})
	}
	return dst
}

// follow scores the last guesses against the tokens that have come since, and moves the match along while they are right.
func (l *Lookup) follow(tokens []int32) {
	if len(tokens) < l.length { // the sequence was cut
		l.matched, l.editAt = 0, 0
	}
	for ; l.matched > 0 && l.length < len(tokens); l.length++ {
		isRight := tokens[l.source] == tokens[l.length]
		l.odds[matchClass(l.matched)].Record(isRight)
		if isRight {
			l.source, l.matched = l.source+1, l.matched+1
			continue
		}
		if l.matched >= editReach {
			l.editAt, l.editSource = l.length, l.source
		}
		l.matched = 0
	}
}

// search looks for a match that is longer than the one that is being followed.
func (l *Lookup) search(tokens []int32) {
	if l.editAt > 0 && len(tokens)-l.editAt <= editReach {
		source, matched := longestRepeat(tokens, l.editSource, min(l.editSource+editReach, len(tokens)-1))
		if matched > 0 && matched+editBonus > l.matched {
			l.source, l.matched = source, matched+editBonus
		}
	}
	if source, matched := longestRepeat(tokens, 0, len(tokens)-1); matched > l.matched {
		l.source, l.matched = source, matched
	}
}

// longestRepeat finds the longest end of tokens that also ends between two earlier positions. It returns the position after its
// latest occurrence.
func longestRepeat(tokens []int32, from, to int) (after, matched int) {
	last := len(tokens) - 1
	for end := to - 1; end >= from && matched < longestMatch; end-- {
		length := 0
		for length <= end && length < longestMatch && tokens[end-length] == tokens[last-length] {
			length++
		}
		if length > matched {
			after, matched = end+1, length
		}
	}
	return after, matched
}
