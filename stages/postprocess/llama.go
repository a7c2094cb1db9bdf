package postprocess

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/stages/internal/generation"
)

// holdsBare reports whether the text so far may be a call without a marker, and so is held back. Other JSON streams from
// the first character that differs.
func (s *splitter) holdsBare() bool {
	if s.bareStarts == nil {
		return false
	}
	text := generation.WithoutSpace(string(s.held[s.bareRead:]))
	s.bareRead = len(s.held)
	var rests []string
	for _, start := range s.bareStarts {
		if strings.HasPrefix(text, start) {
			s.section = inCalls
			return true
		}
		if rest, found := strings.CutPrefix(start, text); found {
			rests = append(rests, rest)
		}
	}
	s.bareStarts = rests
	return s.bareStarts != nil
}

// readBare reads an answer that is nothing but calls of the job's functions. It returns any other answer unread.
func (s *splitter) readBare(answer string) (rest string) {
	calls, after := decodeLlama(answer)
	isUnknown := func(call client.FunctionCall) bool { return s.function(call.Name).Name == "" }
	if calls == nil || strings.Trim(after, whiteSpace) != "" || slices.ContainsFunc(calls, isUnknown) {
		return answer
	}
	for _, call := range calls {
		s.addCall(call)
	}
	return ""
}

// decodeLlama is decodeCalls for a model whose calls look like any JSON, so an object with other keys is none.
// Several may follow each other, with or without a semicolon.
func decodeLlama(text string) (calls []client.FunctionCall, rest string) {
	for rest = text; ; text = strings.TrimPrefix(strings.TrimLeft(rest, whiteSpace), ";") {
		var fields struct{ Type, Name, Parameters, Arguments json.RawMessage }
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields()
		if decoder.Decode(&fields) != nil || (fields.Parameters == nil) == (fields.Arguments == nil) {
			return calls, rest
		}
		call, after := decodeCalls(text)
		if call == nil || !strings.HasPrefix(call[0].Arguments, "{") || fields.Type != nil && string(fields.Type) != `"function"` {
			return calls, rest
		}
		calls, rest = append(calls, call...), after
	}
}
