package dialect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/wire"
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
