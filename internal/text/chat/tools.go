package chat

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/callform"
)

// listTools tells a model whose template has no place for tools about them, in the system message.
func (a *adapter) listTools(messages []jinja.Value, tools jinja.Value) []jinja.Value {
	if len(messages) == 0 || !isInstruction(messages[0]) {
		messages = slices.Insert(messages, 0, newMessage("system", ""))
	}
	set(messages[0], "content", strings.TrimSpace(contentOf(messages[0])+"\n\nYou may call these tools:\n"+asJSON(tools)+
		"\nTo call one, write "+a.write(callform.Call{Name: "NAME", QuotedName: "NAME", Arguments: "{…}"})))
	return messages
}

// describeSchemas serves templates that write a summary of each tool, as gpt-oss's and Gemma 4's do. A keyword that the
// summary leaves out, or shows only in part, is added as JSON to the description of its parameter or its tool. To find
// those, it renders a copy of the tools that has a numbered tag in place of each text, and looks for the tags.
func (a *adapter) describeSchemas(tools jinja.Value) {
	var t tagger
	var tagged []jinja.Value
	for _, tool := range items(tools) {
		if function := field(tool, "function"); function.IsDict() {
			tagged = append(tagged, t.tool(function))
		}
	}
	if t.count == 0 {
		return
	}
	variables := map[string]jinja.Value{
		"messages": jinja.NewList([]jinja.Value{newMessage("user", "a")}), "tools": jinja.NewList(tagged),
	}
	prompt, _ := a.run(variables, Conversation{}, a.input.bytes) // after an error, no tag is shown
	isShown := make([]bool, t.count)
	for _, match := range schemaTags.FindAllStringSubmatch(prompt, -1) {
		if n, err := strconv.Atoi(match[1]); err == nil && n < t.count {
			isShown[n] = true
		}
	}
	for _, owner := range t.owners {
		lost := jinja.NewDict()
		for _, k := range owner.keywords {
			if slices.Contains(isShown[k.firstTag:k.endTag], false) {
				lost.AsDict().Set(k.name, k.value)
			}
		}
		if lost.IsTruthy() {
			set(owner.described, "description", strings.TrimSpace(text(owner.described, "description")+" (JSON Schema: "+asJSON(lost)+")"))
		}
	}
}

var schemaTags = regexp.MustCompile(`@(\d+)@`)

// tagger copies schemas, and remembers which tags belong to which keyword.
type tagger struct {
	count  int
	owners []keywordOwner
}

// keywordOwner is a tool or one of its parameters.
type keywordOwner struct {
	described jinja.Value // the object with the description
	keywords  []keyword
}

type keyword struct {
	name             string
	value            jinja.Value
	firstTag, endTag int
}

func (t *tagger) tag() string {
	t.count++
	return "@" + strconv.Itoa(t.count-1) + "@"
}

// tool returns the tagged copy of a function. It also gives the original what a summary needs: a description, and an
// object as the schema of each parameter.
func (t *tagger) tool(function jinja.Value) jinja.Value {
	if !field(function, "description").IsString() {
		set(function, "description", "")
	}
	parameters := field(function, "parameters")
	properties, tagged := field(parameters, "properties"), jinja.NewDict()
	if properties.IsDict() {
		for _, name := range properties.AsDict().Keys {
			schema := field(properties, name)
			if !schema.IsDict() {
				isForbidden := schema.IsBool() && !schema.IsTruthy()
				schema = jinja.NewDict()
				if isForbidden {
					schema.AsDict().Set("not", jinja.NewDict())
				}
				properties.AsDict().Set(name, schema)
			}
			tagged.AsDict().Set(name, t.own(schema, schema, "description"))
		}
	}
	copied, tool := jinja.NewDict(), jinja.NewDict()
	set(copied, "name", "f")
	set(copied, "description", "")
	copied.AsDict().Set("parameters", t.own(function, parameters, "properties"))
	field(copied, "parameters").AsDict().Set("properties", tagged)
	set(tool, "type", "function")
	tool.AsDict().Set("function", copied)
	return tool
}

// own tags all keywords of a schema but one, and notes whose description is to hold those that are lost.
func (t *tagger) own(described, schema jinja.Value, except string) jinja.Value {
	owner, tagged := keywordOwner{described: described}, jinja.NewDict()
	if !schema.IsDict() {
		return tagged
	}
	for _, name := range schema.AsDict().Keys {
		if name != except {
			first, value := t.count, field(schema, name)
			tagged.AsDict().Set(name, t.keyword(name, value))
			owner.keywords = append(owner.keywords, keyword{name, value, first, t.count})
		}
	}
	t.owners = append(t.owners, owner)
	return tagged
}

// keyword tags a keyword's value. It leaves what steers the template, and what tells the model nothing.
func (t *tagger) keyword(name string, value jinja.Value) jinja.Value {
	switch {
	case slices.Contains([]string{"type", "required", "nullable", "title", "$schema", "$id", "$comment"}, name),
		name == "additionalProperties" && value.IsBool(), value.IsNone(),
		name == "items" && value.IsBool() && value.IsTruthy():
		return value
	case name == "items" && value.IsDict():
		return t.schema(value)
	case name == "properties" && value.IsDict():
		return mapDict(value, func(key string, schema jinja.Value) (string, jinja.Value) { return key + t.tag(), t.schema(schema) })
	}
	return t.all(value)
}

func (t *tagger) schema(schema jinja.Value) jinja.Value {
	if !schema.IsDict() {
		return t.all(schema)
	}
	return mapDict(schema, func(name string, value jinja.Value) (string, jinja.Value) { return name, t.keyword(name, value) })
}

// all tags every text in a value. Of an enum's many, the first stands for all.
func (t *tagger) all(value jinja.Value) jinja.Value {
	switch {
	case value.IsDict() && value.IsTruthy():
		return mapDict(value, func(key string, item jinja.Value) (string, jinja.Value) { return key, t.all(item) })
	case value.IsList() && value.IsTruthy():
		var tagged []jinja.Value
		for i, item := range items(value) {
			if i == 0 || item.IsDict() {
				tagged = append(tagged, t.all(item))
			}
		}
		return jinja.NewList(tagged)
	}
	return jinja.NewString(t.tag())
}

func mapDict(dict jinja.Value, change func(key string, value jinja.Value) (string, jinja.Value)) jinja.Value {
	changed := jinja.NewDict()
	for _, key := range dict.AsDict().Keys {
		changed.AsDict().Set(change(key, field(dict, key)))
	}
	return changed
}
