package dialect

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"iter"
	"maps"
	"net/http"
	"slices"
)

// Object is a JSON object. The specifications tell null from absent in many places, which a map says most plainly.
type Object = map[string]any

// Array is a JSON array whose elements are made as they are written, so that a large answer is never in memory as JSON.
type Array iter.Seq[any]

// Encoded is a value in JSON, on one line. It is written without a copy.
type Encoded []byte

// ArrayOf makes an element of each value.
func ArrayOf[T any](values iter.Seq[T], element func(T) any) Array {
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
	case Object:
		_, _ = w.WriteString("{")
		for _, key := range slices.Sorted(maps.Keys(value)) {
			_, _ = w.WriteString(separator + `"` + key + `":`) // keys are never a user's text
			if err := encode(w, value[key]); err != nil {
				return err
			}
			separator = ","
		}
		return w.WriteByte('}')
	case Encoded:
		_, err := w.Write(value)
		return err
	case Array:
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

// writeBufferBytes is small, since net/http has a buffer too.
const writeBufferBytes = 512

func writeLine(to io.Writer, start string, body Object, end string) (err error) {
	w := bufio.NewWriterSize(to, writeBufferBytes)
	_, _ = w.WriteString(start) // Flush returns any error
	if body != nil {
		err = encode(w, body)
	}
	_, _ = w.WriteString(end)
	return cmp.Or(err, w.Flush())
}

// WriteLine writes a body of any size as one line.
func WriteLine(to io.Writer, body Object) error { return writeLine(to, "", body, "\n") }

// WriteJSON answers with 200 and a body of any size.
func WriteJSON(w http.ResponseWriter, body Object) {
	w.Header().Set("Content-Type", "application/json")
	if WriteLine(w, body) != nil {
		panic(http.ErrAbortHandler) // net/http's way to cut an answer off, so that it does not look whole
	}
}
