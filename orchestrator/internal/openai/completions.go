package openai

import (
	"encoding/json"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// completionTokens is the specification's default for max_tokens, on this route alone.
const completionTokens = 16

func parseCompletion(encoded []byte) (*dialect.Request, error) {
	var f struct {
		Prompt   dialect.Span `json:"prompt"`
		Logprobs *int         `json:"logprobs"`
		Echo     bool         `json:"echo"`
	}
	b, err := decode(encoded, &f,
		dialect.Refusal{Field: "add_special_tokens", Harmless: "true", Advice: "send token ids, which /tokenize gives"})
	if err != nil {
		return nil, err
	}
	prompts := make([]client.Prompt, 1)
	if json.Unmarshal(f.Prompt, &prompts[0]) != nil {
		prompts = nil
		if json.Unmarshal(f.Prompt, &prompts) != nil {
			prompts = nil
		}
	}
	if len(prompts) == 0 || slices.ContainsFunc(prompts, client.Prompt.IsZero) {
		return nil, client.ErrInvalidJob.Withf("prompt must be a string or an array of token ids, or an array of either, and not empty")
	}
	jobs := make([]client.Job, min(len(prompts), maxChoices+1))
	for i := range jobs {
		if f.Echo && (f.Logprobs != nil || prompts[i].Text == "") {
			return nil, client.ErrInvalidJob.Withf("echo is supported only for text prompts, and without logprobs")
		}
		jobs[i] = client.Job{Prompt: prompts[i], Raw: true, Logprobs: f.Logprobs, MaxTokens: new(completionTokens)}
	}
	writer := &textChoices{}
	r, err := b.finish("cmpl-", jobs, func(count int) choices {
		writer.sent = make([]progress, count)
		return writer
	})
	if err != nil || !f.Echo {
		return r, err
	}
	for _, prompt := range prompts {
		for range r.Choices {
			writer.echoes = append(writer.echoes, prompt.Text)
		}
		r.KeptBytes += 4 * int64(len(prompt.Text)) // with the copies that writing a choice makes
	}
	return r, nil
}

// textChoices writes the choices of a completion.
type textChoices struct {
	echoes []string // each choice's prompt, if the answers are to repeat them
	sent   []progress
}

// progress is how much of a choice has been sent.
type progress struct {
	hasBegun   bool
	characters int
}

func (*textChoices) kinds() (whole, chunk string) { return "text_completion", "text_completion" }

func (*textChoices) idle(int) object { return object{"text": ""} }

func (c *textChoices) whole(index int, answer *intake.Answer) object {
	choice := c.next(intake.Event{Job: index, Delta: client.Delta{Text: answer.Text}})
	if answer.Packed.Len() > 0 {
		choice["logprobs"] = c.sent[index].textLogprobs(answer.Packed.All())
	}
	return choice
}

func (c *textChoices) next(e intake.Event) object {
	sent, choice := &c.sent[e.Job], object{"text": e.Delta.Text}
	if c.echoes != nil && !sent.hasBegun {
		choice["text"] = c.echoes[e.Job] + e.Delta.Text
	}
	sent.hasBegun = true
	if len(e.Delta.Logprobs) > 0 {
		choice["logprobs"] = sent.textLogprobs(slices.Values(e.Delta.Logprobs))
	}
	return choice
}
