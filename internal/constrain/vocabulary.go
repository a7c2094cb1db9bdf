package constrain

import (
	"slices"
	"strings"
)

// Vocabulary is a model's tokens as a trie, so that one step of the grammar rules out all tokens with the same start.
// It is safe for concurrent use.
type Vocabulary struct {
	texts   []string
	ends    []int32
	trie    []branch // in preorder
	longest int
}

type branch struct {
	token int32 // that ends here, or -1
	skip  int32 // the first branch that is not below this one
	depth uint16
	label byte
}

// maxTokenBytes is far above any real token's length.
const maxTokenBytes = 1 << 12

// NewVocabulary takes the text of each token, and the tokens that end an answer. A token without text is never allowed.
func NewVocabulary(texts []string, ends []int32) *Vocabulary {
	v := &Vocabulary{texts: texts, ends: ends}
	var sorted []int32
	for token, text := range texts {
		if text != "" && len(text) <= maxTokenBytes && !slices.Contains(ends, int32(token)) {
			sorted, v.longest = append(sorted, int32(token)), max(v.longest, len(text))
		}
	}
	slices.SortFunc(sorted, func(a, b int32) int { return strings.Compare(texts[a], texts[b]) })

	var path []int // the branches of the previous token
	leave := func(depth int) {
		for _, i := range path[depth:] {
			v.trie[i].skip = int32(len(v.trie))
		}
		path = path[:depth]
	}
	for _, token := range sorted {
		text, common := texts[token], 0
		// The last byte always gets a branch of its own, since two tokens may have the same text.
		for common < min(len(path), len(text)-1) && v.trie[path[common]].label == text[common] {
			common++
		}
		leave(common)
		for depth := common; depth < len(text); depth++ {
			path = append(path, len(v.trie))
			v.trie = append(v.trie, branch{token: -1, depth: uint16(depth), label: text[depth]})
		}
		v.trie[len(v.trie)-1].token = token
	}
	leave(0)
	return v
}
