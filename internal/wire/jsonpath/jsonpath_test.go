package jsonpath

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"testing"
)

func TestAWrongValueIsFoundWithItsIndices(t *testing.T) {
	for text, want := range map[string]string{
		`7`:                                    "",
		`{"a":{}}`:                             "a",
		`{"a":[{},[]]}`:                        "a[1]",
		`{"":[1,{"b":2}],"a":[{"b":1}]}`:       "a[0].b",
		`{"a":[{"b":"\\\",["},{"b":true} ]}`:   "a[1].b",
		"{ \"a\" :\r\n[ {}, {} , \"]\" , {}]}": "a[2]",
	} {
		var target struct{ A []struct{ B string } }
		wrong, _ := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal([]byte(text), &target))
		if got := Of([]byte(text), wrong).String(); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

// follow takes a path with encoding/json.
func follow(t *testing.T, data []byte, path Path) (value json.RawMessage) {
	value = bytes.TrimSpace(data)
	for _, step := range path {
		decoder := json.NewDecoder(bytes.NewReader(value))
		_, err := decoder.Token()
		var key, wantKey any
		for range step.Index + 1 {
			if step.Key != nil {
				key, _ = decoder.Token()
				err = errors.Join(err, json.Unmarshal([]byte(`"`+string(step.Key)+`"`), &wantKey))
			}
			value = nil
			err = errors.Join(err, decoder.Decode(&value))
		}
		if err != nil || !reflect.DeepEqual(key, wantKey) {
			t.Fatalf("%s: found the key %q, and %v", path, key, err)
		}
	}
	return value
}

func FuzzEachPathLeadsToItsValue(f *testing.F) {
	f.Add([]byte(` {"a":[1,-2.5e3 ,{"":null,"\"":[[],{}]}],"b\u0041":"x\\",  "c":{},"d":true}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if !json.Valid(data) {
			return
		}
		for offset, path := range Values(data) {
			if want := follow(t, data, path); !bytes.HasPrefix(data[offset:], want) {
				t.Fatalf("%s is at %d, and should be %s", path, offset, want)
			}
		}
	})
}
