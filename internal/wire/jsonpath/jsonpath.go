// Package jsonpath tells where each value of a JSON text stands. The errors of encoding/json have no indices, and its
// Decoder copies every value that it passes.
package jsonpath

import (
	"encoding/json"
	"fmt"
	"iter"
	"strings"
)

// Step leads into an object or an array.
type Step struct {
	// Key is as the text spells it, without its quotes. It is nil in an array.
	Key   []byte
	Index int
}

// Path leads from the top of a text to one of its values.
type Path []Step

// String writes a path such as messages[2].role. Keys are cut, since users choose them.
func (p Path) String() string {
	var text strings.Builder
	for _, step := range p {
		if step.Key == nil {
			fmt.Fprintf(&text, "[%d]", step.Index)
		} else {
			fmt.Fprintf(&text, ".%.60s", step.Key)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// Values yields the offset and the path of each value in valid JSON, in order. The next value overwrites the path.
func Values(data []byte) iter.Seq2[int, Path] {
	return func(yield func(int, Path) bool) {
		var path Path
		atKey := false
		for i := 0; i < len(data); i++ {
			last := len(path) - 1
			switch c := data[i]; {
			case c <= ' ' || c == ':':
			case c == '}' || c == ']':
				path, atKey = path[:last], false
			case c == ',':
				path[last].Index++
				atKey = path[last].Key != nil
			case atKey:
				end := lastByte(data, i)
				path[last].Key, atKey, i = data[i+1:end], false, end
			case !yield(i, path):
				return
			case c == '{' || c == '[':
				path, atKey = append(path, Step{}), c == '{'
			default:
				i = lastByte(data, i)
			}
		}
	}
}

// lastByte returns where the string, number or word that starts at i ends.
func lastByte(data []byte, i int) int {
	if data[i] != '"' {
		for i+1 < len(data) && strings.IndexByte(",]} \t\r\n", data[i+1]) < 0 {
			i++
		}
		return i
	}
	for i++; data[i] != '"'; i++ {
		if data[i] == '\\' {
			i++
		}
	}
	return i
}

// Of returns the path of the value in data that encoding/json could not store.
func Of(data []byte, wrong *json.UnmarshalTypeError) Path {
	for offset, path := range Values(data) {
		// The error's offset is at the end of a scalar, or just after an opening bracket.
		if c := data[offset]; c != '{' && c != '[' {
			offset = lastByte(data, offset)
		}
		if int64(offset+1) >= wrong.Offset {
			return path
		}
	}
	return nil
}
