package constrain

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

const (
	whiteSpace = " \t\r\n"
	// maxValueDepth bounds the nesting of a value that is read.
	maxValueDepth = 1000
)

// CallReader reads the calls of one answer that are not JSON, constrained or not.
type CallReader struct {
	notation   Notation
	parameters func(function string) json.RawMessage
	schemas    map[string]*document // of the functions that were called
}

// NewCallReader returns a reader. parameters returns a function's schema, or nil.
func NewCallReader(notation Notation, parameters func(function string) json.RawMessage) *CallReader {
	return &CallReader{notation: notation, parameters: parameters, schemas: map[string]*document{}}
}

// Read reads a call from the start of text, and gives its arguments as JSON.
func (c *CallReader) Read(text string) (function, arguments, rest string, ok bool) {
	r := reader{rest: text}
	switch {
	case c.notation == XML && r.skip(XMLFunction):
		function = r.until(">")
		if c.schemas[function] == nil {
			c.schemas[function] = newDocument("", c.parameters(function))
		}
		r.xmlParameters(c.schemas[function])
	case c.notation == Gemma && r.skip(gemmaCall):
		function = strings.TrimSpace(r.until("{"))
		r.container("{", "}", 0)
	case c.notation == Mistral:
		function = r.mistralCall()
	}
	return function, r.json.String(), r.rest, function != "" && !r.failed
}

// reader turns a notation into JSON.
type reader struct {
	rest   string
	json   strings.Builder
	failed bool
}

// skip takes white space, and then text if that comes next.
func (r *reader) skip(text string) (found bool) {
	r.rest, found = strings.CutPrefix(strings.TrimLeft(r.rest, whiteSpace), text)
	return found
}

// until takes text up to and including end, and returns what came before end.
func (r *reader) until(end string) string {
	before, after, found := strings.Cut(r.rest, end)
	r.rest, r.failed = after, r.failed || !found
	return before
}

func (r *reader) xmlParameters(schema *document) {
	var members []string
	for r.skip(xmlParameter) {
		name := r.until(">")
		value := strings.TrimSuffix(strings.TrimPrefix(r.until(xmlParameterEnd), "\n"), "\n")
		types, known := schema.types[name]
		if !known {
			types, _ = schema.parameterTypes(name)
			schema.types[name] = types
		}
		members = append(members, Quote(name)+": "+types.asJSON(value))
	}
	r.json.WriteString("{" + strings.Join(members, ", ") + "}")
	r.failed = r.failed || !r.skip(xmlFunctionEnd)
}

// container reads Gemma's object or array, from after its opening bracket.
func (r *reader) container(opening, closing string, depth int) {
	r.json.WriteString(opening)
	for first := true; !r.failed && !r.skip(closing); first = false {
		if depth > maxValueDepth || !first && !r.skip(",") {
			r.failed = true
			return
		}
		if !first {
			r.json.WriteString(", ")
		}
		if opening == "{" {
			name, isQuoted := r.quoted()
			if before := strings.Trim(r.until(":"), whiteSpace); !isQuoted {
				name = before
			}
			r.json.WriteString(Quote(name) + ": ")
		}
		r.value(depth)
	}
	r.json.WriteString(closing)
}

func (r *reader) value(depth int) {
	switch text, isQuoted := r.quoted(); {
	case isQuoted:
		r.json.WriteString(Quote(text))
	case r.skip("{"):
		r.container("{", "}", depth+1)
	case r.skip("["):
		r.container("[", "]", depth+1)
	default:
		end := max(0, strings.IndexAny(r.rest, ",]}"))
		literal, ok := asLiteral(r.rest[:end])
		r.rest, r.failed = r.rest[end:], r.failed || !ok
		r.json.WriteString(literal)
	}
}

// quoted takes a string if one comes next. A model may slip into JSON's quotes.
func (r *reader) quoted() (text string, ok bool) {
	if r.skip(GemmaQuote) {
		return r.until(GemmaQuote), true
	}
	decoder := json.NewDecoder(strings.NewReader(r.rest))
	if !strings.HasPrefix(r.rest, `"`) || decoder.Decode(&text) != nil {
		return "", false
	}
	r.rest = r.rest[decoder.InputOffset():]
	return text, true
}

// asLiteral reads JSON, or Python's constants, which is how the templates show them to the model.
func asLiteral(text string) (literal string, ok bool) {
	text = strings.Trim(text, whiteSpace)
	literal = cmp.Or(map[string]string{"True": "true", "False": "false", "None": "null"}[text], text)
	return literal, json.Valid([]byte(literal))
}

func (t valueTypes) asJSON(text string) string {
	literal, ok := asLiteral(text)
	isAllowed := func(name string) bool { return hasType([]byte(literal), name) && (name != "string" || !t.isText()) }
	if ok && (!slices.Contains(t, "string") || slices.ContainsFunc(t, isAllowed)) {
		return literal
	}
	return Quote(text)
}
