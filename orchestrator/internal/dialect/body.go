package dialect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire/parse"
)

// Refusal is a field that would change the answer, and that Sluice cannot honour.
type Refusal struct {
	Field string
	// Harmless is the value that asks for nothing, as fmt prints it. So do null, "", [] and {}.
	Harmless string
	Advice   string
}

// Decode reads a body into each target, and fails if it has a field of refusals.
func Decode(body []byte, refusals []Refusal, targets ...any) error {
	body = charset.TrimMark(body)
	if !charset.IsText(body) || !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return client.ErrInvalidJob.Withf("the body must be a JSON object in UTF-8")
	}
	var fields map[string]printed
	if err := json.Unmarshal(body, &fields); err != nil {
		return parse.Explain(err)
	}
	for _, refusal := range refusals {
		if value := string(fields[refusal.Field]); value != "" && value != refusal.Harmless {
			return client.ErrInvalidJob.Withf("%s is not supported: %s", refusal.Field, refusal.Advice)
		}
	}
	for _, target := range targets {
		if err := json.Unmarshal(body, target); err != nil {
			return parse.Explain(err)
		}
	}
	return nil
}

// printed is a short value as fmt prints it, or "" for an empty one. A long value is not copied.
type printed string

func (p *printed) UnmarshalJSON(data []byte) error {
	const maxBytes = 256
	var value any
	if len(data) > maxBytes || json.Unmarshal(data, &value) != nil {
		*p = "…"
	} else if text := fmt.Sprint(value); value != nil && text != "[]" && text != "map[]" {
		*p = printed(text)
	}
	return nil
}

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
