package footprint

import (
	"bytes"
	"strconv"
)

// No figure bounds every pattern of a length, since an automaton may be exponentially larger. These leave room for the
// patterns of real schemas. One that needs more is not enforced, and the job is told so.
const (
	statesPerPattern, statesPerPatternByte = 1024, 40
	statesPerUnicodeClass                  = 1 << 14
	statesPerRound, mostRounds             = 16, 1 << 13 // of counts such as {1,64}
	lookaroundFactor                       = 4
)

// statesOfPattern is the room for a pattern, with or without JSON's escapes.
func statesOfPattern(pattern []byte) int {
	count := func(s string) int { return bytes.Count(pattern, []byte(s)) }
	states := statesPerPattern + statesPerPatternByte*len(pattern) + statesPerRound*countRounds(pattern)
	if count("(?=")+count("(?!")+count("(?<") > 0 {
		states *= lookaroundFactor
	}
	return min(states+statesPerUnicodeClass*(count(`\p`)+count(`\P`)), MaxGrammarStates)
}

// countRounds adds up a pattern's counts. That of a group multiplies all that is before it.
func countRounds(pattern []byte) (rounds int) {
	number, start := 0, -1 // start is the index of the open brace
	for i, c := range pattern {
		switch {
		case c == '{':
			number, start = 0, i
		case '0' <= c && c <= '9':
			number = min(10*number+int(c-'0'), mostRounds)
		case c == ',' && i+1 < len(pattern) && pattern[i+1] != '}':
			number = 0
		case c == '}' && start > 0 && pattern[start-1] == ')':
			rounds, start = min((rounds+start)*max(number, 1), mostRounds), -1
		case c == '}' && start > 0:
			rounds, start = min(rounds+number, mostRounds), -1
		}
	}
	return rounds
}

// statesOfDivisor is the room for the multiples of the number that source starts with. Its digits, without the zeros at
// their ends, count the remainders.
func statesOfDivisor(source []byte) int {
	const base, perRemainder, mostRemainders = 8192, 512, 256
	source = bytes.TrimLeft(source, " \t\r\n")
	number := source[:len(source)-len(bytes.TrimLeft(source, "0123456789."))]
	whole, fraction, _ := bytes.Cut(bytes.Trim(number, "0."), []byte("."))
	remainders, _ := strconv.Atoi(string(whole[:min(len(whole), 4)]) + string(fraction[:min(len(fraction), 4)]))
	return base + perRemainder*min(remainders, mostRemainders)
}

// statesOfPatternKeys is the room for the keys of the object that source starts with, after a colon. Each is in an
// automaton of its own, and negated in that of the other names.
func statesOfPatternKeys(source []byte) (states int) {
	depth := 0
	for i := 0; i < len(source) && states < MaxGrammarStates; i++ {
		switch source[i] {
		case '"':
			text := stringAt(source, i)
			i += len(text) + 1
			if depth == 1 {
				states += 2 * statesOfPattern(text)
			}
		case '{':
			depth++
		case '}':
			depth--
			if depth <= 0 {
				return states + statesPerPattern
			}
		}
	}
	return states + statesPerPattern
}
