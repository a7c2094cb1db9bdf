package draft

import "math/bits"

// longestMatch is the length from which a match is trusted as much as any longer one.
const longestMatch = 32

// Lookup guesses that a sequence goes on as it did the last time that it ended in the same tokens. That is known as prompt lookup,
// or n-gram speculation. It learns how often matches of each length are right, also from guesses that got no row.
//
// It scans the tokens and keeps no index: attention reads thousands of bytes for each token, and the scan four.
type Lookup struct {
	odds [matchClasses]Odds

	// Of the last guesses: the sequence's length, where they were copied from, and how many tokens matched before that.
	length, source, matched int
}

// Matches of 1, 2, 3 to 4, 5 to 8, 9 to 16, and more tokens each have their own odds.
const matchClasses = 6

func matchClass(matched int) int { return bits.Len(uint(min(matched, longestMatch) - 1)) }

// chance starts from about the rates that Granite has over chat, code and summaries.
func (l *Lookup) chance(matched int) float32 {
	class := matchClass(matched)
	return l.odds[class].Chance([matchClasses]float32{0.15, 0.3, 0.5, 0.7, 0.85, 0.95}[class])
}

// Guess appends MaxDepth guesses, or none if the last token has not occurred before.
func (l *Lookup) Guess(dst []Guess, tokens []int32) []Guess {
	l.follow(tokens)
	if l.matched < longestMatch {
		l.source, l.matched = longestRepeat(tokens)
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
		l.matched = 0
	}
	for ; l.matched > 0 && l.length < len(tokens); l.length++ {
		isRight := tokens[l.source] == tokens[l.length]
		l.odds[matchClass(l.matched)].Record(isRight)
		l.source, l.matched = l.source+1, l.matched+1
		if !isRight {
			l.matched = 0
		}
	}
}

// longestRepeat finds the longest end of tokens that also occurs earlier, and returns the position after its latest occurrence.
func longestRepeat(tokens []int32) (after, matched int) {
	last := len(tokens) - 1
	for end := last - 1; end >= matched && matched < longestMatch; end-- {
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
