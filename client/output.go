package client

import (
	"encoding/json"
	"slices"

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

// Delta and Result repeat these fields and do not embed Output, because a literal such as Result{Text: "a"} cannot
// name an embedded field. docs/contributing/architecture.md lists what a new kind of output must change.

// Output returns the delta's piece of the answer.
func (d *Delta) Output() Output {
	return Output{Text: d.Text, Tokens: d.Tokens, Logprobs: d.Logprobs, Reasoning: d.Reasoning, ToolCalls: d.ToolCalls, Data: d.Data}
}

// Output returns the answer.
func (r *Result) Output() Output {
	return Output{Text: r.Text, Tokens: r.Tokens, Logprobs: r.Logprobs, Reasoning: r.Reasoning, ToolCalls: r.ToolCalls, Data: r.Data}
}

// IsEmpty reports whether o holds nothing for the caller.
func (o *Output) IsEmpty() bool {
	return len(o.Text)+len(o.Tokens)+len(o.Reasoning)+len(o.ToolCalls)+len(o.Data) == 0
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

// streamed counts how much of each kind of output a caller has had in deltas.
type streamed struct{ text, tokens, logprobs, reasoning, calls, data int }

func (s *streamed) add(d *Delta) {
	s.text, s.tokens, s.logprobs = s.text+len(d.Text), s.tokens+len(d.Tokens), s.logprobs+len(d.Logprobs)
	s.reasoning, s.calls, s.data = s.reasoning+len(d.Reasoning), s.calls+len(d.ToolCalls), s.data+len(d.Data)
}

// missing returns the rest of a result's output, as a delta.
func (s *streamed) missing(r *Result) Delta {
	return Delta{
		Type: wire.TypeDelta, ID: r.ID,
		Text: r.Text[min(s.text, len(r.Text)):], Reasoning: r.Reasoning[min(s.reasoning, len(r.Reasoning)):],
		Tokens: skip(r.Tokens, s.tokens), Logprobs: skip(r.Logprobs, s.logprobs),
		ToolCalls: skip(r.ToolCalls, s.calls), Data: skip(r.Data, s.data),
	}
}

func skip[T any](s []T, n int) []T { return s[min(n, len(s)):] }
