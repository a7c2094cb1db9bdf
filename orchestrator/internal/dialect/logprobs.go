package dialect

import (
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
)

// scoredToken is an entry of top_logprobs.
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
	return scoredToken{Bytes: numbers, Logprob: logprob.Logprob, Token: TokenName(logprob.Bytes)}
}

// Logprobs lists tokens with their alternatives, as chat completions and Responses both do.
func Logprobs(logprobs iter.Seq[client.Logprob]) Array {
	return ArrayOf(logprobs, func(logprob client.Logprob) any {
		top := make([]scoredToken, len(logprob.Top))
		for i, alternative := range logprob.Top {
			top[i] = newScoredToken(alternative)
		}
		return struct {
			scoredToken
			Top []scoredToken `json:"top_logprobs"`
		}{newScoredToken(logprob), top}
	})
}

// TokenName is a token's text, or its bytes written out if it holds part of a character.
func TokenName(text []byte) string {
	if utf8.Valid(text) {
		return string(text)
	}
	name := "bytes:"
	for _, b := range text {
		name += fmt.Sprintf(`\x%02x`, b)
	}
	return name
}
