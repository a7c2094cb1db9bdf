package postprocess

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
)

// readCalls splits the end of an answer into calls and text.
func (s *splitter) readCalls(rest string) {
	for {
		at, marker := s.nextOpen(rest)
		if marker == nil {
			break
		}
		body := rest[at:]
		if string(marker) != constrain.XMLFunction {
			body = body[len(marker):]
		}
		calls, after := s.decode(body)
		if calls == nil {
			break
		}
		s.text = append(s.text, strings.TrimRight(rest[:at], whiteSpace)...)
		for _, call := range calls {
			s.addCall(call)
		}
		rest = strings.TrimLeft(strings.TrimPrefix(strings.TrimLeft(after, whiteSpace), s.dialect.Calls.Close), whiteSpace)
	}
	s.text = append(s.text, rest...)
	if parse.OneToolCall(s.job) {
		s.calls = s.calls[:min(len(s.calls), 1)]
	}
}

// nextOpen finds the first marker that starts calls, and reads no further. It returns nil if there is none.
func (s *splitter) nextOpen(text string) (at int, marker []byte) {
	for at := range len(text) {
		for _, marker := range s.callMarkers {
			if text[at] == marker[0] && strings.HasPrefix(text[at:], string(marker)) {
				return at, marker
			}
		}
	}
	return 0, nil
}

// addCall gives the call an id that is the same after a failover.
func (s *splitter) addCall(call client.FunctionCall) {
	id := fmt.Sprintf("call_%016x", xxh3.HashStringSeed(s.job.ID, uint64(len(s.calls))))
	s.calls = append(s.calls, client.ToolCall{ID: id, Type: "function", Function: call})
}

// decodeCalls reads one call, or an array of them, from the start of text. It returns nil if there is none.
func decodeCalls(text string) (calls []client.FunctionCall, rest string) {
	decoder := json.NewDecoder(strings.NewReader(text))
	var value json.RawMessage
	if decoder.Decode(&value) != nil {
		return nil, ""
	}
	if value[0] != '[' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	var written []struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	if json.Unmarshal(value, &written) != nil {
		return nil, ""
	}
	for _, call := range written {
		if call.Arguments == nil {
			call.Arguments = call.Parameters
		}
		arguments := "{}"
		if call.Arguments != nil && json.Unmarshal(call.Arguments, &arguments) != nil { // some models quote them
			arguments = string(call.Arguments)
		}
		if call.Name == "" || !json.Valid([]byte(arguments)) || len(call.Name)+len(arguments) > wire.MaxToolCallBytes {
			return nil, ""
		}
		calls = append(calls, client.FunctionCall{Name: call.Name, Arguments: arguments})
	}
	return calls, text[decoder.InputOffset():]
}

// decode reads what follows a marker. A model with a notation of its own may still write JSON.
func (s *splitter) decode(text string) (calls []client.FunctionCall, rest string) {
	if s.dialect.Calls.Notation == constrain.Llama {
		return decodeLlama(text)
	}
	calls, rest = decodeCalls(text)
	if calls != nil {
		return calls, rest
	}
	if s.callReader == nil {
		parameters := func(name string) json.RawMessage { return s.function(name).Parameters }
		s.callReader = constrain.NewCallReader(s.dialect.Calls.Notation, parameters)
	}
	name, arguments, rest, ok := s.callReader.Read(text)
	if !ok || len(name)+len(arguments) > wire.MaxToolCallBytes {
		return nil, ""
	}
	return []client.FunctionCall{{Name: name, Arguments: arguments}}, rest
}

// function returns the job's function of that name, or one without a name.
func (s *splitter) function(name string) wire.Function {
	if s.functions == nil {
		functions, _ := wire.Functions(s.job.Tools) // the job is valid
		s.functions = make(map[string]wire.Function, len(functions))
		for _, function := range slices.Backward(functions) { // the first of a name counts
			s.functions[function.Name] = function
		}
	}
	return s.functions[name]
}
