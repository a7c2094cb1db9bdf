package constrain

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	maxSchemaBytes = 128 << 10
	// maxSchemaDepth counts schemas within schemas, through $ref too.
	maxSchemaDepth = 64
	// maxReadBytes bounds the time to compile: each level reads a schema again.
	maxReadBytes = 16 << 20
	// maxPathBytes is how much of a schema's path an error shows.
	maxPathBytes = 300
)

// The keywords that are understood, each between spaces. Annotations say nothing of which values are valid.
const (
	annotations = " $schema $id $comment $defs definitions title description default examples deprecated readOnly writeOnly "
	assertions  = " type enum const anyOf allOf $ref properties required additionalProperties items prefixItems minItems maxItems" +
		" minLength maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum "
)

func listed(list, keyword string) bool {
	return !strings.Contains(keyword, " ") && strings.Contains(list, " "+keyword+" ")
}

// Schema matches JSON that is valid under a JSON Schema, though not all such JSON: properties come in the schema's
// order, and where some are listed there are no others. Errors call the schema by name.
func (b *Builder) Schema(name string, source json.RawMessage, next Node) Node {
	return b.schema(name, source, "", JSON, next)
}

// ObjectSchema is Schema for a value that is an object even if the schema does not say so.
func (b *Builder) ObjectSchema(name string, source json.RawMessage, next Node) Node {
	return b.schema(name, source, "object", JSON, next)
}

func (b *Builder) schema(name string, source json.RawMessage, defaultType string, notation Notation, next Node) Node {
	switch {
	case len(source) > maxSchemaBytes:
		return b.fail("%s has %d bytes, and the limit is %d", name, len(source), maxSchemaBytes)
	case !json.Valid(source):
		return b.fail("%s is not JSON", name)
	}
	root := newDocument(name, source)
	return schema{Builder: b, root: root, path: name, defaultType: defaultType, notation: notation}.compile(root.source, next)
}

// schema is one level of a document.
type schema struct {
	*Builder
	root        *document
	path        string
	depth       int
	defaultType string
	notation    Notation
	keywords    map[string]json.RawMessage
}

// share is Builder.share, with a separate body for each notation.
func (s schema) share(name string, build Fragment, next Node) Node {
	return s.Builder.share(fmt.Sprint(s.notation, " ", name), build, next)
}

func (s schema) refuse(format string, args ...any) Node {
	return s.fail("%s: %s", strings.ToValidUTF8(s.path, ""), fmt.Sprintf(format, args...))
}

// read decodes a keyword, and reports whether it is there.
func (s schema) read(keyword string, target any) bool {
	source, ok := s.keywords[keyword]
	if ok && json.Unmarshal(source, target) != nil {
		s.refuseValue(keyword)
		return false
	}
	return ok
}

// container returns a keyword's array or object, by its opening bracket, or nil.
func (s schema) container(keyword string, opening byte) json.RawMessage {
	source := s.keywords[keyword]
	if source != nil && source[0] != opening {
		s.refuseValue(keyword)
		return nil
	}
	return source
}

func (s schema) refuseValue(keyword string) {
	s.refuse("the keyword %q cannot have the value %.40s", keyword, s.keywords[keyword])
}

func (s schema) count(keyword string, otherwise int) int {
	var n float64
	if !s.read(keyword, &n) {
		return otherwise
	}
	if n < 0 || n != math.Trunc(n) {
		s.refuse("the keyword %q must be a whole number from 0", keyword)
	}
	return int(min(max(n, 0), 1<<30))
}

// subschema matches a schema within this one. An absent one allows any value. Each is compiled once, however often it is used.
func (s schema) subschema(step string, source json.RawMessage, next Node) Node {
	if source == nil {
		return s.anyValue(next)
	}
	build := func(next Node) Node {
		inner := schema{Builder: s.Builder, root: s.root, depth: s.depth + 1, notation: s.notation}
		path := s.path + "." + step[:min(len(step), maxPathBytes)]
		inner.path = path[:min(len(path), maxPathBytes)]
		return inner.compile(source, next)
	}
	return s.call(bodyOnce(s.Builder, s.root.bodies, compiled{&source[0], s.notation}, build), next)
}

func (s schema) anyValue(next Node) Node {
	return s.share("value", func(next Node) Node {
		return schema{Builder: s.Builder, root: newDocument("", nil), notation: s.notation}.anyOfTypes(next)
	}, next)
}

func (s schema) compile(source json.RawMessage, next Node) Node {
	switch {
	case s.err != nil || string(source) == "false":
		return Never
	case string(source) == "true":
		return s.anyValue(next)
	case s.depth > maxSchemaDepth:
		return s.refuse("schemas are nested deeper than %d levels", maxSchemaDepth)
	}
	s.readBytes += len(source)
	if s.readBytes > maxReadBytes {
		return s.refuse("the schema is too large for how deeply it is nested, or how often it is referred to")
	}
	if source[0] != '{' {
		return s.refuse("a schema must be an object, true or false")
	}
	all := readObject(source)
	s.keywords = map[string]json.RawMessage{}
	for _, keyword := range all.names() {
		value := all.get(keyword)
		switch {
		case keyword == "$id" && s.depth > 0: // it would change what references mean
			return s.refuse(`the keyword "$id" is supported only at the top`)
		case listed(annotations, keyword) || strings.HasPrefix(keyword, "x-"):
		case keyword == "uniqueItems" && string(value) == "false":
		case !listed(assertions, keyword):
			return s.refuse("the keyword %.60q is not supported", keyword)
		case string(value) != "null" || keyword == "const":
			s.keywords[keyword] = value
		}
	}
	switch {
	case len(s.keywords) == 0 && s.defaultType == "":
		return s.anyValue(next)
	case s.hasAlone("$ref"):
		return s.reference(next)
	case s.hasAlone("anyOf"):
		return s.choice("anyOf", next)
	case s.hasAlone("allOf"):
		return s.choice("allOf", next)
	case s.hasAlone("const", "type", "enum"), s.hasAlone("enum", "type"):
		return s.literals(next)
	}
	return s.anyOfTypes(next)
}

// hasAlone reports whether the schema has keyword. If so, it refuses every other keyword but the companions.
func (s schema) hasAlone(keyword string, companions ...string) bool {
	if s.keywords[keyword] == nil {
		return false
	}
	for other := range strings.FieldsSeq(assertions) {
		if s.keywords[other] != nil && other != keyword && !slices.Contains(companions, other) {
			s.refuse("the keyword %q is not supported beside %q", other, keyword)
		}
	}
	return true
}

func (s schema) choice(keyword string, next Node) Node {
	sources := s.container(keyword, '[')
	if keyword == "allOf" && countElements(sources) != 1 {
		return s.refuse(`the keyword "allOf" is supported only with one schema`)
	}
	either, index := s.Either(), 0
	for source := range elements(sources) {
		s.addChoice(either, s.subschema(fmt.Sprintf("%s[%d]", keyword, index), source, next))
		index++
	}
	return either
}

func (s schema) reference(next Node) Node {
	var reference string
	s.read("$ref", &reference)
	target := s.root.find(reference)
	if target == nil {
		return s.refuse(`"$ref" must point into this schema, like #/$defs/name (found %.80q)`, reference)
	}
	s.path = s.root.name
	return s.subschema(reference, target, next)
}

// types returns the types that the schema names, or nil.
func (s schema) types() (types []string) {
	var one string
	if json.Unmarshal(s.keywords["type"], &one) == nil {
		return []string{one}
	}
	s.read("type", &types)
	slices.Sort(types)
	return slices.Compact(types)
}

func (s schema) literals(next Node) Node {
	values := elements(s.container("enum", '['))
	if only := s.keywords["const"]; only != nil {
		isListed := s.keywords["enum"] == nil
		for value := range values {
			isListed = isListed || bytes.Equal(value, only)
		}
		if !isListed {
			return Never
		}
		values = slices.Values([]json.RawMessage{only})
	}
	types := typeNames()
	if named := s.types(); named != nil {
		types = slices.DeleteFunc(types, func(name string) bool { return !slices.Contains(named, name) })
	}
	lastShared := Node(len(s.nodes) - 1)
	var choices []Node
	for value := range values {
		if slices.ContainsFunc(types, func(name string) bool { return hasType(value, name) }) {
			choices = append(choices, s.literal(value, next))
		}
	}
	return s.eitherByPrefix(choices, lastShared)
}

func typeNames() []string {
	return []string{"object", "array", "string", "number", "integer", "boolean", "null"}
}

func hasType(value json.RawMessage, name string) bool {
	switch value[0] {
	case '"':
		return name == "string"
	case '{':
		return name == "object"
	case '[':
		return name == "array"
	case 't', 'f':
		return name == "boolean"
	case 'n':
		return name == "null"
	}
	number, err := strconv.ParseFloat(string(value), 64)
	return err == nil && (name == "number" || name == "integer" && number == math.Trunc(number))
}

// minimalJSON writes a value as a model would: a string with no more escapes than it needs.
func minimalJSON(value json.RawMessage) string {
	var text string
	if value[0] == '"' && json.Unmarshal(value, &text) == nil {
		return Quote(text)
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, value) // it is part of valid JSON
	return strings.ToValidUTF8(compact.String(), "\uFFFD")
}

// Quote returns text as a JSON string.
func Quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string cannot fail
	return strings.TrimSuffix(quoted.String(), "\n")
}

func (s schema) anyOfTypes(next Node) Node {
	types := s.types()
	if s.keywords["properties"] != nil {
		s.defaultType = cmp.Or(s.defaultType, "object")
	}
	if types == nil {
		types = strings.Fields(cmp.Or(s.defaultType, "object array string number boolean null"))
	}
	choices := make([]Node, len(types))
	for i, name := range types {
		if !s.notation.has(name) && slices.Contains(typeNames(), name) {
			continue
		}
		switch name {
		case "object":
			choices[i] = s.object(next)
		case "array":
			choices[i] = s.array(next)
		case "string":
			choices[i] = s.string(next)
		case "number", "integer":
			choices[i] = s.number(name == "integer", next)
		case "boolean":
			choices[i] = s.Either(s.Text("true", next), s.Text("false", next))
		case "null":
			choices[i] = s.Text("null", next)
		default:
			return s.refuse(`%.40q is not a "type"`, name)
		}
	}
	return s.Either(choices...)
}
