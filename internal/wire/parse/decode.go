package parse

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"

	"github.com/sluice/sluice/internal/wire/jsonpath"
)

// maxRespelled bounds how often a text is read again. It is more than any request has fields for whole numbers.
const maxRespelled = 16

// Unmarshal reads what a user wrote, which stands at path in a request. An error names the field that is wrong.
//
// It takes 16.0 for 16, as programs write that compute with floats. To do so it overwrites the ".0" in data with spaces,
// since a copy of a large request would not fit in its memory.
func Unmarshal(data []byte, path string, target any) error {
	return decode(data, path, func() error { return json.Unmarshal(data, target) })
}

func decode(data []byte, path string, read func() error) error {
	for respelled := 0; ; respelled++ {
		err := read()
		if err == nil {
			return nil
		}
		wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
		if !ok {
			return explain(err)
		}
		if respelled == maxRespelled || !respell(data, wrong) {
			return wrongValue(wrong, joinPaths(path, jsonpath.Of(data, wrong).String()))
		}
	}
}

// respell blanks the fraction of a whole number that was refused for having one, and reports whether it did.
func respell(data []byte, wrong *json.UnmarshalTypeError) bool {
	literal, isNumber := strings.CutPrefix(wrong.Value, "number ")
	_, fraction, hasPoint := strings.Cut(literal, ".")
	end := int(wrong.Offset)
	if !isNumber || !hasPoint || strings.Trim(fraction, "0") != "" || !reflect.Zero(wrong.Type).CanInt() ||
		string(data[max(end-len(literal), 0):end]) != literal { // then it is a key
		return false
	}
	for i := end - len(fraction) - len("."); i < end; i++ {
		data[i] = ' '
	}
	return true
}

func joinPaths(outer, inner string) string {
	if outer == "" || inner == "" || inner[0] == '[' {
		return outer + inner
	}
	return outer + "." + inner
}
