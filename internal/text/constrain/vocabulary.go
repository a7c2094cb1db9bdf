package constrain

import (
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
)

// Vocabulary is a model's tokens as a trie, so that one step of the grammar rules out all tokens with the same start.
// It also has what all matchers of a process share. It is safe for concurrent use.
type Vocabulary struct {
	texts   []string
	ends    []int32
	trie    []trieNode // in preorder
	longest int

	masks               *lru.Cache[maskKey, []uint64]
	quickWork, slowWork *semaphore.Weighted
}

type trieNode struct {
	token int32 // that ends here, or -1
	skip  int32 // the first node that is not below this one
	depth uint16
	label byte
}

const (
	// maxTokenBytes is far above any real token's length.
	maxTokenBytes = 1 << 12
	// cachedMasks take a bit for each token. A job needs one at a time, and comes back to few.
	cachedMasks = 256
	// quickTurns masks may be made at once. More would take the cores from the engine.
	quickTurns = 4
)

// NewVocabulary takes the text of each token, and the tokens that end an answer. A token without text is never allowed.
func NewVocabulary(texts []string, ends []int32) *Vocabulary {
	v := &Vocabulary{texts: texts, ends: ends, quickWork: semaphore.NewWeighted(quickTurns), slowWork: semaphore.NewWeighted(1)}
	v.masks, _ = lru.New[maskKey, []uint64](cachedMasks) // only a size below 1 fails
	var sorted []int32
	for token, text := range texts {
		if text != "" && len(text) <= maxTokenBytes && !slices.Contains(ends, int32(token)) {
			sorted, v.longest = append(sorted, int32(token)), max(v.longest, len(text))
		}
	}
	slices.SortFunc(sorted, func(a, b int32) int { return strings.Compare(texts[a], texts[b]) })

	var path []int // the trie nodes of the previous token
	leave := func(depth int) {
		for _, i := range path[depth:] {
			v.trie[i].skip = int32(len(v.trie))
		}
		path = path[:depth]
	}
	for _, token := range sorted {
		text, common := texts[token], 0
		// The last byte always gets a node of its own, since two tokens may have the same text.
		for common < min(len(path), len(text)-1) && v.trie[path[common]].label == text[common] {
			common++
		}
		leave(common)
		for depth := common; depth < len(text); depth++ {
			path = append(path, len(v.trie))
			v.trie = append(v.trie, trieNode{token: -1, depth: uint16(depth), label: text[depth]})
		}
		v.trie[len(v.trie)-1].token = token
	}
	leave(0)
	v.trie = slices.Clone(v.trie) // without spare room
	return v
}

// walk tries every token from a snapshot, and returns those that are allowed. The result is void if a goes over its limits.
func (v *Vocabulary) walk(a *automaton, snapshot []byte) (allowed []uint64) {
	allowed = make([]uint64, (len(v.texts)+63)/64)
	// By depth: the transitions from the text so far, and the byte that was taken.
	path, text := make([]*table, v.longest+1), make([]byte, v.longest)
	// restart leaves the automaton with only the states along the first bytes of text, and returns the last.
	restart := func(length int) stateID {
		at := a.load(snapshot)
		for depth, c := range text[:length] {
			path[depth] = a.transitions(at)
			at = path[depth][c]
		}
		return at
	}
	start := restart(0)
	path[0] = a.transitions(start)
	if a.mayEnd(start) {
		for _, token := range v.ends {
			allowed[token>>6] |= 1 << (token & 63)
		}
	}
	trie := v.trie
	for i := 0; i < len(trie); {
		at := &trie[i]
		to := path[at.depth][at.label]
		if to == dead {
			i = int(at.skip)
			continue
		}
		if at.token >= 0 {
			allowed[at.token>>6] |= 1 << (at.token & 63)
		}
		i++
		text[at.depth] = at.label
		next := a.states[to].next
		if next == nil && i < int(at.skip) { // a leaf needs no transitions
			if a.sizeBytes > a.flushBytes {
				to = restart(int(at.depth) + 1)
			}
			next = a.transitions(to)
			if a.isOverLimit {
				break
			}
		}
		path[at.depth+1] = next
	}
	return allowed
}
