// Package chat turns a conversation into a prompt with the model's own Jinja template, as transformers does.
package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

// Conversation is what a template renders. Its parts stay JSON, because the order of keys shows in the prompt.
type Conversation struct {
	Messages json.RawMessage // an array of objects
	Tools    json.RawMessage // an array, or empty
	Kwargs   json.RawMessage // an object of further variables, or empty
	// ReasoningEffort, if set, gives the variables reasoning_effort and enable_thinking, unless Kwargs does.
	ReasoningEffort string
	// Adapt puts what the template would drop or refuse, such as tools or a later system message, into words that it renders.
	Adapt bool
	Date  time.Time // what strftime_now formats
	// MaxTokens, if set, is the length beyond which the prompt is given up with tokenizer.ErrTooLong.
	MaxTokens int
}

func (c Conversation) maxTokens() int { return cmp.Or(c.MaxTokens, tokenizer.NoLimit) }

// Template is safe for concurrent use.
type Template struct {
	compiled  *jinja.Template
	tokenizer *tokenizer.Tokenizer
	named     map[string]string // bos_token and its like
	calls     CallForm
	can       abilities

	cutsText              bool // as templates do to leave out earlier reasoning
	thinkOpen, thinkClose string
}

// New compiles the model's template, or ChatML if it has none. After an error the model can still serve raw prompts.
func New(metadata gguf.Metadata, tok *tokenizer.Tokenizer) (*Template, error) {
	source := sourceOf(metadata)
	compiled, err := compile(source)
	if err != nil {
		return nil, fmt.Errorf("the model's chat template cannot be read: %w", err)
	}
	dialect := ReadDialect(metadata)
	t := &Template{
		compiled: compiled, tokenizer: tok, named: map[string]string{}, calls: dialect.Calls,
		cutsText: strings.Contains(source, "split") || strings.Contains(source, "find"), thinkOpen: dialect.ThinkOpen, thinkClose: dialect.ThinkClose,
	}
	for variable, role := range map[string]string{"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"} {
		if token, ok := tok.Named(metadata, role); ok {
			t.named[variable] = tok.Spelling(token)
		}
	}
	t.learnAbilities(source)
	return t, nil
}

// Encode returns the prompt for the assistant's next turn. Only the template can put special tokens into it.
func (t *Template) Encode(c Conversation) ([]int32, error) {
	limit, adapt := c.maxTokens(), c.Adapt // so that the JSON can be collected
	prompt, err := t.render(c)
	if err != nil {
		return nil, err
	}
	tokens, err := t.tokenizer.EncodeEscapedAtMost(prompt, limit)
	if err != nil {
		return nil, err
	}
	if adapt { // some exporters cut the start token out of the template, since llama.cpp adds it
		tokens = t.tokenizer.WithStart(tokens)
	}
	return tokens, nil
}

// Shown returns the part of a message's content that is sure to come into the prompt, wherever the message stands.
func (t *Template) Shown(role, content string, hasCalls bool) string {
	switch {
	case !t.can.earlierTurns || hasCalls:
		return ""
	case role != "assistant" || !t.cutsText:
	case t.thinkClose == "": // it may cut out reasoning by markers that are not known here
		return ""
	default:
		if end := strings.LastIndex(content, t.thinkClose); end >= 0 {
			content = content[end+len(t.thinkClose):]
		}
		content, _, _ = strings.Cut(content, t.thinkOpen[:strings.IndexByte(t.thinkOpen, '>')])
	}
	return strings.TrimSpace(content)
}

// render returns the prompt, with all of the caller's text escaped.
func (t *Template) render(c Conversation) (prompt string, err error) {
	defer recoverAsError(&err)
	variables := map[string]jinja.Value{"add_generation_prompt": jinja.NewBool(true), "documents": jinja.None()}
	if c.ReasoningEffort != "" {
		variables["reasoning_effort"] = jinja.NewString(t.tokenizer.Escape(c.ReasoningEffort))
		variables["enable_thinking"] = jinja.NewBool(c.ReasoningEffort != "none")
	}
	input := parser{tokenizer: t.tokenizer}
	kwargs, err := input.parse(c.Kwargs)
	if err != nil {
		return "", fmt.Errorf("chat_template_kwargs: %w", err)
	}
	if kwargs.IsDict() {
		for name, value := range kwargs.AsDict().Data {
			variables[name] = value
		}
	}
	if variables["messages"], err = input.parse(c.Messages); err != nil {
		return "", fmt.Errorf("messages: %w", err)
	}
	if variables["tools"], err = input.parse(c.Tools); err != nil {
		return "", fmt.Errorf("tools: %w", err)
	}
	if c.Adapt {
		variables["messages"] = t.adapt(variables["messages"], variables["tools"], &input)
	}
	for name, text := range t.named {
		variables[name] = jinja.NewString(text)
	}
	variables["strftime_now"] = jinja.NewCallable("strftime_now", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if len(args) != 1 || !args[0].IsString() {
			return jinja.Undefined(), errors.New("strftime_now takes one string")
		}
		return jinja.NewString(strftime(c.Date, args[0].AsString())), nil
	})
	meter := newMeter(input.bytes, c.maxTokens(), t.tokenizer)
	if prompt, err = t.compiled.RenderValues(meter.addFilters(variables)); err != nil {
		return "", fmt.Errorf("the chat template refused the messages: %w", err)
	}
	if c.Adapt && variables["add_generation_prompt"].IsTruthy() {
		prompt = openTurn(prompt)
	}
	return prompt, nil
}

// recoverAsError is deferred around the library, which panics on some values of an unexpected kind.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the chat template failed: %v", cause)
	}
}
