package prefill

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages/internal/generation"
)

// prompts turns jobs into tokens.
type prompts struct {
	tokenizer   *tokenizer.Tokenizer
	template    *chat.Template
	templateErr error         // why there is no template
	vision      *vision.Model // nil for a model that cannot see
}

func newPrompts(tok *tokenizer.Tokenizer, metadata gguf.Metadata) *prompts {
	p := &prompts{tokenizer: tok}
	p.template, p.templateErr = chat.New(metadata, tok)
	return p
}

// countLimit is where tokenizing stops. It goes beyond the context, so that the error for a prompt that is only somewhat
// too long can say by how much.
func countLimit(contextTokens int) int { return contextTokens + max(contextTokens/2, 4096) }

// asContextError gives the tokenizer's errors their code, and returns any other error as it is.
func asContextError(err error, contextTokens int) error {
	if errors.Is(err, tokenizer.ErrLongWord) {
		return client.ErrContextExceeded.Withf("%s", wire.SizeMessage(err.Error(), "Shorten that run"))
	}
	if !errors.Is(err, tokenizer.ErrTooLong) {
		return err
	}
	return client.ErrContextExceeded.Withf("%s", wire.UncountedContextMessage(countLimit(contextTokens), contextTokens))
}

// encode returns the job's prompt, unless that is far longer than the context.
func (p *prompts) encode(job *client.Job, contextTokens int) (*prompt, error) {
	encoded, err := p.encodeAtMost(job, countLimit(contextTokens))
	return encoded, asContextError(err, contextTokens)
}

// encodeAtMost gives up with tokenizer.ErrTooLong.
func (p *prompts) encodeAtMost(job *client.Job, limit int) (*prompt, error) {
	switch {
	case p.vision == nil && job.Needs() == client.See:
		return nil, chat.ErrNoVision
	case len(job.Prompt.Tokens) > 0:
		return &prompt{tokens: job.Prompt.Tokens}, nil
	case job.Raw && job.AddSpecialTokens != nil && !*job.AddSpecialTokens:
		tokens, err := p.tokenizer.EncodeAtMost(job.Prompt.Text, limit)
		return &prompt{tokens: tokens}, err
	case job.Raw:
		tokens, err := p.tokenizer.EncodeAtMost(job.Prompt.Text, limit)
		return &prompt{tokens: p.tokenizer.WithStart(tokens)}, err
	case p.templateErr != nil:
		return nil, errors.New(p.templateErr.Error() +
			`; give the worker another with --chat-template, or send a prompt with "raw": true (--raw)`)
	}
	return p.encodeChat(job, limit)
}

func (p *prompts) encodeChat(job *client.Job, limit int) (*prompt, error) {
	messages := job.Messages
	if len(messages) == 0 {
		messages = []client.Message{{Role: "user", Content: job.Prompt.Text}}
	}
	if p.exceed(messages, limit) {
		return nil, tokenizer.ErrTooLong
	}
	begun := generation.Begun(p.template.Dialect(), job)
	if begun != nil {
		messages = messages[:len(messages)-1]
	}
	encoded, err := wire.AppendJSON(nil, forTemplate(messages))
	if err != nil {
		return nil, err
	}
	date, err := time.Parse(time.DateOnly, job.Date)
	if err != nil {
		return nil, err
	}
	conversation := chat.Conversation{
		Messages: encoded, Kwargs: job.ChatTemplateKwargs, ReasoningEffort: job.ReasoningEffort, Adapt: true,
		Begun: begun, Date: date, MaxTokens: limit,
	}
	if job.ToolMode() != client.ToolsNone {
		conversation.Tools = job.Tools
	}
	if p.vision != nil {
		conversation.PictureText = p.vision.Processor.TemplateText()
	}
	tokens, order, err := p.template.EncodeWithPictures(conversation)
	if errors.Is(err, chat.ErrTooLarge) {
		return nil, client.ErrContextExceeded.Withf("%s", wire.SizeMessage(err.Error(), "Send fewer messages or tools"))
	}
	if err == nil && len(tokens) == 0 {
		return nil, errors.New("the chat template makes an empty prompt of these messages; " +
			"give the worker another with --chat-template")
	}
	if err == nil && p.vision != nil && job.Needs() == client.See {
		return p.expand(job, tokens, order)
	}
	return &prompt{tokens: tokens}, err
}

// warnings names what a job asks of the chat template, and its prompt lacks.
func (p *prompts) warnings(job *client.Job) (warnings []string) {
	if p.template == nil || job.Raw || len(job.Prompt.Tokens) > 0 {
		return nil
	}
	if effort := p.template.Effort(job.ReasoningEffort); effort != job.ReasoningEffort {
		warnings = append(warnings, fmt.Sprintf("reasoning_effort: the model has no level %s, so it uses %s", job.ReasoningEffort, effort))
	}
	isNamed := func(m client.Message) bool { return m.Name != "" && m.Role != "tool" && m.Role != "function" }
	if i := slices.IndexFunc(job.Messages, isNamed); i >= 0 && !p.template.ShowsNames() {
		warnings = append(warnings, fmt.Sprintf("messages[%d].name: the model's chat template shows no names; put them in the content", i))
	}
	return warnings
}

// exceed reports whether messages have more tokens than the limit before any template adds to them. That spares
// rendering, which takes time and memory for all of a conversation.
func (p *prompts) exceed(messages []client.Message, limit int) bool {
	const bytesPerToken = 6 // few texts have more, so few prompts that fit are tokenized twice
	bytes := 0
	for _, message := range messages {
		bytes += len(message.Content)
	}
	if bytes <= bytesPerToken*limit && len(messages) <= limit {
		return false
	}
	for _, message := range messages {
		shown := p.template.Shown(message.Role, message.Content, len(message.ToolCalls) > 0)
		if shown == "" {
			continue
		}
		tokens, err := p.tokenizer.EncodeAtMost(shown, limit)
		if err != nil {
			return true
		}
		limit -= len(tokens)
	}
	return false
}
