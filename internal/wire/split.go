package wire

import (
	"iter"
	"unicode/utf8"
)

// The limits of output.
const (
	// MaxOutputBytes bounds what one job may hold in a stage's input, or in its result.
	MaxOutputBytes = 256 << 20
	MaxMetaBytes   = 64 << 10

	// One piece with all of these, escaped as JSON at its worst, fits in 1 MiB beside the reports.
	pieceTextBytes = 16 << 10
	pieceDataBytes = 256 << 10
	pieceTokens    = 128
)

// SizeBytes is about how much memory the chunk holds.
func (c *Chunk) SizeBytes() int {
	const logprobBytes = 32
	size := len(c.Text) + 4*len(c.Tokens) + len(c.Meta) + len(c.Data)
	for _, logprob := range c.Logprobs {
		size += logprobBytes * (1 + len(logprob.Top))
	}
	return size
}

// Split yields the chunk as one or more pieces that each fit in a message. The first has the Meta.
func (c Chunk) Split() iter.Seq[Chunk] {
	return func(yield func(Chunk) bool) {
		for {
			text, data, tokens := min(len(c.Text), pieceTextBytes), min(len(c.Data), pieceDataBytes), min(len(c.Tokens), pieceTokens)
			for text < len(c.Text) && text > pieceTextBytes-utf8.UTFMax && !utf8.RuneStart(c.Text[text]) {
				text--
			}
			logprobs := max(0, len(c.Logprobs)-(len(c.Tokens)-tokens))
			piece := Chunk{Text: c.Text[:text], Tokens: c.Tokens[:tokens], Logprobs: c.Logprobs[:logprobs], Meta: c.Meta, Data: c.Data[:data]}
			c = Chunk{Text: c.Text[text:], Tokens: c.Tokens[tokens:], Logprobs: c.Logprobs[logprobs:], Data: c.Data[data:]}
			if !yield(piece) || !c.HasOutput() {
				return
			}
		}
	}
}
