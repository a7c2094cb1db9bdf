package constrain

import (
	"encoding/json"
	"slices"
)

// valueTypes are the types that a parameter may have, since XML does not tell the string "1" from the number.
type valueTypes []string

// isText reports whether a value is written as it is, not as JSON.
func (t valueTypes) isText() bool {
	return slices.Contains(t, "string") && !slices.ContainsFunc(t, func(name string) bool { return name != "string" && name != "null" })
}

func typeNames() []string {
	return []string{"object", "array", "string", "number", "integer", "boolean", "null"}
}

func hasType(source json.RawMessage, name string) bool {
	return typeOf(&value{source: source})&typeNamed(name) != 0
}

// unlistedName stands for any name that a schema does not list. No parameter in XML can have it.
const unlistedName = ""

// parameterTypes returns the types that a schema declares for a property at its top, and none if it does not say. The
// grammar and the reader of calls both go by them, and so agree on which parameters are text.
func (d *document) parameterTypes(name string) (types valueTypes) {
	if d.arguments == nil {
		d.arguments = d.alternatives([]*value{d.root})
	}
	var schemas []*value
	for _, schema := range d.arguments {
		if property := schema.get("properties").get(name); property != nil {
			schemas = append(schemas, property)
		}
	}
	if schemas == nil {
		schemas = d.otherArguments()
	}
	var declared typeSet
	for _, schema := range d.alternatives(schemas) {
		var named, listed typeSet
		for _, name := range listOf(schema.get("type")) {
			named |= typeNamed(name.text())
		}
		for _, v := range schema.get("enum").all {
			listed |= typeOf(v)
		}
		if constant := schema.get("const"); constant != nil {
			listed = typeOf(constant)
		}
		if named != 0 && listed != 0 {
			declared |= named & listed
		} else {
			declared |= named | listed
		}
		d.work += 1 + len(schema.get("enum").items())
	}
	for _, name := range typeNames() {
		if declared&typeNamed(name) != 0 && (name != "number" || declared&typeFraction != 0) {
			types = append(types, name)
		}
	}
	d.work += len(d.arguments)
	return types
}

// otherArguments returns the schemas of the parameters that are not listed.
func (d *document) otherArguments() (schemas []*value) {
	for _, schema := range d.arguments {
		schemas = append(schemas, schema.get("additionalProperties"))
		for _, patterned := range schema.get("patternProperties").all {
			schemas = append(schemas, patterned)
		}
	}
	return schemas
}

// alternatives returns schemas with all others that speak of the same value, such as their choices and references.
func (d *document) alternatives(schemas []*value) (all []*value) {
	const most = 4096
	isSeen := map[*value]bool{}
	for pending := slices.Clone(schemas); len(pending) > 0 && len(all) < most; pending = pending[1:] {
		schema := pending[0]
		if !schema.is("{") || isSeen[schema] {
			continue
		}
		all, isSeen[schema] = append(all, schema), true
		for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
			for _, inner := range schema.get(keyword).all {
				pending = append(pending, inner)
			}
		}
		pending = append(pending, schema.get("then"), schema.get("else"))
		if reference := schema.get("$ref"); reference.is(`"`) {
			target, _ := d.target(reference) // what cannot be found declares nothing
			pending = append(pending, target)
		}
	}
	return all
}
