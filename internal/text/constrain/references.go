package constrain

import (
	"errors"
	"net/url"
	"strconv"
	"strings"
)

var (
	errNoTarget      = errors.New("it points to nothing in this schema")
	errOtherDocument = errors.New("it points to another document")
	errDynamic       = errors.New("its target depends on the way to it")
)

// target returns the schema that $ref, $dynamicRef or $recursiveRef points to.
func (d *document) target(reference *value) (*value, error) {
	if target := d.targets[reference]; target != nil {
		return target, nil
	}
	address, fragment, _ := strings.Cut(reference.text(), "#")
	if unescaped, err := url.PathUnescape(fragment); err == nil {
		fragment = unescaped
	}
	resource := d.resourceOf(reference.parent)
	if address != "" {
		if resource = d.lookUp(resolveURL(d.urlOf(resource), address)); resource == nil {
			return nil, errOtherDocument
		}
	}
	target := d.within(resource, fragment)
	if target == nil && address == "" { // many schemas give their parts an id, and do not mean it to change references
		target = d.within(d.root, fragment)
	}
	switch {
	case target == nil:
		return nil, errNoTarget
	case reference.name != "$ref" && d.hasRival(target):
		return nil, errDynamic
	}
	d.targets[reference] = target
	d.heldBytes += mapEntryBytes
	return target, nil
}

// within follows a JSON Pointer or an anchor, and returns nil if it leads nowhere.
func (d *document) within(at *value, fragment string) *value {
	if fragment != "" && fragment[0] != '/' {
		return d.lookUp(d.urlOf(at) + "#" + fragment)
	}
	steps := strings.SplitN(fragment, "/", maxSchemaDepth+2)
	if len(steps) > maxSchemaDepth+1 {
		return nil
	}
	for _, step := range steps[1:] {
		index, _ := strconv.Atoi(step)
		if at.is("[") && strconv.Itoa(index) == step && 0 <= index && index < len(at.items()) {
			at = &at.items()[index]
		} else {
			at = at.get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
		}
	}
	return at
}

// hidesSiblings reports whether a schema has a $ref beside which, as in the drafts before 2019, nothing counts.
func (d *document) hidesSiblings(schema *value) bool {
	return d.draft < 2019 && schema.get("$ref").is(`"`)
}

// idOf returns the two parts of a schema's id.
func (d *document) idOf(schema *value) (address, anchor string) {
	id := schema.get("$id")
	if id == nil && d.draft <= 4 {
		id = schema.get("id")
	}
	if id == nil || schema != d.root && d.hidesSiblings(schema) {
		return "", ""
	}
	address, anchor, _ = strings.Cut(id.text(), "#")
	return address, anchor
}

// resourceOf returns the nearest schema around a value that has a URL of its own.
func (d *document) resourceOf(v *value) *value {
	for ; v.parent != nil; v = v.parent {
		if address, _ := d.idOf(v); address != "" {
			break
		}
	}
	return v
}

func (d *document) urlOf(resource *value) string {
	base := "schema:///"
	if resource.parent != nil {
		base = d.urlOf(d.resourceOf(resource.parent))
	}
	address, _ := d.idOf(resource)
	d.work += 16 + (len(base)+len(address))/8
	return resolveURL(base, address)
}

func resolveURL(base, address string) string {
	from, err := url.Parse(base)
	if err != nil || address == "" {
		return base
	}
	to, err := from.Parse(address)
	if err != nil {
		return address
	}
	return to.String()
}

func (d *document) lookUp(address string) *value {
	if d.named == nil {
		d.named = map[string]*value{}
		d.index(d.root, "schema:///", 0)
	}
	return d.named[address]
}

// index adds a schema and those within it to named.
func (d *document) index(schema *value, base string, depth int) {
	const maxURLBytes = 2048
	name := func(address string) {
		if d.named[address] == nil && len(address) <= maxURLBytes {
			d.named[address] = schema
			d.heldBytes += mapEntryBytes + len(address)
		}
	}
	if !schema.is("{") || depth > maxSchemaDepth || len(base) > maxURLBytes || d.isSpent() {
		return
	}
	address, anchor := d.idOf(schema)
	if address != "" || schema == d.root {
		base = resolveURL(base, address)
		name(base)
	}
	for _, anchor := range []string{anchor, schema.get("$anchor").text(), schema.get("$dynamicAnchor").text()} {
		if anchor != "" {
			name(base + "#" + anchor)
		}
	}
	for _, member := range schema.all {
		switch member.name {
		case "properties", "patternProperties", "$defs", "definitions", "dependencies", "dependentSchemas":
			for _, inner := range member.all {
				d.index(inner, base, depth+2)
			}
		case "allOf", "anyOf", "oneOf", "prefixItems", "items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then",
			"else", "additionalProperties", "unevaluatedProperties", "propertyNames":
			for _, inner := range listOf(member) {
				d.index(inner, base, depth+1)
			}
		}
	}
}

// hasRival reports whether a dynamic reference to target could lead to another schema.
func (d *document) hasRival(target *value) bool {
	anchor, isRecursive := target.get("$dynamicAnchor").text(), target.get("$recursiveAnchor").is("t")
	d.lookUp("")
	d.work += len(d.named)
	for _, other := range d.named {
		if other != target && (anchor != "" && other.get("$dynamicAnchor").text() == anchor ||
			isRecursive && other.get("$recursiveAnchor").is("t")) {
			return true
		}
	}
	return false
}
