package openai

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
)

// echo repeats a prompt at the start of one choice, and says where in the choice's text each token begins.
type echo struct {
	prompt  string // as the client sent it; empty for token ids, and without echo
	hasSent bool   // the prompt
	partial []byte // the start of a character of token ids, which the next token may complete

	tokens     int // of the prompt, so far
	read       int // bytes of prompt that those tokens cover
	characters int // before the next token
}

// text returns the part of the prompt that goes with its next tokens. isLast says that no more will come.
func (e *echo) text(tokens []client.PromptLogprob, isLast bool) string {
	if e.prompt != "" {
		if e.hasSent {
			return ""
		}
		e.hasSent = true
		return e.prompt
	}
	text := e.partial
	for _, token := range tokens {
		text = append(text, token.Bytes...)
	}
	end := len(text)
	for start := max(0, end-utf8.UTFMax+1); !isLast && start < end; start++ {
		if !utf8.FullRune(text[start:]) {
			end = start
		}
	}
	e.partial = bytes.Clone(text[end:])
	return string(text[:end])
}

// promptOffset returns the offset of the prompt's next token. A start token or a space that the tokenizer has added is not
// in the text.
func (e *echo) promptOffset(token []byte) int {
	e.tokens++
	if e.prompt == "" {
		return e.advance(token)
	}
	rest, text := e.prompt[e.read:], string(token)
	switch withoutSpace := strings.TrimPrefix(text, " "); {
	case strings.HasPrefix(rest, text):
	case strings.HasPrefix(rest, withoutSpace):
		text = withoutSpace
	case e.tokens == 1:
		text = ""
	default: // the tokenizer has normalized the text
		text = rest[:min(len(text), len(rest))]
	}
	e.read += len(text)
	return e.advance([]byte(text))
}

// answerOffset returns the offset of the answer's next token.
func (e *echo) answerOffset(token []byte) int {
	e.advance([]byte(e.prompt[e.read:]))
	e.read = len(e.prompt)
	return e.advance(token)
}

func (e *echo) advance(text []byte) (before int) {
	before = e.characters
	for _, b := range text {
		if utf8.RuneStart(b) {
			e.characters++
		}
	}
	return before
}
