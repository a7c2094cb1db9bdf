package tokenizer

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
)

// pieceSpace is how SentencePiece spells a space.
const pieceSpace = "▁"

// newPieceMerges restates SentencePiece's BPE as rules: any two tokens merge into the token that they spell
// together, and the higher that one's score, the sooner.
func newPieceMerges(v *Vocabulary, scores []float64) (*merges, error) {
	if len(scores) < v.Size() {
		return nil, errors.New("it lacks a score for each token")
	}
	m := newEmptyMerges(v, kindNormal)
	descending := func(a, b float64) int { return cmp.Compare(b, a) }
	ranks := slices.SortedFunc(slices.Values(scores), descending)
	for spelling, token := range m.tokens {
		rank, _ := slices.BinarySearchFunc(ranks, scores[token], descending)
		for cut := range spelling[:min(len(spelling), maxPieceBytes)] {
			left, leftOK := m.tokens[spelling[:cut]]
			if right, rightOK := m.tokens[spelling[cut:]]; leftOK && rightOK {
				m.rules[[2]int32{left, right}] = rule{int32(rank), token}
			}
		}
	}
	return m, nil
}

// maxPieceBytes keeps a corrupt vocabulary from taking quadratic time. Real pieces have at most 16 characters.
const maxPieceBytes = 256

// pieceByte reads a spelling such as <0x0A>.
func pieceByte(spelling string) (byte, bool) {
	b, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(spelling, "<0x"), ">"), 16, 8)
	return byte(b), err == nil
}

// pushCharacters starts word[from:] as its characters, or as the bytes of those that have no token.
func (m *merger) pushCharacters(word string, from int) {
	for i, character := range word[from:] {
		spelling := string(character)
		if character == ' ' {
			spelling = pieceSpace
		}
		if token, ok := m.tokens[spelling]; ok {
			m.push(token, from+i)
			continue
		}
		for _, b := range []byte(spelling) {
			m.push(m.byteTokens[b], from+i)
		}
	}
}
