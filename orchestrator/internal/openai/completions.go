package openai

import (
	"encoding/json"
	"iter"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// completionTokens is the specification's default for max_tokens, on this route alone.
const completionTokens = 16

func parseCompletion(encoded []byte) (*dialect.Request, error) {
	var f struct {
		Prompt           dialect.Span `json:"prompt"`
		Logprobs         *int         `json:"logprobs"`
		Echo             bool         `json:"echo"`
		AddSpecialTokens *bool        `json:"add_special_tokens"`
	}
	b, err := decode(encoded, &f)
	if err != nil {
		return nil, err
	}
	prompts := readPrompts(f.Prompt)
	if len(prompts) == 0 || slices.ContainsFunc(prompts, client.Prompt.IsZero) {
		return nil, client.ErrInvalidJob.Withf("prompt must be a string or an array of token ids, or an array of either, and not empty")
	}
	writer := &textChoices{echoes: f.Echo, logprobs: f.Logprobs, promptLogprobs: b.PromptLogprobs}
	job := client.Job{Raw: true, AddSpecialTokens: f.AddSpecialTokens, Logprobs: f.Logprobs, MaxTokens: new(completionTokens)}
	if f.Echo && f.Logprobs != nil && (b.PromptLogprobs == nil || 0 <= *b.PromptLogprobs && *b.PromptLogprobs < *f.Logprobs) {
		job.PromptLogprobs = f.Logprobs
	}
	wantsNoAnswer := b.MaxTokens != nil && *b.MaxTokens == 0
	jobs := make([]client.Job, len(prompts))
	for i := range jobs {
		job.Prompt, job.Echo = prompts[i], f.Echo && (prompts[i].Text == "" || wantsNoAnswer)
		jobs[i] = job
	}
	r, err := b.finish("cmpl-", jobs, func(count int) choices {
		writer.sent = make([]echo, count)
		return writer
	})
	if err != nil || !f.Echo {
		return r, err
	}
	for i := range writer.sent {
		writer.sent[i].prompt = prompts[i/r.Choices].Text
	}
	for _, prompt := range prompts {
		r.KeptBytes += 4 * int64(len(prompt.Text)) // with the copies that writing a choice makes
	}
	return r, nil
}

// readPrompts reads one prompt or an array of them, up to the first that is over the limit. It returns nil for anything else.
func readPrompts(given dialect.Span) (prompts []client.Prompt) {
	var prompt client.Prompt
	if json.Unmarshal(given, &prompt) == nil {
		return []client.Prompt{prompt}
	}
	var items [maxChoices + 1]dialect.Span
	if json.Unmarshal(given, &items) != nil {
		return nil
	}
	for _, item := range items {
		if item == nil {
			break
		}
		prompt = client.Prompt{}
		if json.Unmarshal(item, &prompt) != nil {
			return nil
		}
		prompts = append(prompts, prompt)
	}
	return prompts
}

// textChoices writes the choices of a completion.
type textChoices struct {
	echoes                   bool
	logprobs, promptLogprobs *int   // as the request has them
	sent                     []echo // for each choice
}

func (*textChoices) kinds() (whole, chunk string) { return "text_completion", "text_completion" }

func (*textChoices) idle(int) object { return object{"text": ""} }

func (c *textChoices) whole(index int, answer *intake.Answer) object {
	return c.choice(index, answer.Output(), answer.Packed.All(), answer.Packed.Len(), true)
}

func (c *textChoices) next(e intake.Event) object {
	d := &e.Delta
	return c.choice(e.Job, d.Output(), slices.Values(d.Logprobs), len(d.Logprobs), len(d.PromptLogprobs) == 0)
}

// choice writes a piece of an answer that has count log-probabilities. endsPrompt says that no more of the prompt follows.
func (c *textChoices) choice(index int, piece client.Output, logprobs iter.Seq[client.Logprob], count int, endsPrompt bool) object {
	sent, choice := &c.sent[index], object{"text": piece.Text}
	var prompt []client.PromptLogprob
	if c.echoes {
		prompt = piece.PromptLogprobs
		choice["text"] = sent.text(prompt, endsPrompt) + piece.Text
	}
	if c.logprobs != nil && len(prompt)+count > 0 {
		choice["logprobs"] = sent.textLogprobs(prompt, logprobs, *c.logprobs)
	}
	if c.promptLogprobs != nil && len(piece.PromptLogprobs) > 0 {
		choice["prompt_logprobs"] = promptLogprobs(piece.PromptLogprobs, *c.promptLogprobs)
	}
	return choice
}
