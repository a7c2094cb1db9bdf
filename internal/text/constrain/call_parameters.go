package constrain

import (
	"encoding/json"
	"slices"
)

// Parameters tells a reader of calls what a function's schema declares, so that it reads values as the grammar writes them.
type Parameters struct{ schema *document }

// NewParameters takes a function's schema, or nil.
func NewParameters(schema json.RawMessage) *Parameters { return &Parameters{newDocument("", schema)} }

// Types returns the types that a parameter may have, and none if the schema does not say.
func (p *Parameters) Types(name string) []string {
	types, isKnown := p.schema.types[name]
	if !isKnown {
		types = p.schema.parameterTypes(name)
		p.schema.types[name] = types
	}
	return types
}

// Takes reports whether a parameter in XML that is spelled like a JSON value is that value, and not a string.
func (p *Parameters) Takes(name string, literal json.RawMessage) bool {
	types := valueTypes(p.Types(name))
	isAllowed := func(name string) bool { return hasType(literal, name) && (name != "string" || !types.isText()) }
	return !slices.Contains(types, "string") || slices.ContainsFunc(types, isAllowed)
}
