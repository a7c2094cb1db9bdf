package wire

import "strings"

// Marshal holds its result up to three times. With a buffer of the right size, AppendJSON holds it once.

// QuotedBytes bounds the size of valid UTF-8 as a JSON string.
func QuotedBytes(text string) int {
	size := len(text) + len(`""`)
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\' || c == '\n' || c == '\r' || c == '\t':
			size++
		case c < ' ':
			size += len(`\u0000`) - 1
		case c == 0xe2 && (strings.HasPrefix(text[i:], "\u2028") || strings.HasPrefix(text[i:], "\u2029")):
			size += len(`\u2028`) - len("\u2028")
		}
	}
	return size
}

// TokensBytes is the size of token ids in JSON.
func TokensBytes(tokens []int32) int {
	size := 2*len(tokens) + 1
	for _, token := range tokens {
		for ; token >= 10; token /= 10 {
			size++
		}
	}
	return size
}
