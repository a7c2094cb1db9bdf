package wire

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/internal/text/charset"
)

// LeadingID returns the valid id of a job in JSON, or else "". It reads no further than the id, so the start of a job
// may be enough.
func LeadingID(body []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimSpace(charset.TrimMark(body))))
	if brace, _ := decoder.Token(); brace != json.Delim('{') {
		return ""
	}
	for decoder.More() {
		key, _ := decoder.Token()
		if name, _ := key.(string); strings.EqualFold(name, "id") {
			var id string
			if decoder.Decode(&id) != nil || !ValidID(id) {
				return ""
			}
			return id
		}
		if decoder.Decode(&skipped{}) != nil {
			break
		}
	}
	return ""
}

// skipped takes any JSON value, and keeps nothing.
type skipped struct{}

func (skipped) UnmarshalJSON([]byte) error { return nil }
