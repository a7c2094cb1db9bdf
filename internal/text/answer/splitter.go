// Package answer splits a model's answer into reasoning, text and tool calls, while it is being written. It repairs the
// mistakes that models make in calls, and gives out nothing that a later repair could change.
package answer

import (
	"encoding/json"
	"iter"

	"github.com/sluice/sluice/internal/text/chat"
)

// Config says what an answer may hold.
type Config struct {
	// Dialect has no markers of reasoning for an answer that cannot have any, and no headers for one that has none.
	chat.Dialect
	// InReasoning says that the prompt has opened the reasoning, and MayReason that the answer may open it.
	InReasoning, MayReason bool
	// Continues says that the prompt ends in the middle of the reasoning, if InReasoning, or else of the text.
	Continues bool
	// Functions returns the schemas of the parameters, by function. It is nil for an answer that may not call any.
	Functions func() map[string]json.RawMessage
	// BareStarts are how a call without a marker begins, less white space.
	BareStarts []string
	// Constrained says that a grammar has shaped the answer. What looks like a mistake is then part of a value.
	Constrained bool
	// FixedText says that the text has a format. Calls then come instead of it, and a marker within it is text.
	FixedText bool
}

// Parts is an answer so far. Its fields only grow.
type Parts struct {
	Reasoning, Text []byte
	// Calls are all whole, except perhaps the last.
	Calls []*Call
	// ReasoningSpans are the places in the answer between the markers of reasoning.
	ReasoningSpans []Span
	// HasUnnamedCall says that the answer was cut off in a call whose function cannot be told. That is in no other field.
	HasUnnamedCall bool
	Warnings       []string
}

// Call is a call of a function. The Arguments of a whole one are a JSON object.
type Call struct {
	Name      string
	Arguments []byte
	IsWhole   bool
	// ReasoningBefore and TextBefore are the lengths that those had when the call began.
	ReasoningBefore, TextBefore int
}

// Span is a range of bytes.
type Span struct{ From, To int }

// Splitter splits one answer, in linear time. How the answer is cut into pieces makes no difference. It must be closed.
type Splitter struct {
	Parts
	in     input
	resume func() (struct{}, bool)
	stop   func()
}

// NewSplitter returns a Splitter. Its reader runs as a coroutine, which yields when it needs more of the answer.
func NewSplitter(config Config) *Splitter {
	s := &Splitter{}
	s.resume, s.stop = iter.Pull(func(yield func(struct{}) bool) {
		s.in.more = func() {
			if !yield(struct{}{}) {
				s.in.ending = CutOff
			}
		}
		newReader(&config, &s.in, &s.Parts).answer()
	})
	return s
}

// Add takes the next whole characters of the answer.
func (s *Splitter) Add(piece []byte) {
	s.in.text = append(s.in.text, piece...)
	s.resume()
}

// Len returns how many bytes have been added.
func (s *Splitter) Len() int { return len(s.in.text) }

// End releases all that was held back.
func (s *Splitter) End(how Ending) {
	s.in.ending = how
	s.resume()
}

// Close frees the coroutine of an answer that has not ended.
func (s *Splitter) Close() { s.stop() }
