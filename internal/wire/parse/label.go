package parse

import (
	"bytes"
	"encoding/json"
	"iter"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
)

// Label returns a job with only the fields that come back in its result: id, batch and metadata. It takes those that are valid,
// as far as body is JSON, so it can name a job that is broken or cut off.
func Label(body []byte) (label client.Job) {
	for name, value := range Members(body) {
		switch name {
		case "id":
			if label.ID == "" {
				label.ID = validID(value)
			}
		case "batch":
			var batch string
			if json.Unmarshal(value, &batch) == nil && wire.ValidBatch(batch) {
				label.Batch = batch
			}
		case "metadata":
			if len(value) <= wire.MaxMetadataBytes {
				label.Metadata = wire.NullToNil(bytes.Clone(value))
			}
		}
	}
	return label
}

// LeadingID is Label for the id alone. It reads no further than that.
func LeadingID(body []byte) string {
	for name, value := range Members(body) {
		if name == "id" {
			return validID(value)
		}
	}
	return ""
}

func validID(value []byte) string {
	var id wire.JobID
	if id.UnmarshalJSON(value) != nil || !wire.ValidJobID(string(id)) {
		return ""
	}
	return string(id)
}

// Members yields the names, in lower case, and the values of a JSON object, up to its first fault. The next overwrites a value.
func Members(body []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		decoder := json.NewDecoder(bytes.NewReader(bytes.TrimSpace(charset.TrimMark(body))))
		if brace, _ := decoder.Token(); brace != json.Delim('{') {
			return
		}
		for decoder.More() {
			key, _ := decoder.Token()
			name, _ := key.(string)
			var value borrowed
			if decoder.Decode(&value) != nil || !yield(strings.ToLower(name), value) {
				return
			}
		}
	}
}

// borrowed is a JSON value in its decoder's buffer.
type borrowed []byte

func (b *borrowed) UnmarshalJSON(data []byte) error {
	*b = data
	return nil
}
