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
	// PromptLogprobs are for the next tokens of the prompt. They come before all other output.
	PromptLogprobs []PromptLogprob `json:"prompt_logprobs,omitempty"`
	// Reasoning and ToolCalls are what a model said apart from Text.
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// ToolCallDeltas are fragments of calls that are still being written. A call's fragments come before it, or with it.
	ToolCallDeltas []ToolCallDelta `json:"tool_call_deltas,omitempty"`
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
	return Output{
		Text: d.Text, Tokens: d.Tokens, Logprobs: d.Logprobs, Reasoning: d.Reasoning, Data: d.Data,
		ToolCalls: d.ToolCalls, ToolCallDeltas: d.ToolCallDeltas, PromptLogprobs: d.PromptLogprobs,
	}
}

// Output returns the answer. Its only fragment is the PartialToolCall, if there is one.
func (r *Result) Output() Output {
	o := Output{
		Text: r.Text, Tokens: r.Tokens, Logprobs: r.Logprobs, Reasoning: r.Reasoning, Data: r.Data,
		ToolCalls: r.ToolCalls, PromptLogprobs: r.PromptLogprobs,
	}
	if call := r.PartialToolCall; call != nil {
		o.ToolCallDeltas = []ToolCallDelta{call.asFragment(len(r.ToolCalls))}
	}
	return o
}

// IsEmpty reports whether o holds nothing for the caller.
func (o *Output) IsEmpty() bool {
	return len(o.Text)+len(o.Tokens)+len(o.PromptLogprobs)+len(o.Reasoning)+len(o.ToolCalls)+len(o.ToolCallDeltas)+len(o.Data) == 0
}

// Clone returns a copy that the owner of o's slices cannot change.
func (o Output) Clone() Output {
	o.Tokens, o.Logprobs, o.ToolCalls = slices.Clone(o.Tokens), slices.Clone(o.Logprobs), slices.Clone(o.ToolCalls)
	o.Data, o.Hidden, o.Meta = slices.Clone(o.Data), slices.Clone(o.Hidden), slices.Clone(o.Meta)
	o.ToolCallDeltas, o.PromptLogprobs = slices.Clone(o.ToolCallDeltas), slices.Clone(o.PromptLogprobs)
	for i := range o.PromptLogprobs {
		o.PromptLogprobs[i].Top = slices.Clone(o.PromptLogprobs[i].Top)
	}
	for i := range o.Logprobs {
		o.Logprobs[i].Top = slices.Clone(o.Logprobs[i].Top)
	}
	for i, row := range o.Hidden {
		o.Hidden[i] = slices.Clone(row)
	}
	return o
}

// streamed counts how much of each kind of output a caller has had in deltas.
type streamed struct {
	text, tokens, logprobs, prompt, reasoning, calls, data int
	arguments                                              map[int]int // bytes in fragments, by the call's index
}

func (s *streamed) add(d *Delta) {
	s.text, s.tokens, s.logprobs = s.text+len(d.Text), s.tokens+len(d.Tokens), s.logprobs+len(d.Logprobs)
	s.reasoning, s.calls, s.data = s.reasoning+len(d.Reasoning), s.calls+len(d.ToolCalls), s.data+len(d.Data)
	s.prompt += len(d.PromptLogprobs)
	for _, fragment := range d.ToolCallDeltas {
		if s.arguments == nil {
			s.arguments = map[int]int{}
		}
		s.arguments[fragment.Index] += len(fragment.Arguments)
	}
}

// missing returns the rest of a result's output, as a delta.
func (s *streamed) missing(r *Result) Delta {
	return Delta{
		Type: wire.TypeDelta, ID: r.ID,
		Text: r.Text[min(s.text, len(r.Text)):], Reasoning: r.Reasoning[min(s.reasoning, len(r.Reasoning)):],
		Tokens: skip(r.Tokens, s.tokens), Logprobs: skip(r.Logprobs, s.logprobs), PromptLogprobs: skip(r.PromptLogprobs, s.prompt),
		ToolCalls: skip(r.ToolCalls, s.calls), ToolCallDeltas: s.missingFragments(r), Data: skip(r.Data, s.data),
	}
}

// missingFragments returns the rest of each call that the caller has not had whole.
func (s *streamed) missingFragments(r *Result) (fragments []ToolCallDelta) {
	calls := r.ToolCalls
	if r.PartialToolCall != nil {
		calls = append(slices.Clip(calls), *r.PartialToolCall)
	}
	for index := s.calls; index < len(calls); index++ {
		fragment := calls[index].asFragment(index)
		switch given, isBegun := s.arguments[index]; {
		case !isBegun:
			fragments = append(fragments, fragment)
		case given < len(fragment.Arguments):
			fragments = append(fragments, ToolCallDelta{Index: index, Arguments: fragment.Arguments[given:]})
		}
	}
	return fragments
}

func (c *ToolCall) asFragment(index int) ToolCallDelta {
	return ToolCallDelta{Index: index, ID: c.ID, Name: c.Function.Name, Arguments: c.Function.Arguments}
}

func skip[T any](s []T, n int) []T { return s[min(n, len(s)):] }
