package dialect

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire/parse"
)

// Others are the fields of an API that its dialect does not read.
type Others struct {
	Refused []Refusal
	// Idle are those that cannot change the answer, separated by white space.
	Idle string
	// Within are the objects in which an unknown field is named too.
	Within Objects
}

// Refusal is a field that would change the answer, and that Sluice cannot honour.
type Refusal struct {
	Field string
	// Harmless are the values that ask for nothing, as fmt prints them, separated by spaces. So do null, "" and [].
	// An empty object often turns a feature on with its defaults, so it is harmless only as "{}" here.
	Harmless string
	Advice   string
}

// Decode reads a body into each target, a pointer to a struct. It fails on a refused field, and warns of unknown ones.
func (r *Request) Decode(body []byte, others Others, targets ...any) error {
	body = charset.TrimMark(body)
	if !charset.IsText(body) || !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return client.ErrInvalidJob.Withf("the body must be a JSON object in UTF-8")
	}
	var given map[string]Span
	if err := parse.Unmarshal(body, "", &given); err != nil {
		return err
	}
	known := strings.Fields(others.Idle)
	for _, refusal := range others.Refused {
		if !given[refusal.Field].asksNothing(refusal.Harmless) {
			return client.ErrInvalidJob.Withf("%s is not supported: %s", refusal.Field, refusal.Advice)
		}
		if given[refusal.Field] != nil {
			known = append(known, refusal.Field)
		}
	}
	for _, target := range targets {
		if err := parse.Unmarshal(body, "", target); err != nil {
			return err
		}
		known = append(known, fieldNames(reflect.TypeOf(target).Elem())...)
	}
	objects := Objects{"": known}
	maps.Copy(objects, others.Within)
	r.warnOfUnknown(body, objects)
	return nil
}

// Span is a JSON value that is read later. Unlike json.RawMessage it is no copy, so it keeps the whole body in memory,
// and must not end up in a job.
type Span []byte

// UnmarshalJSON relies on json.Unmarshal, which passes a part of its input. A json.Decoder would reuse data.
func (s *Span) UnmarshalJSON(data []byte) error {
	*s = data
	return nil
}

// IsNull reports whether the value is null or absent.
func (s Span) IsNull() bool { return len(s) == 0 || string(s) == "null" }

// IsString reports whether the value is a string.
func (s Span) IsString() bool { return len(s) > 0 && s[0] == '"' }

// Decode reads the value, which is at path in the body. An error names the field that is wrong.
func (s Span) Decode(path string, target any) error {
	if s.IsNull() {
		return nil
	}
	return parse.Unmarshal(s, path, target)
}

func (s Span) asksNothing(harmless string) bool {
	const maxBytes = 256 // spares decoding a large value
	var value any
	if len(s) > maxBytes || s.Decode("", &value) != nil {
		return false
	}
	printed := fmt.Sprint(value)
	if printed == "map[]" {
		printed = "{}"
	}
	return value == nil || slices.Contains(append(strings.Fields(harmless), "", "[]"), printed)
}
