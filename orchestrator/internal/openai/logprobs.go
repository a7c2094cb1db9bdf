package openai

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

func chatLogprobs(logprobs iter.Seq[client.Logprob]) object {
	return object{"refusal": nil, "content": dialect.Logprobs(logprobs)}
}

// textLogprobs lists the next tokens of a completion: those of an echoed prompt, and then the answer's. Each has at most so
// many alternatives. It counts the choice's characters as its offsets are written.
func (e *echo) textLogprobs(prompt []client.PromptLogprob, answer iter.Seq[client.Logprob], alternatives int) object {
	column := func(cell func(token client.Logprob, isScored, isOfPrompt bool) any) dialect.Array {
		return func(yield func(any) bool) {
			for _, entry := range prompt {
				token := client.Logprob{Logprob: *cmp.Or(entry.Logprob, new(float32)), Bytes: entry.Bytes, Top: entry.Top}
				if !yield(cell(token, entry.Logprob != nil, true)) {
					return
				}
			}
			for token := range answer {
				if !yield(cell(token, true, false)) {
					return
				}
			}
		}
	}
	return object{
		"tokens": column(func(token client.Logprob, _, _ bool) any { return dialect.TokenName(token.Bytes) }),
		"token_logprobs": column(func(token client.Logprob, isScored, _ bool) any {
			if !isScored {
				return nil
			}
			return token.Logprob
		}),
		"top_logprobs": column(func(token client.Logprob, isScored, _ bool) any {
			if !isScored {
				return nil
			}
			top := map[string]float32{dialect.TokenName(token.Bytes): token.Logprob}
			for _, other := range token.Top[:min(len(token.Top), alternatives)] {
				if _, taken := top[dialect.TokenName(other.Bytes)]; !taken { // an answer's special tokens all have the empty name
					top[dialect.TokenName(other.Bytes)] = other.Logprob
				}
			}
			return top
		}),
		"text_offset": column(func(token client.Logprob, _, isOfPrompt bool) any {
			if isOfPrompt {
				return e.promptOffset(token.Bytes)
			}
			return e.answerOffset(token.Bytes)
		}),
	}
}

// promptLogprobs is vLLM's prompt_logprobs: for each token but the first, that token and its alternatives, by id.
func promptLogprobs(prompt []client.PromptLogprob, alternatives int) dialect.Array {
	type ranked struct {
		Logprob float32 `json:"logprob"`
		Rank    int     `json:"rank"`
		Text    string  `json:"decoded_token"`
	}
	return dialect.ArrayOf(slices.Values(prompt), func(entry client.PromptLogprob) any {
		if entry.Logprob == nil {
			return nil
		}
		tokens := map[int32]ranked{entry.Token: {*entry.Logprob, entry.Rank, dialect.TokenName(entry.Bytes)}}
		for i, other := range entry.Top[:min(len(entry.Top), alternatives)] {
			tokens[other.Token] = ranked{other.Logprob, i + 1, dialect.TokenName(other.Bytes)}
		}
		return tokens
	})
}
