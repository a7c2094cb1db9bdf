package constrain

import (
	"encoding/json"
	"slices"
	"strings"
)

// Notation is how a model writes a call of a function.
type Notation int

const (
	// JSON is {"name": "f", "arguments": {"city": "Paris", "days": 2}}.
	JSON Notation = iota
	// XML is Qwen's <function=f> <parameter=city> Paris </parameter> … </function>, with line ends for the spaces.
	// A parameter that is text stands as it is, and any other as JSON.
	XML
	// Gemma is call:f{city:<|"|>Paris<|"|>,days:2}. Its strings have no escapes.
	Gemma
	// Llama is JSON with "parameters" in place of "arguments".
	Llama
	// Mixtral is JSON that may end in , "id": "a1B2c3D4e".
	Mixtral
	// Mistral is f[CALL_ID]a1B2c3D4e[ARGS]{"city": "Paris"}, with or without the id.
	Mistral

	// Within a schema, XML and Gemma stand for the object of arguments, and these for what it holds.
	xmlText
	gemmaValue
)

// GemmaQuote stands on both sides of a string.
const GemmaQuote = `<|"|>`

// XMLFunction starts a call.
const XMLFunction = "<function="

const (
	gemmaCall                     = "call:"
	xmlFunctionEnd                = "</function>"
	xmlParameter, xmlParameterEnd = "<parameter=", "</parameter>"
)

// Call matches a call of a function whose arguments are valid under a schema. One grammar has one notation.
func (b *Builder) Call(notation Notation, function, schemaName string, parameters json.RawMessage, next Node) Node {
	values := JSON
	if notation == XML || notation == Gemma {
		values = notation
	}
	arguments := func(next Node) Node { return b.schema(schemaName, parameters, "object", values, next) }
	key, end := "arguments", b.Space(b.Text("}", next))
	switch notation {
	case XML:
		b.stringEnd = xmlParameterEnd
		return b.Text(XMLFunction+function+">\n", arguments(b.Text(xmlFunctionEnd, next)))
	case Gemma:
		b.stringEnd = GemmaQuote
		return b.Text(gemmaCall+function, arguments(next))
	case Mistral:
		return b.mistralCall(function, arguments, next)
	case Mixtral:
		end = b.mistralID(`, "id": "`, `"`, end)
	case Llama:
		key = "parameters"
	}
	rest := b.Comma(b.key(key, arguments(end)))
	return b.Text("{", b.Space(b.key("name", b.Text(Quote(function), rest))))
}

// has reports whether the notation can write a value of a type.
func (n Notation) has(typeName string) bool {
	switch n {
	case XML, Gemma:
		return typeName == "object"
	case xmlText:
		return typeName == "string" || typeName == "null"
	}
	return true
}

func (n Notation) quote() string {
	switch n {
	case JSON:
		return `"`
	case gemmaValue:
		return GemmaQuote
	}
	return ""
}

// literal matches one value.
func (s schema) literal(value json.RawMessage, next Node) Node {
	var text string
	switch {
	case !slices.ContainsFunc(typeNames(), func(name string) bool { return hasType(value, name) && s.notation.has(name) }):
		return Never
	case s.notation == XML:
		return s.refuse(`"enum" and "const" are not supported for the arguments as a whole in this model's calls`)
	case s.notation == JSON:
		return s.inString(minimalJSON(value), next)
	case value[0] == '"' && json.Unmarshal(value, &text) == nil:
		return s.Text(s.notation.quote(), s.inString(text, s.Text(s.notation.quote(), next)))
	case value[0] == '{' || value[0] == '[':
		return s.gemmaContainer(value, next)
	}
	return s.Text(string(value), next)
}

func (s schema) gemmaContainer(value json.RawMessage, next Node) Node {
	s.notation = gemmaValue
	s.depth++
	if s.depth > maxSchemaDepth {
		return s.refuse("a value is nested deeper than %d levels", maxSchemaDepth)
	}
	var items []json.RawMessage
	var names []string
	if value[0] == '[' {
		items = itemsOf(value)
	} else {
		members := readObject(value)
		names = members.names()
		for _, name := range names {
			items = append(items, members.get(name))
		}
	}
	next = s.Text(string(value[len(value)-1:]), next)
	for i, item := range slices.Backward(items) {
		next = s.literal(item, next)
		if names != nil {
			next = s.name(names[i], next)
		}
		if i > 0 {
			next = s.Comma(next)
		}
	}
	return s.Text(string(value[:1]), next)
}

// name matches a property's name, and its colon.
func (s schema) name(name string, next Node) Node {
	if s.notation == gemmaValue && name != "" && !strings.ContainsAny(name, notInBareNames) {
		return s.Text(name, s.colon(next))
	}
	return s.literal(json.RawMessage(Quote(name)), s.colon(next))
}

// notInBareNames would make a name without quotes end early or late.
const notInBareNames = " \t\r\n\",:<>[]{}"

// anyName matches the name of a property that the schema does not list.
func (s schema) anyName(next Node) Node {
	if s.notation == JSON {
		return s.enforced(s.stringValue(stringRules{maxLength: Unbounded}, JSON, next))
	}
	return s.enforced(s.bareName(stringRules{maxLength: Unbounded}, s.notation, next))
}

// xmlParameters matches the members of the object of arguments.
func (s schema) xmlParameters(p properties, next Node) Node {
	value := func(name string, next Node) Node { // from the end of the name
		if s.err != nil {
			return Never
		}
		step, source := p.schemaOf(name)
		types, readBytes := s.root.parameterTypes(name)
		s.readBytes += readBytes
		inner := s
		inner.notation = JSON
		if source == nil || string(source) == "true" || types.isText() {
			inner.notation = xmlText
		}
		return s.Text(">\n", inner.subschema(step, source, s.sharedText("\n"+xmlParameterEnd+"\n", next)))
	}
	if p.isOpen {
		return s.repeat(0, Unbounded, func(next Node) Node { return s.Text(xmlParameter, s.anyName(value("", next))) }, next)
	}
	member := func(name string, next Node) Node {
		if name == "" || strings.ContainsAny(name, "<>") {
			return s.refuse("this model cannot write a parameter with the name %.60q", name)
		}
		return s.Text(name, value(name, next))
	}
	opening := func(next Node) Node { return s.sharedText(xmlParameter, next) }
	some := opening(s.members(p, member, opening, next))
	if len(p.isRequired) > 0 {
		return some
	}
	return s.Either(some, next)
}
