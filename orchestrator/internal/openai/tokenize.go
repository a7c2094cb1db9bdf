package openai

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Tokenize is the dialect of /tokenize, in vLLM's form and in llama-server's.
func Tokenize(pipeline dialect.Pipeline) dialect.Dialect {
	parse := func(body []byte) (*dialect.Request, error) {
		r, form, err := parseTokenize(body)
		if err != nil {
			return nil, err
		}
		job := &r.Prompts[0]
		job.Tokenize, job.Echo, job.Stream = true, form.ReturnTokenStrs || form.WithPieces, false
		r.ID, r.Choices, r.Events = "tokenize-"+wire.NewID(), 1, nil
		r.Reply = func(answers []intake.Answer) object {
			return form.reply(&answers[0], dialect.ContextOf(pipeline, answers[0].Model))
		}
		return r, nil
	}
	return dialect.Dialect{Parse: parse, Errors: dialect.OpenAIError}
}

// tokenForm says what the answer gives for each token, beside its id.
type tokenForm struct {
	ReturnTokenStrs bool `json:"return_token_strs"` // vLLM's
	WithPieces      bool `json:"with_pieces"`       // llama-server's
}

func parseTokenize(body []byte) (*dialect.Request, tokenForm, error) {
	var f struct {
		tokenForm
		Model            string       `json:"model"`
		Messages         dialect.Span `json:"messages"`
		Prompt           *string      `json:"prompt"` // vLLM's
		AddSpecialTokens *bool        `json:"add_special_tokens"`
		Content          *string      `json:"content"` // llama-server's
		AddSpecial       *bool        `json:"add_special"`
	}
	r := &dialect.Request{}
	err := r.Decode(body, dialect.Others{
		Refused: []dialect.Refusal{{Field: "parse_special", Harmless: "true", Advice: "special tokens in the text are always read"}},
	}, &f)
	text, hasMessages := cmp.Or(f.Prompt, f.Content), !f.Messages.IsNull()
	switch {
	case err != nil:
		return nil, tokenForm{}, err
	case f.Prompt != nil && f.Content != nil || (text != nil) == hasMessages:
		return nil, tokenForm{}, client.ErrInvalidJob.Withf("give exactly one of prompt, messages and content")
	case hasMessages:
		var chat struct {
			chatFields
			tokenForm
		}
		r, err = chat.parse(body, &chat)
		return r, f.tokenForm, err
	}
	addSpecial := cmp.Or(f.AddSpecialTokens, f.AddSpecial, new(f.Prompt != nil)) // the two servers' defaults differ
	r.Prompts = []client.Job{{Model: f.Model, Prompt: client.Prompt{Text: *text}, Raw: true, AddSpecialTokens: addSpecial}}
	return r, f.tokenForm, nil
}

func (f tokenForm) reply(answer *intake.Answer, context int) object {
	entries := slices.Values(answer.PromptLogprobs)
	body := object{
		"count": len(answer.Tokens), "max_model_len": context, "token_strs": nil,
		"tokens": dialect.ArrayOf(slices.Values(answer.Tokens), func(token int32) any { return token }),
	}
	if f.ReturnTokenStrs {
		body["token_strs"] = dialect.ArrayOf(entries, func(entry client.PromptLogprob) any { return entry.Spelling })
	}
	if f.WithPieces {
		body["tokens"] = dialect.ArrayOf(entries, func(entry client.PromptLogprob) any {
			if utf8.Valid(entry.Bytes) {
				return object{"id": entry.Token, "piece": string(entry.Bytes)}
			}
			return object{"id": entry.Token, "piece": dialect.ArrayOf(slices.Values(entry.Bytes), func(b byte) any { return b })}
		})
	}
	return dialect.WithWarnings(body, answer.Warnings)
}
