package openai

import (
	"bufio"
	"encoding/json"
	"iter"
	"maps"
	"slices"
)

// object is a JSON object. The specification tells null from absent in many places, which a map says most plainly.
type object = map[string]any

// array is a JSON array whose elements are made as they are written, so that a large answer is never in memory as JSON.
type array iter.Seq[any]

// arrayOf is the array of what element makes of each value.
func arrayOf[T any](values iter.Seq[T], element func(T) any) array {
	return func(yield func(any) bool) {
		for value := range values {
			if !yield(element(value)) {
				return
			}
		}
	}
}

// encode writes a value as JSON, with an object's keys in order. w keeps the first error in writing.
func encode(w *bufio.Writer, value any) error {
	separator := ""
	switch value := value.(type) {
	case object:
		_, _ = w.WriteString("{")
		for _, key := range slices.Sorted(maps.Keys(value)) {
			_, _ = w.WriteString(separator + `"` + key + `":`) // the keys are ours
			if err := encode(w, value[key]); err != nil {
				return err
			}
			separator = ","
		}
		return w.WriteByte('}')
	case array:
		_, _ = w.WriteString("[")
		for element := range value {
			_, _ = w.WriteString(separator)
			if err := encode(w, element); err != nil {
				return err
			}
			separator = ","
		}
		return w.WriteByte(']')
	}
	encoded, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}
