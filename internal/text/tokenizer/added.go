package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// EscapeMark makes the character before it plain text. It is a noncharacter, which Unicode sets aside for such use.
// It stands inside a special token's text, not before it, where a template that cuts the text out would leave it behind.
const EscapeMark = "\ufdd0"

// addedTokens are matched in text as a whole, before any merge. They form a trie, since a vocabulary may have thousands
// with the same prefix.
type addedTokens [256]*addedNode

type addedNode struct {
	next           map[byte]*addedNode
	token          int32 // that ends here, or noToken
	isSpecial      bool  // token is a special one
	leadsToSpecial bool  // a special token ends here or below
}

func newAddedTokens(v *Vocabulary) (added addedTokens) {
	for token, text := range v.spellings {
		if kind := v.kinds[token]; text != "" && (kind == kindControl || kind == kindUserDefined) {
			added.insert(text, int32(token), kind == kindControl)
		}
	}
	return added
}

func (a *addedTokens) insert(text string, token int32, isSpecial bool) {
	if a[text[0]] == nil {
		a[text[0]] = &addedNode{token: noToken}
	}
	node := a[text[0]]
	for _, b := range []byte(text[1:]) {
		node.leadsToSpecial = node.leadsToSpecial || isSpecial
		if node.next == nil {
			node.next = map[byte]*addedNode{}
		}
		if node.next[b] == nil {
			node.next[b] = &addedNode{token: noToken}
		}
		node = node.next[b]
	}
	if node.token == noToken {
		node.token, node.isSpecial = token, isSpecial
		node.leadsToSpecial = node.leadsToSpecial || isSpecial
	}
}

// longest returns the longest added token that text starts with, and its length. With none, that is 0.
func (a *addedTokens) longest(text string) (token int32, length int) {
	for node, read := a[text[0]], 1; node != nil; node, read = node.next[text[read]], read+1 {
		if node.token != noToken {
			token, length = node.token, read
		}
		if read == len(text) {
			break
		}
	}
	return token, length
}

// mayBeginSpecial reports whether text starts with a special token, or its first visible bytes are a token's start.
func (a *addedTokens) mayBeginSpecial(text string, visible int) bool {
	for node, read := a[text[0]], 1; node != nil && node.leadsToSpecial; node, read = node.next[text[read]], read+1 {
		if node.isSpecial || read == visible {
			return true
		}
		if read == len(text) {
			break
		}
	}
	return false
}

// cut splits text around its first added token. With none, token is noToken and plain is all of it.
func (a *addedTokens) cut(text string, escaped bool) (plain string, token int32, rest string) {
	for i := 0; i < len(text); {
		_, size := utf8.DecodeRuneInString(text[i:])
		if escaped && strings.HasPrefix(text[i+size:], EscapeMark) {
			i += size + len(EscapeMark)
			continue
		}
		if token, length := a.longest(text[i:]); length > 0 {
			return text[:i], token, text[i+length:]
		}
		i += size
	}
	return text, noToken, ""
}

// Escape marks text so that EncodeEscaped finds no special token that begins in it, even if it is trimmed or joined
// to other text first. In every other respect it is then encoded as if it had not been escaped.
func (t *Tokenizer) Escape(text string) string {
	text = strings.ToValidUTF8(text, string(utf8.RuneError)) // or two halves could join into a mark
	trimmedEnd := len(strings.TrimRightFunc(text, unicode.IsSpace))
	var escaped strings.Builder
	from := 0
	for i, character := range text {
		if strings.HasPrefix(text[i:], EscapeMark) || t.added.mayBeginSpecial(text[i:], trimmedEnd-i) {
			next := i + utf8.RuneLen(character)
			escaped.WriteString(text[from:next])
			escaped.WriteString(EscapeMark)
			from = next
		}
	}
	if from == 0 {
		return text
	}
	escaped.WriteString(text[from:])
	return escaped.String()
}

// Unescape undoes Escape.
func (t *Tokenizer) Unescape(text string) string {
	if !strings.Contains(text, EscapeMark) {
		return text
	}
	var plain strings.Builder
	plain.Grow(len(text))
	for text != "" {
		_, size := utf8.DecodeRuneInString(text)
		plain.WriteString(text[:size])
		text = strings.TrimPrefix(text[size:], EscapeMark)
	}
	return plain.String()
}
