package generation

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/parse"
)

const schemaName = "response_format.json_schema.schema"

// grammar returns nil for a job whose answer is free. A tenant's jobs with the same constraint get the same grammar.
func (l *Language) grammar(job *client.Job, thinking Thinking, tenant string) (*constrain.Grammar, error) {
	if job.ToolMode() != client.ToolsNone && len(l.Calls.Opens) == 0 && !l.writesHeaders(thinking) {
		return nil, errors.New("tools: the form of this model's tool calls is not supported")
	}
	if !parse.IsConstrained(job) {
		return nil, nil
	}
	constraint := &client.Job{
		Tools: job.Tools, ToolChoice: job.ToolChoice, ParallelToolCalls: job.ParallelToolCalls,
		ResponseFormat: job.ResponseFormat,
	}
	if thinking == ContinuesText && job.HasFormat() { // calls come instead of such a text, which has begun
		constraint = &client.Job{ResponseFormat: job.ResponseFormat}
	}
	thinking = l.grammarStart(thinking)
	return l.grammars.Get([]any{tenant, thinking, constraint}, func() (*constrain.Grammar, error) {
		return l.buildGrammar(constraint, thinking)
	})
}

func (l *Language) writesHeaders(thinking Thinking) bool {
	return l.HasHeaders() && thinking != ThinkingOff
}

func (l *Language) buildGrammar(job *client.Job, thinking Thinking) (*constrain.Grammar, error) {
	functions, _ := wire.Functions(job.Tools) // the job is valid
	newBuilder := func() *constrain.Builder {
		b := constrain.NewBuilder(footprint.GrammarStates(job))
		b.ShareScratch(&l.scratch)
		return b
	}
	b := newBuilder()
	grammar, err := b.Grammar(l.answer(b, job, functions, thinking))
	if err == nil || job.ToolMode() == client.ToolsNone || mustCallOne(job, functions) {
		return grammar, err
	}
	// Schemas that each fit may together leave no room for the rest.
	b = newBuilder()
	b.Warn("tools: their parameters are not enforced: " + err.Error())
	for i := range functions {
		functions[i].Parameters = json.RawMessage(`{}`)
	}
	return b.Grammar(l.answer(b, job, functions, thinking))
}

// mustCallOne reports whether there is one function that the job cannot do without.
func mustCallOne(job *client.Job, functions []wire.Function) bool {
	return job.ToolMode() == client.ToolsRequired && (len(functions) == 1 || job.ToolChoice.Function != "")
}

func policy(isStrict bool) constrain.Policy {
	if isStrict {
		return constrain.Refuse
	}
	return constrain.Warn
}

// answer matches a whole answer.
func (l *Language) answer(b *constrain.Builder, job *client.Job, functions []wire.Function, thinking Thinking) constrain.Node {
	switch {
	case l.writesHeaders(thinking) && l.Inkling:
		return inklingAnswer(b, job, functions)
	case l.writesHeaders(thinking):
		return harmonyAnswer(b, job, functions)
	}
	mode := job.ToolMode()
	// In free text, calls follow one of the markers, or else begin as unmarked does.
	markers, unmarked := constrain.Markers{}, constrain.Never
	start, afterOpen := constrain.Never, constrain.Never
	if mode != client.ToolsNone {
		afterOpen = l.calls(b, job, functions)
		for _, marker := range l.Calls.Opens {
			start, markers[marker] = b.Either(start, l.led(b, b.Text(marker, afterOpen))), afterOpen
		}
		if head := l.Calls.Head(); head != "" && !job.HasFormat() { // the model may forget the marker
			markers[head], unmarked = constrain.Never, afterOpen
		}
	}
	bareStarts := BareStarts(l.Calls, job)
	mayAnswer := mode != client.ToolsRequired
	if mayAnswer && job.HasFormat() {
		start = b.Either(start, formatted(b, job, l.startMarkers(job, thinking), constrain.End))
	} else if mayAnswer {
		start = b.UntilUnless(bareStarts, markers, b.Either(constrain.End, unmarked))
	}
	if bareStarts != nil {
		start = b.Either(start, afterOpen)
	}
	if thinking != ThinkingOpen && thinking != ThinkingPossible || l.ThinkClose == "" {
		return start
	}
	reasoning := b.Until(constrain.Markers{l.ThinkClose: b.Space(start)}, constrain.Never)
	if mode != client.ToolsNone { // the model may forget to close it, and end with calls
		unclosed := maps.Clone(markers)
		unclosed[l.ThinkClose] = constrain.Never
		reasoning = b.Either(reasoning, b.Until(unclosed, unmarked))
	}
	if thinking == ThinkingOpen {
		return reasoning
	}
	return b.Either(start, l.led(b, b.Text(l.ThinkOpen, reasoning)))
}

// led lets the white space that the model writes before its first marker come before next.
func (l *Language) led(b *constrain.Builder, next constrain.Node) constrain.Node {
	if l.Calls.Lead == "" {
		return next
	}
	return b.Either(next, b.Text(l.Calls.Lead, next))
}

// startMarkers returns the markers that make the start of an answer something other than its text.
func (l *Language) startMarkers(job *client.Job, thinking Thinking) (markers []string) {
	if thinking == ThinkingPossible {
		markers = append(markers, l.ThinkOpen)
	}
	if job.ToolMode() != client.ToolsNone {
		markers = append(markers, l.Calls.Opens...)
	}
	return markers
}

// formatted matches the text of a job that has a response_format.
func formatted(b *constrain.Builder, job *client.Job, startMarkers []string, next constrain.Node) constrain.Node {
	switch format := job.ResponseFormat; format.Type {
	case client.FormatRegex:
		return b.Regex("response_format.regex", format.Regex, startMarkers, next)
	case client.FormatChoice:
		return b.Choice("response_format.choices", format.Choices, next)
	}
	b.Policy = policy(job.ResponseFormat.JSONSchema != nil && job.ResponseFormat.JSONSchema.Strict)
	return b.Schema(schemaName, job.Schema(), next)
}

// calls matches all that follows the first marker of an answer's tool calls.
func (l *Language) calls(b *constrain.Builder, job *client.Job, functions []wire.Function) constrain.Node {
	nameEnds := l.Calls.NameEnds()
	call := func(next constrain.Node) constrain.Node {
		return anyFunction(b, job, functions, nameEnds, func(name, schemaName string, parameters json.RawMessage) constrain.Node {
			return b.Call(&l.Calls, name, schemaName, parameters, next)
		})
	}
	return b.Calls(&l.Calls, mostCalls(job), call, constrain.End)
}

func mostCalls(job *client.Job) int {
	if parse.OneToolCall(job) {
		return 1
	}
	return constrain.Unbounded
}

// anyFunction matches a call of any function that the job may call.
func anyFunction(
	b *constrain.Builder, job *client.Job, functions []wire.Function, nameEnds string,
	call func(name, schemaName string, parameters json.RawMessage) constrain.Node,
) constrain.Node {
	var choices []constrain.Node
	mayBeLoose, isNeeded := job.ToolMode() == client.ToolsAuto, mustCallOne(job, functions)
	for i, function := range functions {
		if choice := job.ToolChoice; choice != nil && choice.Function != "" && choice.Function != function.Name {
			continue
		}
		parameters := function.Parameters
		switch {
		case parameters == nil:
			parameters = json.RawMessage(`{"properties":{}}`)
		case mayBeLoose && !function.Strict:
			parameters = json.RawMessage(`{}`)
		}
		b.Policy = constrain.Tolerate // one tool's schema must not fail a job that may not use it
		if isNeeded {
			b.Policy = policy(function.Strict)
		}
		path := fmt.Sprintf("tools[%d].function.", i)
		if strings.ContainsAny(function.Name, nameEnds) {
			b.Omit(fmt.Sprintf("%sname: this model cannot call a function with the name %.60q", path, function.Name))
			continue
		}
		choices = append(choices, call(function.Name, path+"parameters", parameters))
	}
	return b.Either(choices...)
}

// harmonyAnswer matches reasoning, if there is any, and then one call or the final message.
func harmonyAnswer(b *constrain.Builder, job *client.Job, functions []wire.Function) constrain.Node {
	body := func(next constrain.Node) constrain.Node { // from the end of a header
		next = b.Text(chat.HarmonyMessage, next)
		return b.Either(next, b.Text(" json", next), b.Text(" "+chat.HarmonyConstrain+"json", next))
	}
	last := constrain.Never
	if job.ToolMode() != client.ToolsNone {
		call := func(name, schemaName string, parameters json.RawMessage) constrain.Node {
			return b.Text(name, body(b.ObjectSchema(schemaName, parameters, constrain.End)))
		}
		recipient := b.Text(" "+chat.HarmonyRecipient, anyFunction(b, job, functions, chat.HarmonyNameEnds, call))
		last = b.Either(b.Text("commentary", recipient), b.Text("analysis", recipient))
	}
	mayAnswer := job.ToolMode() != client.ToolsRequired
	if mayAnswer && job.HasFormat() {
		last = b.Either(last, b.Text("final", body(formatted(b, job, nil, constrain.End))))
	} else if mayAnswer {
		last = b.Either(last, b.Text("final"+chat.HarmonyMessage, b.Until(constrain.Markers{chat.HarmonyEnd: constrain.Never}, constrain.End)))
	}
	afterReasoning := b.Text(chat.HarmonyStart+"assistant"+chat.HarmonyChannel, last)
	reasoning := b.Text("analysis"+chat.HarmonyMessage, b.Until(constrain.Markers{chat.HarmonyEnd: afterReasoning}, constrain.Never))
	return b.Text(chat.HarmonyChannel, b.Either(last, reasoning))
}
