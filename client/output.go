package client

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/wire"
)

// Output is a piece of an answer, or all of it. Stages pass it on, and a [Delta] and a [Result] carry it to the caller.
// Only the order of the pieces has meaning, since a large one is split on its way.
type Output struct {
	Text   string  `json:"text,omitempty"` // whole UTF-8 characters
	Tokens []int32 `json:"tokens,omitempty"`
	// Logprobs belong to the last len(Logprobs) of Tokens.
	Logprobs []Logprob `json:"logprobs,omitempty"`
	// Reasoning and ToolCalls are what a model said apart from Text.
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// Data is audio, an image or other bytes.
	Data []byte `json:"-"`

	// Hidden is empty, or has for each of Tokens the model's last hidden state, from which it was sampled.
	// Meta is JSON for the next stage alone. Neither reaches the caller.
	Hidden [][]float32     `json:"-"`
	Meta   json.RawMessage `json:"meta,omitempty"`
}

// All code that lists the kinds of output is in this file. Delta and Result repeat the fields and do not embed
// Output, because a literal such as Result{Text: "a"} cannot name an embedded field.

// Output returns the delta's piece of the answer.
func (d *Delta) Output() Output {
	return Output{Text: d.Text, Tokens: d.Tokens, Logprobs: d.Logprobs, Reasoning: d.Reasoning, ToolCalls: d.ToolCalls, Data: d.Data}
}

// SetOutput replaces the delta's piece of the answer.
func (d *Delta) SetOutput(o Output) {
	d.Text, d.Tokens, d.Logprobs, d.Reasoning, d.ToolCalls, d.Data = o.Text, o.Tokens, o.Logprobs, o.Reasoning, o.ToolCalls, o.Data
}

// Output returns the answer.
func (r *Result) Output() Output {
	return Output{Text: r.Text, Tokens: r.Tokens, Logprobs: r.Logprobs, Reasoning: r.Reasoning, ToolCalls: r.ToolCalls, Data: r.Data}
}

// SetOutput replaces the answer.
func (r *Result) SetOutput(o Output) {
	r.Text, r.Tokens, r.Logprobs, r.Reasoning, r.ToolCalls, r.Data = o.Text, o.Tokens, o.Logprobs, o.Reasoning, o.ToolCalls, o.Data
}

// IsEmpty reports whether o holds nothing for the caller.
func (o *Output) IsEmpty() bool {
	return len(o.Text)+len(o.Tokens)+len(o.Reasoning)+len(o.ToolCalls)+len(o.Data) == 0
}

// SizeBytes is about how much memory o holds.
func (o *Output) SizeBytes() int {
	size := len(o.Text) + 4*len(o.Tokens) + logprobBytes(o.Logprobs) + len(o.Reasoning) + len(o.Data) + len(o.Meta)
	for _, call := range o.ToolCalls {
		size += len(call.ID) + len(call.Function.Name) + len(call.Function.Arguments)
	}
	return size + len(o.Hidden)*o.hiddenRowBytes()
}

func logprobBytes(logprobs []Logprob) (size int) {
	for _, logprob := range logprobs {
		size += 56 + len(logprob.Bytes) + logprobBytes(logprob.Top)
	}
	return size
}

func (o *Output) hiddenRowBytes() int {
	if len(o.Hidden) == 0 {
		return 0
	}
	return 4 * len(o.Hidden[0])
}

// offsets is a place in an Output: an index into each field.
type offsets struct{ text, tokens, logprobs, reasoning, calls, data int }

// after returns the place that lies o's length beyond at.
func (at offsets) after(o Output) offsets {
	return offsets{
		at.text + len(o.Text), at.tokens + len(o.Tokens), at.logprobs + len(o.Logprobs),
		at.reasoning + len(o.Reasoning), at.calls + len(o.ToolCalls), at.data + len(o.Data),
	}
}

// cutAt divides o at a place, which may lie beyond its end. Hidden states stay with their tokens, and Meta goes first.
func (o *Output) cutAt(at offsets) (head, tail Output) {
	head.Text, tail.Text = cutText(o.Text, at.text)
	head.Tokens, tail.Tokens = cutSlice(o.Tokens, at.tokens)
	head.Logprobs, tail.Logprobs = cutSlice(o.Logprobs, at.logprobs)
	head.Reasoning, tail.Reasoning = cutText(o.Reasoning, at.reasoning)
	head.ToolCalls, tail.ToolCalls = cutSlice(o.ToolCalls, at.calls)
	head.Data, tail.Data = cutSlice(o.Data, at.data)
	head.Hidden, tail.Hidden = cutSlice(o.Hidden, at.tokens)
	head.Meta = o.Meta
	return head, tail
}

func cutText(s string, at int) (head, tail string) { return s[:min(at, len(s))], s[min(at, len(s)):] }

func cutSlice[T any](s []T, at int) (head, tail []T) { return s[:min(at, len(s))], s[min(at, len(s)):] }

// A piece with all of these and PieceDataBytes, escaped as JSON at its worst, fits in 1 MiB beside the reports.
const pieceTextBytes, pieceTokens = 16 << 10, 128

// Split yields o as one or more pieces that each fit in a message. All reasoning comes before any text.
func (o Output) Split() iter.Seq[Output] {
	return func(yield func(Output) bool) {
		for {
			at := offsets{reasoning: wholeCharacters(o.Reasoning), tokens: min(len(o.Tokens), pieceTokens), calls: 1}
			if at.reasoning == len(o.Reasoning) {
				at.text = wholeCharacters(o.Text)
			}
			var piece Output
			piece, o = o.cutToFit(at, wire.PieceDataBytes)
			if !yield(piece) || o.IsEmpty() {
				return
			}
		}
	}
}

// Cut divides o so that the hidden states and data of head have at most sizeBytes, or one row. All text is in head.
func (o *Output) Cut(sizeBytes int) (head, tail Output) {
	return o.cutToFit(offsets{}.after(*o), sizeBytes)
}

func (o *Output) cutToFit(at offsets, sizeBytes int) (head, tail Output) {
	rowBytes := o.hiddenRowBytes()
	if rowBytes > 0 {
		at.tokens = min(at.tokens, max(sizeBytes/rowBytes, 1))
	}
	at.logprobs = max(0, len(o.Logprobs)-(len(o.Tokens)-at.tokens))
	at.data = max(0, sizeBytes-at.tokens*rowBytes)
	return o.cutAt(at)
}

// wholeCharacters returns how many bytes of text go into one piece.
func wholeCharacters(text string) int {
	n := min(len(text), pieceTextBytes)
	for n < len(text) && n > pieceTextBytes-utf8.UTFMax && !utf8.RuneStart(text[n]) {
		n--
	}
	return n
}

// Clone returns a copy that the owner of o's slices cannot change.
func (o Output) Clone() Output {
	o.Tokens, o.Logprobs, o.ToolCalls = slices.Clone(o.Tokens), slices.Clone(o.Logprobs), slices.Clone(o.ToolCalls)
	o.Data, o.Hidden, o.Meta = slices.Clone(o.Data), slices.Clone(o.Hidden), slices.Clone(o.Meta)
	for i := range o.Logprobs {
		o.Logprobs[i].Top = slices.Clone(o.Logprobs[i].Top)
	}
	for i, row := range o.Hidden {
		o.Hidden[i] = slices.Clone(row)
	}
	return o
}

// Match takes what o and piece both start with off o, and returns the rest of piece, without Hidden and Meta.
// Where they differ in a field, o loses all of that field.
func (o *Output) Match(piece Output) (rest Output, differs bool) {
	rest.Text = matchText(&o.Text, piece.Text, &differs)
	rest.Tokens = matchSlice(&o.Tokens, piece.Tokens, &differs)
	rest.Logprobs = piece.Logprobs[max(0, len(piece.Logprobs)-len(rest.Tokens)):]
	rest.Reasoning = matchText(&o.Reasoning, piece.Reasoning, &differs)
	rest.ToolCalls = matchSlice(&o.ToolCalls, piece.ToolCalls, &differs)
	rest.Data = matchSlice(&o.Data, piece.Data, &differs)
	return rest, differs
}

func matchText(expected *string, piece string, differs *bool) string {
	for len(piece) > 0 && len(*expected) > 0 && piece[0] == (*expected)[0] {
		piece, *expected = piece[1:], (*expected)[1:]
	}
	if len(piece) > 0 && len(*expected) > 0 {
		*expected, *differs = "", true
	}
	return piece
}

func matchSlice[T comparable](expected *[]T, piece []T, differs *bool) []T {
	for len(piece) > 0 && len(*expected) > 0 && piece[0] == (*expected)[0] {
		piece, *expected = piece[1:], (*expected)[1:]
	}
	if len(piece) > 0 && len(*expected) > 0 {
		*expected, *differs = nil, true
	}
	return piece
}

// OutputBuilder joins pieces in linear time, without their Hidden and Meta. Do not copy one that is in use.
type OutputBuilder struct {
	joined          Output
	text, reasoning strings.Builder
}

// Append adds a piece.
func (b *OutputBuilder) Append(piece Output) {
	b.text.WriteString(piece.Text)
	b.reasoning.WriteString(piece.Reasoning)
	o := &b.joined
	o.Text, o.Reasoning = b.text.String(), b.reasoning.String()
	o.Tokens, o.Logprobs = append(o.Tokens, piece.Tokens...), append(o.Logprobs, piece.Logprobs...)
	o.ToolCalls, o.Data = append(o.ToolCalls, piece.ToolCalls...), append(o.Data, piece.Data...)
}

// Output returns the pieces so far, joined.
func (b *OutputBuilder) Output() Output { return b.joined }
