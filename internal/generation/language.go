package generation

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/constrain"
	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/internal/wire"
)

// Language is how a model's answers are written: its tokens, and its markers for reasoning and tool calls. It is safe
// for concurrent use.
type Language struct {
	chat.Dialect
	vocabulary *tokenizer.Vocabulary
	trie       func() *constrain.Vocabulary // made for the first job that needs it
}

// NewLanguage returns the language of the model that both arguments come from.
func NewLanguage(vocabulary *tokenizer.Vocabulary, metadata gguf.Metadata) *Language {
	l := &Language{Dialect: chat.ReadDialect(metadata), vocabulary: vocabulary}
	l.trie = sync.OnceValue(func() *constrain.Vocabulary {
		texts := make([]string, vocabulary.Size())
		var ends []int32
		for token := range int32(len(texts)) {
			if texts[token] = string(l.AppendText(nil, token)); vocabulary.IsEnd(token) {
				ends = append(ends, token)
			}
		}
		return constrain.NewVocabulary(texts, ends)
	})
	return l
}

// AppendText is the vocabulary's AppendText, except that a marker is text even if it is a special token.
func (l *Language) AppendText(text []byte, token int32) []byte {
	if 0 <= token && int(token) < l.vocabulary.Size() && l.IsMarker(l.vocabulary.Spelling(token)) {
		return append(text, l.vocabulary.Spelling(token)...)
	}
	return l.vocabulary.AppendText(text, token)
}

// Thinking says whether an answer starts with reasoning.
type Thinking int

// The kinds of Thinking.
const (
	ThinkingOff      Thinking = iota
	ThinkingPossible          // if the model opens it
	ThinkingOpen              // the prompt has opened it
)

// Thinking tells from the end of a job's prompt how its answer starts.
func (l *Language) Thinking(job *wire.Job, prompt []int32) Thinking {
	if l.ThinkOpen == "" || job.Raw || len(job.Prompt.Tokens) > 0 || job.Lease != nil {
		return ThinkingOff
	}
	var text []byte
	for _, token := range prompt[max(0, len(prompt)-len(l.ThinkClose)-8):] {
		text = l.AppendText(text, token)
	}
	switch end := strings.TrimSpace(string(text)); {
	case strings.HasSuffix(end, l.ThinkOpen):
		return ThinkingOpen
	case strings.HasSuffix(end, l.ThinkClose):
		return ThinkingOff
	}
	return ThinkingPossible
}

// Constrain makes the rest of the answer follow its job's response_format and tool_choice, if it has any.
func (l *Language) Constrain(answer *Answer) error {
	grammar, err := l.grammar(answer.Job, answer.Thinking)
	if err == nil && grammar != nil {
		answer.matcher, err = constrain.NewMatcher(grammar, l.trie())
	}
	for i := 0; answer.matcher != nil && err == nil && i < len(answer.Tokens); i++ {
		err = answer.matcher.Accept(answer.Tokens[i])
	}
	if err != nil {
		return wire.ErrInvalidJob.Withf("%v", err)
	}
	return nil
}

// grammar returns nil for a job whose answer is free.
func (l *Language) grammar(job *wire.Job, thinking Thinking) (*constrain.Grammar, error) {
	mode, schema := job.ToolMode(), job.Schema()
	if mode == wire.ToolsNone && schema == nil {
		return nil, nil
	}
	if mode != wire.ToolsNone && len(l.Calls.Opens) == 0 {
		return nil, errors.New("tools: the form of this model's tool calls is not supported")
	}
	functions, _ := job.Functions() // the job is valid
	if mode == wire.ToolsAuto && schema == nil && !slices.ContainsFunc(functions, func(f wire.Function) bool { return f.Strict }) {
		return nil, nil
	}

	b := constrain.NewBuilder()
	start, afterOpen := constrain.Never, constrain.Never
	if mode != wire.ToolsNone {
		afterOpen = l.calls(b, job, functions)
		for _, marker := range l.Calls.Opens {
			start = b.Either(start, b.Text(marker, afterOpen))
		}
	}
	switch {
	case mode == wire.ToolsRequired:
	case schema != nil:
		start = b.Either(start, b.Schema("response_format.json_schema.schema", schema, constrain.End))
	default:
		start = b.Until(l.Calls.Opens, afterOpen, constrain.End)
	}
	switch thinking {
	case ThinkingOpen:
		start = b.Until([]string{l.ThinkClose}, b.Space(start), constrain.Never)
	case ThinkingPossible:
		start = b.Either(start, b.Text(l.ThinkOpen, b.Until([]string{l.ThinkClose}, b.Space(start), constrain.Never)))
	}
	return b.Grammar(start)
}

// calls matches all that follows the first marker of an answer's tool calls.
func (l *Language) calls(b *constrain.Builder, job *wire.Job, functions []wire.Function) constrain.Node {
	call := func(next constrain.Node) constrain.Node {
		next = b.Space(b.Text("}", next))
		var choices []constrain.Node
		for i, function := range functions {
			if choice := job.ToolChoice; choice != nil && choice.Function != "" && choice.Function != function.Name {
				continue
			}
			parameters := function.Parameters
			switch {
			case parameters == nil:
				parameters = json.RawMessage(`{"properties":{}}`)
			case !function.Strict && job.ToolMode() == wire.ToolsAuto:
				parameters = json.RawMessage(`{}`)
			}
			arguments := b.ObjectSchema(fmt.Sprintf("tools[%d].function.parameters", i), parameters, next)
			choices = append(choices, b.Text(constrain.Quote(function.Name), b.Comma(b.Key("arguments", arguments))))
		}
		return b.Text("{", b.Space(b.Key("name", b.Either(choices...))))
	}
	most := constrain.Unbounded
	if job.OneToolCall() {
		most = 1
	}
	form := l.Calls
	end := b.Text(form.Gap+form.Close, constrain.End)
	if form.List {
		return b.Space(b.Text("[", b.Space(b.List(1, most, call, b.Comma, b.Space(b.Text("]", end))))))
	}
	between := func(next constrain.Node) constrain.Node {
		return b.Text(form.Gap+form.Close, b.Space(b.Text(form.Opens[0], b.Space(next))))
	}
	return b.Space(b.List(1, most, call, between, end))
}
