// Package outputs measures, splits, compares and joins the pieces of an answer, for workers and orchestrators.
package outputs

import (
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// SetDelta replaces a delta's piece of the answer.
func SetDelta(d *client.Delta, o client.Output) {
	d.Text, d.Tokens, d.Logprobs, d.Reasoning, d.ToolCalls, d.Data = o.Text, o.Tokens, o.Logprobs, o.Reasoning, o.ToolCalls, o.Data
	d.ToolCallDeltas, d.PromptLogprobs = o.ToolCallDeltas, o.PromptLogprobs
}

// SetResult replaces a result's answer with one that a Builder has joined.
func SetResult(r *client.Result, o client.Output) {
	r.Embeddings, r.Scores = nil, nil
	r.PartialToolCall, r.PromptLogprobs = partialCall(&o), o.PromptLogprobs
	r.Text, r.Tokens, r.Logprobs, r.Reasoning, r.ToolCalls, r.Data = o.Text, o.Tokens, o.Logprobs, o.Reasoning, o.ToolCalls, o.Data
}

// SizeBytes is about how much memory o holds.
func SizeBytes(o *client.Output) int {
	size := len(o.Text) + 4*len(o.Tokens) + logprobBytes(o.Logprobs) + len(o.Reasoning) + len(o.Data) + len(o.Meta)
	for _, call := range o.ToolCalls {
		size += len(call.ID) + len(call.Function.Name) + len(call.Function.Arguments)
	}
	for _, fragment := range o.ToolCallDeltas {
		size += len(fragment.ID) + len(fragment.Name) + len(fragment.Arguments)
	}
	for _, entry := range o.PromptLogprobs {
		size += 96 + len(entry.Bytes) + len(entry.Spelling) + logprobBytes(entry.Top)
	}
	return size + 4*len(o.Hidden)*HiddenSize(o)
}

func logprobBytes(logprobs []client.Logprob) (size int) {
	for _, logprob := range logprobs {
		size += 56 + len(logprob.Bytes) + logprobBytes(logprob.Top)
	}
	return size
}

// HiddenSize is the length of each of o's hidden states, or zero if it has none.
func HiddenSize(o *client.Output) int {
	if len(o.Hidden) == 0 {
		return 0
	}
	return len(o.Hidden[0])
}

// offsets is a place in an output: an index into each field that the binary part of a message does not bound.
// arguments is an index into the fragment that follows the whole ones.
type offsets struct{ prompt, text, tokens, reasoning, calls, fragments, arguments int }

// cutToFit divides o at a place, or earlier if the hidden states and data of head would exceed sizeBytes.
// Hidden states and log-probabilities stay with their tokens, and Meta goes in head.
func cutToFit(o *client.Output, at offsets, sizeBytes int) (head, tail client.Output) {
	rowBytes := 4 * HiddenSize(o)
	if rowBytes > 0 {
		at.tokens = min(at.tokens, max(sizeBytes/rowBytes, 1))
	}
	head.PromptLogprobs, tail.PromptLogprobs = cutSlice(o.PromptLogprobs, at.prompt)
	head.Text, tail.Text = o.Text[:at.text], o.Text[at.text:]
	head.Tokens, tail.Tokens = cutSlice(o.Tokens, at.tokens)
	head.Logprobs, tail.Logprobs = cutSlice(o.Logprobs, max(0, len(o.Logprobs)-(len(o.Tokens)-at.tokens)))
	head.Reasoning, tail.Reasoning = o.Reasoning[:at.reasoning], o.Reasoning[at.reasoning:]
	head.ToolCalls, tail.ToolCalls = cutSlice(o.ToolCalls, at.calls)
	head.ToolCallDeltas, tail.ToolCallDeltas = cutFragments(o.ToolCallDeltas, at.fragments, at.arguments)
	head.Data, tail.Data = cutSlice(o.Data, max(0, sizeBytes-at.tokens*rowBytes))
	head.Hidden, tail.Hidden = cutSlice(o.Hidden, at.tokens)
	head.Meta = o.Meta
	return head, tail
}

func cutSlice[T any](s []T, at int) (head, tail []T) { return s[:min(at, len(s))], s[min(at, len(s)):] }

// A piece with all of these and PieceDataBytes, escaped as JSON at its worst, fits in 1 MiB beside the reports.
const pieceTextBytes, pieceTokens = 16 << 10, 128

// Split yields o as one or more pieces that each fit in a message. The prompt's log-probabilities come first. All reasoning
// comes before any text, all text before any fragment of a call, and all fragments before any whole call.
func Split(o client.Output) iter.Seq[client.Output] {
	return func(yield func(client.Output) bool) {
		for {
			at := offsets{reasoning: wholeCharacters(o.Reasoning), tokens: min(len(o.Tokens), pieceTokens)}
			if at.reasoning == len(o.Reasoning) {
				at.text = wholeCharacters(o.Text)
			}
			if at.reasoning == len(o.Reasoning) && at.text == len(o.Text) {
				at.fragments, at.arguments, at.calls = callsThatFit(&o)
			}
			dataBytes := wire.PieceDataBytes
			if len(o.PromptLogprobs) > 0 {
				at, dataBytes = offsets{prompt: pieceTokens}, 0
			}
			var piece client.Output
			piece, o = cutToFit(&o, at, dataBytes)
			if piece.IsEmpty() && len(o.ToolCalls) > 0 { // a large call goes alone
				piece.ToolCalls, o.ToolCalls = cutSlice(o.ToolCalls, 1)
			}
			if !yield(piece) || o.IsEmpty() {
				return
			}
		}
	}
}

// Cut divides o so that the hidden states and data of head have at most sizeBytes, or one row. All text is in head.
func Cut(o *client.Output, sizeBytes int) (head, tail client.Output) {
	return cutToFit(o, endOf(o), sizeBytes)
}

func endOf(o *client.Output) offsets {
	return offsets{
		prompt: len(o.PromptLogprobs), text: len(o.Text), tokens: len(o.Tokens), reasoning: len(o.Reasoning),
		calls: len(o.ToolCalls), fragments: len(o.ToolCallDeltas),
	}
}

// wholeCharacters returns how many bytes of text go into one piece.
func wholeCharacters(text string) int {
	n := min(len(text), pieceTextBytes)
	for n < len(text) && n > pieceTextBytes-utf8.UTFMax && !utf8.RuneStart(text[n]) {
		n--
	}
	return n
}

// Consume removes from expected the start that it shares with piece, and returns the rest of piece, without Hidden
// and Meta. Where the two differ in a field, expected loses all of that field. expected must be as a Builder joins it.
func Consume(expected *client.Output, piece client.Output) (rest client.Output, differs bool) {
	// Every attempt has the same prompt, so its entries are only counted.
	repeated := min(len(expected.PromptLogprobs), len(piece.PromptLogprobs))
	expected.PromptLogprobs, rest.PromptLogprobs = expected.PromptLogprobs[repeated:], piece.PromptLogprobs[repeated:]
	rest.Text = consumeText(&expected.Text, piece.Text, &differs)
	rest.Tokens = consumeSlice(&expected.Tokens, piece.Tokens, &differs)
	rest.Logprobs = piece.Logprobs[max(0, len(piece.Logprobs)-len(rest.Tokens)):]
	rest.Reasoning = consumeText(&expected.Reasoning, piece.Reasoning, &differs)
	rest.ToolCalls = consumeSlice(&expected.ToolCalls, piece.ToolCalls, &differs)
	rest.ToolCallDeltas = consumeFragments(&expected.ToolCallDeltas, piece.ToolCallDeltas, &differs)
	rest.Data = consumeSlice(&expected.Data, piece.Data, &differs)
	return rest, differs
}

func consumeText(expected *string, piece string, differs *bool) string {
	for len(piece) > 0 && len(*expected) > 0 && piece[0] == (*expected)[0] {
		piece, *expected = piece[1:], (*expected)[1:]
	}
	if len(piece) > 0 && len(*expected) > 0 {
		*expected, *differs = "", true
	}
	return piece
}

func consumeSlice[T comparable](expected *[]T, piece []T, differs *bool) []T {
	for len(piece) > 0 && len(*expected) > 0 && piece[0] == (*expected)[0] {
		piece, *expected = piece[1:], (*expected)[1:]
	}
	if len(piece) > 0 && len(*expected) > 0 {
		*expected, *differs = nil, true
	}
	return piece
}

// Builder joins pieces in linear time, without their Hidden and Meta. The fragments of a call become one. Do not copy a
// Builder that is in use.
type Builder struct {
	joined          client.Output
	text, reasoning strings.Builder
	arguments       strings.Builder // of the last fragment
}

// Append adds a piece.
func (b *Builder) Append(piece client.Output) {
	b.text.WriteString(piece.Text)
	b.reasoning.WriteString(piece.Reasoning)
	o := &b.joined
	o.Text, o.Reasoning = b.text.String(), b.reasoning.String()
	o.Tokens, o.Logprobs = append(o.Tokens, piece.Tokens...), append(o.Logprobs, piece.Logprobs...)
	o.ToolCalls, o.Data = append(o.ToolCalls, piece.ToolCalls...), append(o.Data, piece.Data...)
	o.PromptLogprobs = append(o.PromptLogprobs, piece.PromptLogprobs...)
	b.appendFragments(piece.ToolCallDeltas)
}

// Output returns the pieces so far, joined.
func (b *Builder) Output() client.Output { return b.joined }
