// Package chat turns a conversation into a prompt with the model's own Jinja template, as transformers does.
package chat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

// Conversation is what a template renders. Its fields stay JSON, because the order of keys shows in the prompt.
type Conversation struct {
	Messages json.RawMessage // an array of objects
	Tools    json.RawMessage // an array, or empty
	Kwargs   json.RawMessage // an object of further variables, or empty
	// ReasoningEffort, if set, gives the variables reasoning_effort and enable_thinking, unless Kwargs does.
	ReasoningEffort string
	// Adapt rewrites what the template would drop or refuse, such as tools or a later system message.
	Adapt bool
	// Begun, if set, follows the messages, and the prompt ends inside it. It needs Adapt.
	Begun *Begun
	Date  time.Time // what strftime_now formats
	// PictureText is what the model's templates write for a picture. It is empty for a model that cannot see.
	PictureText string
	// MaxTokens, if set, makes a longer prompt fail with tokenizer.ErrTooLong.
	MaxTokens int
}

func (c Conversation) maxTokens() int { return cmp.Or(c.MaxTokens, tokenizer.NoLimit) }

// Template is safe for concurrent use.
type Template struct {
	compiled  *jinja.Template
	tokenizer *tokenizer.Tokenizer
	named     map[string]jinja.Value // bos_token and its like
	dialect   Dialect

	withTools, withoutTools capabilities
	efforts                 []string // the model's levels of reasoning

	cutsText      bool // as templates do to leave out earlier reasoning
	findsQueries  bool // see isQuery
	readsThinking bool // DeepSeek's and Kimi's name for enable_thinking
}

// New compiles the model's template, or ChatML if it has none. After an error the model can still serve raw prompts.
func New(metadata gguf.Metadata, tok *tokenizer.Tokenizer) (*Template, error) {
	source := sourceOf(metadata)
	compiled, err := compile(source)
	if err != nil {
		return nil, fmt.Errorf("the model's chat template cannot be read: %w", err)
	}
	t := &Template{
		compiled: compiled, tokenizer: tok, named: map[string]jinja.Value{}, dialect: ReadDialect(metadata),
		cutsText:      strings.Contains(source, "split") || strings.Contains(source, "find"),
		findsQueries:  strings.Contains(source, "startswith('"+resultOpen),
		readsThinking: strings.Contains(source, " thinking is defined"),
	}
	roles := map[string]string{"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
	for variable, role := range roles {
		if token, ok := tok.Named(metadata, role); ok {
			t.named[variable] = jinja.NewString(tok.Spelling(token))
		}
	}
	t.detectCapabilities(source)
	return t, nil
}

// Dialect returns how the model marks reasoning and tool calls.
func (t *Template) Dialect() *Dialect { return &t.dialect }

// ShowsNames reports whether the name of a message's author reaches the prompt.
func (t *Template) ShowsNames() bool { return t.withoutTools.names }

// Encode returns the prompt for the assistant's next turn. Only the template can put special tokens into it.
func (t *Template) Encode(c Conversation) ([]int32, error) {
	tokens, _, err := t.EncodeWithPictures(c)
	return tokens, err
}

// EncodeWithPictures also says which picture each PictureText in the prompt stands for, counting the messages' image parts from 0. The
// results of tools may have been put in another order.
func (t *Template) EncodeWithPictures(c Conversation) (tokens []int32, pictures []int, err error) {
	limit, adapt := c.maxTokens(), c.Adapt // c is not used after rendering, so that its JSON can be collected
	prompt, err := t.renderNoting(c, &pictures)
	if err != nil {
		return nil, nil, err
	}
	tokens, err = t.tokenizer.EncodeEscapedAtMost(prompt, limit)
	if err != nil {
		return nil, nil, err
	}
	if adapt { // some exporters cut the start token out of the template, since llama.cpp adds it
		tokens = t.tokenizer.WithStart(tokens)
	}
	return tokens, pictures, nil
}

// Shown returns the text of a message that the template is certain to render, wherever the message stands. It gives a
// lower bound for the prompt's length without rendering.
func (t *Template) Shown(role, content string, hasCalls bool) string {
	if !t.withoutTools.earlierTurns || hasCalls {
		return ""
	}
	if role == "assistant" && t.cutsText {
		if t.dialect.ThinkClose == "" { // it may cut out reasoning by markers that are not known here
			return ""
		}
		if end := strings.LastIndex(content, t.dialect.ThinkClose); end >= 0 {
			content = content[end+len(t.dialect.ThinkClose):]
		}
		opening, _, _ := strings.Cut(t.dialect.ThinkOpen, ">")
		content, _, _ = strings.Cut(content, opening)
	}
	return strings.TrimSpace(content)
}

// render returns the prompt, with all of the caller's text escaped.
func (t *Template) render(c Conversation) (string, error) { return t.renderNoting(c, new([]int)) }

// renderNoting is render, and sets the order of the pictures.
func (t *Template) renderNoting(c Conversation, pictures *[]int) (string, error) {
	input := parser{tokenizer: t.tokenizer}
	if c.Adapt {
		c.ReasoningEffort = t.Effort(c.ReasoningEffort)
	}
	variables := effortVariables(input.escape(c.ReasoningEffort))
	kwargs, err := input.parse(c.Kwargs)
	if err != nil {
		return "", fmt.Errorf("chat_template_kwargs: %w", err)
	}
	if kwargs.IsDict() {
		maps.Copy(variables, kwargs.AsDict().Data)
	}
	variables["messages"], err = input.parse(c.Messages)
	if err != nil {
		return "", fmt.Errorf("messages: %w", err)
	}
	variables["tools"], err = input.parse(c.Tools)
	if err != nil {
		return "", fmt.Errorf("tools: %w", err)
	}
	c.Messages, c.Tools, c.Kwargs = nil, nil, nil // so that they can be collected
	*pictures = pictureOrder(items(variables["messages"]))
	if len(*pictures) > 0 && c.PictureText == "" {
		return "", ErrNoVision
	}
	if !c.Adapt {
		return t.run(variables, c, input.bytes)
	}
	if t.readsThinking && variables["thinking"].IsUndefined() && variables["enable_thinking"].IsBool() {
		variables["thinking"] = variables["enable_thinking"]
	}
	a := adapter{Template: t, can: t.withoutTools, input: &input}
	if variables["tools"].IsTruthy() {
		a.can = t.withTools
	}
	if t.readsThinking && variables["thinking"].IsTruthy() {
		a.can.reasoning = a.can.reasoningIfOn
	}
	prompt, err := a.render(variables, c)
	if err == nil {
		prompt, *pictures, err = a.writePictures(prompt, c.PictureText)
	}
	return prompt, err
}

// run executes the template. It adds the variables that every template may read.
func (t *Template) run(variables map[string]jinja.Value, c Conversation, inputBytes int) (prompt string, err error) {
	defer recoverAsError(&err)
	for name, value := range map[string]jinja.Value{
		"add_generation_prompt": jinja.NewBool(true), "documents": jinja.None(), "tools": jinja.None(),
	} {
		if variables[name].IsUndefined() {
			variables[name] = value
		}
	}
	maps.Copy(variables, t.named)
	variables["strftime_now"] = jinja.NewCallable("strftime_now", strftimeAt(c.Date))
	meter := newMeter(inputBytes, c.maxTokens(), t.tokenizer)
	prompt, err = t.compiled.RenderValues(meter.addFilters(variables))
	if err != nil {
		return "", fmt.Errorf("the chat template refused the messages: %w", err)
	}
	return prompt, nil
}

// recoverAsError is deferred around the library, which panics on some values of an unexpected kind.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the chat template failed: %v", cause)
	}
}
