package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	fastjson "github.com/segmentio/encoding/json"
)

// Jobs go through encoding/json, whose errors users need and whose bytes a queued job's hash depends on. What the
// pipeline sends for every token goes through a faster codec, which halves the time that it adds to a job.

// Marshal is json.Marshal without the escaping of HTML, which would make text up to six times larger.
func Marshal(value any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return buffer.Bytes()[:buffer.Len()-1], nil
}

// NullToNil makes a JSON null count as absent.
func NullToNil(raw json.RawMessage) json.RawMessage {
	if string(raw) == "null" {
		return nil
	}
	return raw
}

// AppendJSON appends value to buffer, and escapes no HTML. It trusts that each json.RawMessage in
// value is valid and on one line. Unlike encoding/json, it ignores the tag "omitzero" and
// writes a time.Duration as a string.
func AppendJSON(buffer []byte, value any) ([]byte, error) {
	return fastjson.Append(buffer, value, fastjson.SortMapKeys|fastjson.TrustRawMessage)
}

// UnknownField returns encoding/json's error for the first field in data that target lacks, and nil for any other fault.
// It copies little of data, and leaves target fit for no other use.
func UnknownField(data []byte, target any) error {
	if !json.Valid(data) { // which also bounds the depth
		return nil
	}
	_, err := fastjson.Parse(data, target, fastjson.DisallowUnknownFields|fastjson.ZeroCopy)
	if err == nil || !strings.HasPrefix(err.Error(), "json: unknown field ") {
		return nil
	}
	return err
}

// DecodeJSON reads what another process of the pipeline wrote. A json.RawMessage in target shares
// memory with data.
func DecodeJSON(data []byte, target any) error {
	_, err := fastjson.Parse(data, target, fastjson.DontCopyRawMessage|fastjson.DontMatchCaseInsensitiveStructFields)
	// The codec's errors quote the input, and prompts must stay out of logs.
	if wrong, ok := errors.AsType[*fastjson.UnmarshalTypeError](err); ok {
		return fmt.Errorf("field %s has the wrong type", wrong.Field)
	}
	if err != nil {
		return errors.New("bad JSON")
	}
	return nil
}
