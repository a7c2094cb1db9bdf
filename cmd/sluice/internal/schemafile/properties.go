package schemafile

import (
	"bytes"
	"encoding/json"
	"net/url"
	"strings"
)

// properties lists the names that the top of a valid schema gives, also through references and combinations.
func properties(schema json.RawMessage) []string {
	l := lister{root: schema, listed: map[string]bool{}, followed: map[string]bool{}, objects: map[string]fields{}}
	l.add(schema)
	return l.names
}

type lister struct {
	root             json.RawMessage
	names            []string
	listed, followed map[string]bool   // names, and references
	objects          map[string]fields // by JSON pointer, so that many references into $defs read it once
}

func (l *lister) add(schema json.RawMessage) {
	keywords := fieldsOf(schema)
	var reference string
	if json.Unmarshal(keywords["$ref"], &reference) == nil && !l.followed[reference] {
		l.followed[reference] = true
		l.add(l.resolve(reference))
	}
	for _, name := range namesOf(keywords["properties"]) {
		if !l.listed[name] {
			l.listed[name], l.names = true, append(l.names, name)
		}
	}
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		var parts []json.RawMessage
		_ = json.Unmarshal(keywords[keyword], &parts) // it may be absent
		for _, part := range parts {
			l.add(part)
		}
	}
}

// resolve follows a JSON pointer through objects, and returns nil for any other reference.
func (l *lister) resolve(reference string) json.RawMessage {
	reference, _ = url.PathUnescape(reference)
	pointer, isPointer := strings.CutPrefix(reference, "#/")
	if !isPointer {
		return nil
	}
	value, walked := l.root, ""
	for step := range strings.SplitSeq(pointer, "/") {
		if l.objects[walked] == nil {
			l.objects[walked] = fieldsOf(value)
		}
		value = l.objects[walked][strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]
		if value == nil {
			break
		}
		walked += "/" + step
	}
	return value
}

type fields map[string]json.RawMessage

// fieldsOf returns nil for a value that is no object.
func fieldsOf(value json.RawMessage) (f fields) {
	_ = json.Unmarshal(value, &f)
	return f
}

// namesOf returns an object's names in the order of its text.
func namesOf(object json.RawMessage) (names []string) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		names = append(names, name)
		_ = decoder.Decode(new(json.RawMessage)) // the text is valid
	}
	return names
}
