package openai

import (
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// scoredToken is an entry of a chat's top_logprobs.
type scoredToken struct {
	Bytes   []int   `json:"bytes"`
	Logprob float32 `json:"logprob"`
	Token   string  `json:"token"`
}

func newScoredToken(logprob client.Logprob) scoredToken {
	numbers := make([]int, len(logprob.Bytes))
	for i, b := range logprob.Bytes {
		numbers[i] = int(b)
	}
	return scoredToken{Bytes: numbers, Logprob: logprob.Logprob, Token: tokenName(logprob)}
}

func chatLogprobs(logprobs iter.Seq[client.Logprob]) object {
	return object{"refusal": nil, "content": dialect.ArrayOf(logprobs, func(logprob client.Logprob) any {
		top := make([]scoredToken, len(logprob.Top))
		for i, alternative := range logprob.Top {
			top[i] = newScoredToken(alternative)
		}
		return struct {
			scoredToken
			Top []scoredToken `json:"top_logprobs"`
		}{newScoredToken(logprob), top}
	})}
}

// textLogprobs counts the choice's characters as its offsets are written.
func (p *progress) textLogprobs(logprobs iter.Seq[client.Logprob]) object {
	return object{
		"tokens":         dialect.ArrayOf(logprobs, func(logprob client.Logprob) any { return tokenName(logprob) }),
		"token_logprobs": dialect.ArrayOf(logprobs, func(logprob client.Logprob) any { return logprob.Logprob }),
		"top_logprobs": dialect.ArrayOf(logprobs, func(logprob client.Logprob) any {
			top := map[string]float32{tokenName(logprob): logprob.Logprob}
			for _, alternative := range logprob.Top {
				if _, taken := top[tokenName(alternative)]; !taken { // special tokens all have the empty name
					top[tokenName(alternative)] = alternative.Logprob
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

// tokenName is a token's text, or its bytes written out if it holds part of a character.
func tokenName(logprob client.Logprob) string {
	if utf8.Valid(logprob.Bytes) {
		return string(logprob.Bytes)
	}
	name := "bytes:"
	for _, b := range logprob.Bytes {
		name += fmt.Sprintf(`\x%02x`, b)
	}
	return name
}
