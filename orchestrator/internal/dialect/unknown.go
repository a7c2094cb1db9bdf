package dialect

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/wire/jsonpath"
)

// Objects gives the known fields of objects within a body, by a path with "[]" for any index, such as "messages[]".
type Objects map[string][]string

// FieldsOf returns the fields that T reads, and the idle ones, which are separated by white space.
func FieldsOf[T any](idle string) []string {
	return append(fieldNames(reflect.TypeFor[T]()), strings.Fields(idle)...)
}

func fieldNames(of reflect.Type) (names []string) {
	for _, field := range reflect.VisibleFields(of) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && !field.Anonymous {
			name = field.Name
		}
		names = append(names, name)
	}
	return names
}

// maxObjectDepth is the most steps in a path of Objects.
const maxObjectDepth = 4

// warnOfUnknown names the unknown fields of a valid body. Of one that recurs, as in every message, it names the first.
func (r *Request) warnOfUnknown(body []byte, objects Objects) {
	var pattern []byte
	named := map[string]bool{}
	for offset, path := range jsonpath.Values(body) {
		last := len(path) - 1
		if last < 0 || last > maxObjectDepth || path[last].Key == nil || isEmpty(body[offset:], last > 0) {
			continue
		}
		pattern = appendPattern(pattern[:0], path[:last])
		known, isListed := objects[string(pattern)]
		key := path[last].Key
		// encoding/json too ignores the case.
		if !isListed || slices.ContainsFunc(known, func(name string) bool { return bytes.EqualFold([]byte(name), key) }) {
			continue
		}
		if pattern = appendPattern(pattern, path[last:]); !named[string(pattern)] {
			named[string(pattern)] = true
			r.Warn("the field %q is unknown, and was ignored", path)
		}
		if len(named) > maxWarnings {
			return
		}
	}
}

// isEmpty reports whether the value at the start of text says nothing. Clients fill the objects that they send back with
// empty fields, whereas one at the top is a setting.
func isEmpty(text []byte, isNested bool) bool {
	return text[0] == 'n' || isNested && slices.Contains([]string{`""`, "[]", "{}"}, string(text[:2]))
}

func appendPattern(pattern []byte, path jsonpath.Path) []byte {
	for _, step := range path {
		switch {
		case step.Key == nil:
			pattern = append(pattern, "[]"...)
		case len(pattern) > 0:
			pattern = append(pattern, '.')
		}
		const maxKeyBytes = 64 // more than any known key has
		pattern = append(pattern, step.Key[:min(len(step.Key), maxKeyBytes)]...)
	}
	return pattern
}
