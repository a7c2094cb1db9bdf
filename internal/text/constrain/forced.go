package constrain

import "strings"

// maxForcedBytes bounds the work of one Forced.
const maxForcedBytes = 96

// Forced appends the tokens that most likely spell the text which must come next, such as the rest of a property's name. Other
// tokens may spell it too, and the last may go on beyond it. Like Accept, it never takes long.
func (m *Matcher) Forced(tokens []int32) []int32 {
	if m.deferred != nil || m.err != nil {
		return tokens
	}
	a := newAutomaton(m.grammar, instantLimits())
	var text []byte
	for at := a.load(m.snapshot); len(text) < maxForcedBytes && !a.mayEnd(at); {
		next := a.transitions(at)
		c, isForced := onlyByte(next)
		if !isForced {
			break
		}
		text, at = append(text, c), next[c]
	}
	for len(text) > 0 {
		token := m.vocabulary.longestToken(text)
		if token < 0 {
			break
		}
		tokens, text = append(tokens, token), text[len(m.vocabulary.texts[token]):]
	}
	return tokens
}

// onlyByte returns the one byte that may come next. It overlooks optional space before a colon, which models do not write.
func onlyByte(next *table) (c byte, isOnly bool) {
	count := 0
	for b, to := range next {
		if to != dead && (next[':'] == dead || !strings.ContainsRune(" \t\r\n", rune(b))) {
			c, count = byte(b), count+1
		}
	}
	return c, count == 1
}

// longestToken returns the longest token that text starts with, or -1.
func (v *Vocabulary) longestToken(text []byte) (token int32) {
	token = -1
	for i, end := 0, len(v.trie); i < end && int(v.trie[i].depth) < len(text); {
		at := &v.trie[i]
		if at.label != text[at.depth] {
			i = int(at.skip)
			continue
		}
		if at.token >= 0 {
			token = at.token
		}
		if i++; i < int(at.skip) { // a leaf may have a sibling with the same text
			end = int(at.skip)
		}
	}
	return token
}
