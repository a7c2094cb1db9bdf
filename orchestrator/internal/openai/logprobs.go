package openai

import (
	"iter"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

func chatLogprobs(logprobs iter.Seq[client.Logprob]) object {
	return object{"refusal": nil, "content": dialect.Logprobs(logprobs)}
}

// textLogprobs counts the choice's characters as its offsets are written.
func (p *progress) textLogprobs(logprobs iter.Seq[client.Logprob]) object {
	return object{
		"tokens":         dialect.ArrayOf(logprobs, func(logprob client.Logprob) any { return dialect.TokenName(logprob) }),
		"token_logprobs": dialect.ArrayOf(logprobs, func(logprob client.Logprob) any { return logprob.Logprob }),
		"top_logprobs": dialect.ArrayOf(logprobs, func(logprob client.Logprob) any {
			top := map[string]float32{dialect.TokenName(logprob): logprob.Logprob}
			for _, alternative := range logprob.Top {
				if _, taken := top[dialect.TokenName(alternative)]; !taken { // special tokens all have the empty name
					top[dialect.TokenName(alternative)] = alternative.Logprob
				}
			}
			return top
		}),
		"text_offset": dialect.ArrayOf(logprobs, func(logprob client.Logprob) any {
			offset := p.characters
			for _, b := range logprob.Bytes {
				if utf8.RuneStart(b) {
					p.characters++
				}
			}
			return offset
		}),
	}
}
