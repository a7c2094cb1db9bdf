package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// merges holds BPE's rules.
type merges struct {
	byteTokens [256]int32 // noToken for a byte that the vocabulary lacks
	rules      map[[2]int32]rule
	tokens     map[string]int32 // by spelling
}

type rule struct {
	rank   int32 // lower ranks are applied first
	merged int32
}

// newEmptyMerges knows the bytes and the tokens of the given kinds, and no rule.
func newEmptyMerges(v *Vocabulary, kinds ...int) *merges {
	m := &merges{rules: make(map[[2]int32]rule, v.Size()), tokens: make(map[string]int32, v.Size())}
	for b := range m.byteTokens {
		m.byteTokens[b] = noToken
	}
	for token, spelling := range v.spellings {
		if slices.Contains(kinds, v.kinds[token]) {
			m.tokens[spelling] = int32(token)
		}
		if b, ok := v.singleByte(token); ok {
			m.byteTokens[b] = int32(token)
		}
	}
	return m
}

// singleByte returns the byte that a token stands for before any merge.
func (v *Vocabulary) singleByte(token int) (b byte, ok bool) {
	spelling, kind := v.spellings[token], v.kinds[token]
	if kind == kindByte && v.isPieces() {
		return pieceByte(spelling)
	}
	letter, size := utf8.DecodeRuneInString(spelling)
	return byteOf(letter), kind == kindNormal && !v.isPieces() && size == len(spelling) && letter < alphabetEnd
}

func newMerges(v *Vocabulary, lines []string) (*merges, error) {
	m := newEmptyMerges(v, kindNormal, kindControl, kindUserDefined)
	for rank, line := range lines {
		first, second, _ := strings.Cut(line, " ")
		left, leftOK := m.tokens[first]
		right, rightOK := m.tokens[second]
		merged, mergedOK := m.tokens[first+second]
		if !leftOK || !rightOK || !mergedOK {
			return nil, fmt.Errorf("merge %d, %.40q, names a token that does not exist", rank, line)
		}
		if v.kinds[merged] != kindControl { // or escaped text would make a special token after all
			m.rules[[2]int32{left, right}] = rule{int32(rank), merged}
		}
	}
	return m, nil
}

// merger applies the rules to one word after another, in n log n time, and reuses its memory.
type merger struct {
	*merges
	pieces  bool // a word starts as its characters, and not as its bytes
	window  int  // bytes that are merged at once
	symbols []symbol
	queue   minHeap // of rank<<32 | index of the left symbol, so that the leftmost wins a tie
	starts  []int32 // of the word's unsettled tokens, in its bytes
}

// symbol is a link of the word's chain. Its token is noToken once its left neighbour has absorbed it.
type symbol struct {
	token, previous, next int32
	start                 int32 // in the word's bytes
}

// maxUnsettled is how many of a word's last tokens may yet change with the text after them. Each change needs a rule of
// lower rank than the one before it, so in real vocabularies they are a handful.
const maxUnsettled = 4096

// appendWord merges a word, which may be of any length, a window at a time. It stops once tokens are well over limit.
//
// The result is that of merging all at once. Tokens are a text's encoding if each two neighbours are the encoding of their
// own text, so two encodings that overlap in one token can be joined there.
func (m *merger) appendWord(tokens []int32, word string, limit int) []int32 {
	if len(word) > m.window && slices.Contains(m.byteTokens[:], noToken) {
		word = m.withoutUnknown(word) // or one token could span any number of windows
	}
	first := len(tokens)
	m.starts = m.starts[:0]
	for end := 0; end < len(word) && len(tokens)-maxUnsettled <= limit; {
		end = min(end+m.window, len(word))
		if m.pieces {
			end = characterEnd(word, end)
		}
		kept := m.mergeTail(tokens[first:], word[:end])
		tokens, m.starts = tokens[:first+kept], m.starts[:kept]
		for at := int32(0); int(at) < len(m.symbols); at = m.symbols[at].next {
			tokens, m.starts = append(tokens, m.symbols[at].token), append(m.starts, m.symbols[at].start)
		}
		if settled := len(m.starts) - maxUnsettled; settled > 0 {
			first, m.starts = first+settled, slices.Delete(m.starts, 0, settled)
		}
	}
	return tokens
}

// withoutUnknown drops the bytes, or the characters, that give no symbol.
func (m *merger) withoutUnknown(word string) string {
	if !m.pieces {
		return string(slices.DeleteFunc([]byte(word), func(b byte) bool { return m.byteTokens[b] == noToken }))
	}
	return strings.Map(func(character rune) rune {
		m.symbols = m.symbols[:0]
		m.pushCharacters(string(character), 0)
		if len(m.symbols) == 0 {
			return -1
		}
		return character
	}, word)
}

// mergeTail merges the end of a word whose unsettled tokens so far are given, and returns how many of those come before the
// symbols. It merges again from ever earlier tokens, until the first of them comes out unchanged.
func (m *merger) mergeTail(soFar []int32, word string) (kept int) {
	if len(soFar) == 0 {
		m.merge(word, 0)
		return 0
	}
	for again := 1; ; again *= 2 {
		kept = max(0, len(soFar)-again)
		for kept > 0 && m.starts[kept-1] == m.starts[kept] { // the bytes of one character
			kept--
		}
		m.merge(word, int(m.starts[kept]))
		if kept == 0 || m.symbols[0].token == soFar[kept] {
			return kept
		}
	}
}

// characterEnd returns the first place from at on that is not inside a character.
func characterEnd(text string, at int) int {
	for at < len(text) && !utf8.RuneStart(text[at]) {
		at++
	}
	return min(at, len(text))
}

// push adds a symbol. A byte with no token is dropped, as Hugging Face's tokenizers do.
func (m *merger) push(token int32, start int) {
	if token != noToken {
		at := int32(len(m.symbols))
		m.symbols = append(m.symbols, symbol{token, at - 1, at + 1, int32(start)})
	}
}

// merge leaves the tokens of word[from:] in the chain of symbols.
func (m *merger) merge(word string, from int) {
	m.symbols = m.symbols[:0]
	if m.pieces {
		m.pushCharacters(word, from)
	} else {
		for i := from; i < len(word); i++ {
			m.push(m.byteTokens[word[i]], i)
		}
	}
	end := int32(len(m.symbols))
	for left := range end {
		m.enqueuePair(left)
	}
	for len(m.queue) > 0 {
		entry := m.queue.pop()
		left := int32(entry)
		rule, ok := m.ruleAt(left)
		if !ok || rule.rank != int32(entry>>32) {
			continue // another merge changed this pair
		}
		kept := &m.symbols[left]
		absorbed := &m.symbols[kept.next]
		kept.token, kept.next, absorbed.token = rule.merged, absorbed.next, noToken
		if kept.next < end {
			m.symbols[kept.next].previous = left
		}
		m.enqueuePair(kept.previous)
		m.enqueuePair(left)
	}
}

// ruleAt finds the rule for a symbol and its right neighbour.
func (m *merger) ruleAt(left int32) (rule, bool) {
	if left < 0 || int(m.symbols[left].next) == len(m.symbols) {
		return rule{}, false
	}
	found, ok := m.rules[[2]int32{m.symbols[left].token, m.symbols[m.symbols[left].next].token}]
	return found, ok
}

func (m *merger) enqueuePair(left int32) {
	if rule, ok := m.ruleAt(left); ok {
		m.queue.push(uint64(rule.rank)<<32 | uint64(left))
	}
}

// minHeap does what container/heap does, without an allocation for each entry.
type minHeap []uint64

func (h *minHeap) push(entry uint64) {
	*h = append(*h, entry)
	for heap, i := *h, len(*h)-1; i > 0 && heap[i] < heap[(i-1)/2]; i = (i - 1) / 2 {
		heap[i], heap[(i-1)/2] = heap[(i-1)/2], heap[i]
	}
}

func (h *minHeap) pop() uint64 {
	heap, last := *h, len(*h)-1
	least := heap[0]
	heap[0], *h = heap[last], heap[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && heap[child+1] < heap[child] {
			child++
		}
		if heap[i] <= heap[child] {
			break
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
	return least
}
