package wire

import (
	"errors"
	"fmt"

	"github.com/segmentio/encoding/json"
)

// Frames, tasks and reports go through a faster codec than encoding/json, which took half of the
// time that the pipeline adds to a job. Users' jobs do not, since they need its errors.

// AppendJSON appends value to buffer, and escapes no HTML. It trusts that each json.RawMessage in
// value is valid and on one line. Unlike encoding/json, it ignores the tag "omitzero" and
// writes a time.Duration as a string.
func AppendJSON(buffer []byte, value any) ([]byte, error) {
	return json.Append(buffer, value, json.SortMapKeys|json.TrustRawMessage)
}

// DecodeJSON reads what another process of the pipeline wrote. A json.RawMessage in target shares
// memory with data.
func DecodeJSON(data []byte, target any) error {
	_, err := json.Parse(data, target, json.DontCopyRawMessage|json.DontMatchCaseInsensitiveStructFields)
	// The codec's errors quote the input, and prompts must stay out of logs.
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("field %s has the wrong type", wrong.Field)
	}
	if err != nil {
		return errors.New("bad JSON")
	}
	return nil
}
