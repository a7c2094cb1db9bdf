package schemafile

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const verdict = `{"type":"object","properties":{"why":{"type":"string"},"schema":{"type":"boolean"}},"required":["why"]}`

func TestEveryWrapperGivesTheSameSchema(t *testing.T) {
	named := `{"name": "v", "strict": true, "schema": ` + verdict + `}`
	format := `{"type": "json_schema", "json_schema": ` + named + `}`
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(verdict)
	for _, text := range []string{
		verdict, "\ufeff" + strings.ReplaceAll(verdict, ",", ",\r\n  "), wide, named, format, `{"response_format": ` + format + `}`,
		`{"format": {"type": "json_schema", "name": "v", "schema": ` + verdict + `}}`,
		`{"type": "function", "function": {"name": "v", "parameters": ` + verdict + `}}`,
	} {
		path := filepath.Join(t.TempDir(), "schema.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Read(path)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if s := got.Format.JSONSchema; string(s.Schema) != verdict || !s.Strict || got.Warnings != nil ||
			!slices.Equal(got.Properties, []string{"why", "schema"}) {
			t.Errorf("%s: got %s and %+v", text, s.Schema, got)
		}
	}
}

const unenforceable = `{"type":"array","items":{"type":"string"},"uniqueItems":true}`

func TestASchemaThatWouldNotHoldIsRefused(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                 "line 1 is not JSON",
		"{\n\"type\": \"object\",\n}":      "line 3 is not JSON",
		`{"sentiment": "positive"}`:        "no JSON Schema",
		`["yes", "no"]`:                    "no JSON Schema",
		`{"type": "json_schema"}`:          "no JSON Schema",
		`{"type": "strnig"}`:               "strnig",
		`{"$ref": "other.json"}`:           "$ref",
		unenforceable:                      "uniqueItems",
		`{"schema":` + unenforceable + `}`: "uniqueItems",
		strings.Repeat(`{"items":`, 70) + "{}" + strings.Repeat("}", 70): "deeper",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

func TestWhatIsLeftFreeGetsAWarning(t *testing.T) {
	for text, cause := range map[string]string{
		`{"strict": false, "schema": ` + unenforceable + `}`: "uniqueItems",
		`{"properties": {"a": {}}}`:                          "required",
	} {
		if got, err := parse([]byte(text)); err != nil || len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], cause) {
			t.Errorf("%s: got %+v and %v", text, got, err)
		}
	}
}

func TestPropertiesKeepTheSchemasOrder(t *testing.T) {
	var many, fields []string
	for i := 2000; i > 0; i-- {
		many, fields = append(many, strconv.Itoa(i)), append(fields, `"`+strconv.Itoa(i)+`": {"type": "null"}`)
	}
	for text, want := range map[string][]string{
		`{"enum": ["yes", "no"]}`:                                                                   nil,
		`{"type": "array", "items": {"properties": {"a": {}}}}`:                                     nil,
		`{"properties": {"z": {}, "": {}, "\u00e9\n": {}, "Z": {}}}`:                                {"z", "", "é\n", "Z"},
		`{"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"properties": {"y": {}, "x": {"$ref": "#"}}}}}`: {"y", "x"},
		`{"anyOf": [{"properties": {"kind": {}, "b": {}}}, {"properties": {"kind": {}, "a": {}}}]}`: {"kind", "b", "a"},
		`{"properties": {` + strings.Join(fields, ",") + `}}`:                                       many,
	} {
		if got, err := parse([]byte(text)); err != nil || !slices.Equal(got.Properties, want) {
			t.Errorf("%.80s: got %.80v and %v", text, got, err)
		}
	}
}

func FuzzPropertiesAreDistinct(f *testing.F) {
	f.Add(verdict)
	f.Add(`{"schema": {"allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/a"}], "$defs": {"a": ` + verdict + `}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parse([]byte(text))
		if err == nil && len(slices.Compact(slices.Sorted(slices.Values(got.Properties)))) != len(got.Properties) {
			t.Errorf("got %q", got.Properties)
		}
	})
}
