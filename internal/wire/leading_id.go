package wire

import (
	"bytes"
	"encoding/json"
	"strings"
)

// LeadingID returns the valid id of a job in JSON, or else "". Where that comes first it reads no further, so it
// keeps up with a flood of large jobs.
func LeadingID(body []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimSpace(trimBOM(body))))
	if brace, _ := decoder.Token(); brace != json.Delim('{') {
		return ""
	}
	key, _ := decoder.Token()
	name, _ := key.(string)
	if !strings.EqualFold(name, "id") {
		return salvageID(body)
	}
	value, _ := decoder.Token()
	if id, _ := value.(string); ValidID(id) {
		return id
	}
	return ""
}
