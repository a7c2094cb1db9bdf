package dialect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Present returns nil for null and for an empty array.
func Present(value json.RawMessage) json.RawMessage {
	if string(value) == "null" || bytes.HasPrefix(value, []byte("[")) && len(bytes.TrimSpace(value[1:])) == len("]") {
		return nil
	}
	return value
}

// TopP translates top_p. The APIs take 0, which keeps the likeliest token alone, and a job does not.
func TopP(given *float64) *float64 {
	if given != nil && *given == 0 {
		return new(math.SmallestNonzeroFloat32)
	}
	return given
}

// User is a job's user from two fields. It tells callers apart by both, since a gateway may set one and pass the other on.
func User(user, safetyIdentifier string) string {
	if user == "" || safetyIdentifier == "" {
		return user + safetyIdentifier
	}
	return fmt.Sprintf("%d:%s:%s", len(user), user, safetyIdentifier)
}

// ModelName is what an answer keeps of a body's model, to name it if the pipeline has none.
func ModelName(given string) string { return wire.Clip(given, 256) }

// Seed keeps the bits of a seed that a job takes.
func Seed(given *int64) *int64 {
	if given == nil {
		return nil
	}
	return new(*given & wire.MaxSeed)
}

// CheckMetadata holds metadata to OpenAI's limits.
func CheckMetadata(metadata map[string]string) error {
	const maxKeys, maxKeyCharacters, maxValueCharacters = 16, 64, 512
	for key, value := range metadata {
		if len(metadata) > maxKeys || utf8.RuneCountInString(key) > maxKeyCharacters || utf8.RuneCountInString(value) > maxValueCharacters {
			return client.ErrInvalidJob.Withf("metadata must have at most %d keys of %d characters, with values of %d",
				maxKeys, maxKeyCharacters, maxValueCharacters)
		}
	}
	return nil
}

// AddUsage adds that of the choices of one prompt. The prompt counts once, and KV that they shared with each other is not cached.
func AddUsage(total *client.Usage, choices []intake.Answer) {
	leastCached := choices[0].Usage.CachedTokens
	for i := range choices {
		usage := choices[i].Usage
		total.CompletionTokens += usage.CompletionTokens
		total.ReasoningTokens += usage.ReasoningTokens
		leastCached = min(leastCached, usage.CachedTokens)
	}
	total.PromptTokens += choices[0].Usage.PromptTokens
	total.CachedTokens += leastCached
}
