package constrain

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"
)

const (
	maxSchemaBytes = 1 << 20
	// maxSchemaDepth counts the levels of JSON, and also the references that lead from one to the next.
	maxSchemaDepth = 256
	// maxWarnings keeps a result small, whatever its schemas are.
	maxWarnings = 32
	shapeBytes  = int(unsafe.Sizeof(shape{}))
)

var (
	errNoValue  = errors.New("no JSON value satisfies the schema")
	errTooLarge = errors.New("the schema is too large")
)

// Policy says what a builder does about a schema that it cannot enforce in full.
type Policy int

const (
	// Refuse fails, and names the keyword.
	Refuse Policy = iota
	// Warn enforces the rest, and names the keyword in the grammar's warnings. A malformed schema still fails.
	Warn
	// Tolerate is Warn, but in place of a schema that would fail it takes one that allows anything.
	Tolerate
)

// Schema matches JSON that is valid under a JSON Schema, though not all such JSON: required properties come in the
// schema's order, and where properties are listed no others are made up. Messages call the schema by name.
func (b *Builder) Schema(name string, source json.RawMessage, next Node) Node {
	return b.schema(name, source, jsonValue, false, next)
}

// ObjectSchema is Schema for the arguments of a call, which are an object even if the schema does not say so.
func (b *Builder) ObjectSchema(name string, source json.RawMessage, next Node) Node {
	return b.schema(name, source, jsonValue, true, next)
}

func (b *Builder) schema(name string, source json.RawMessage, notation notation, isArguments bool, next Node) Node {
	if b.err != nil {
		return Never
	}
	nodes, warnings := len(b.nodes), len(b.warnings)
	retry := func(source json.RawMessage, isLoose bool) Node {
		b.truncate(nodes)
		b.warnings = b.warnings[:warnings]
		return b.compile(name, source, notation, isArguments, isLoose)
	}
	body := b.compile(name, source, notation, isArguments, false)
	if errors.Is(b.err, errTooLarge) { // if keywords that multiply cases are the cause, this names them
		body = retry(source, true)
	}
	if err := b.err; err != nil && b.Policy == Tolerate {
		body = retry(json.RawMessage("{}"), false)
		b.Warn(fmt.Sprintf("%s is not enforced: %v", name, err))
	}
	b.schemas = append(b.schemas, addedSchema{name, body, b.Policy})
	return b.call(body, next)
}

type addedSchema struct {
	name   string
	body   Node
	policy Policy
}

// checkSchemas names those that have no value for a reason that only the whole grammar shows, such as endless recursion.
func (b *Builder) checkSchemas(isLive func(Node) bool) error {
	for _, s := range b.schemas {
		switch {
		case isLive(s.body):
		case s.policy == Tolerate:
			b.Warn(fmt.Sprintf("%s: %v, so the function cannot be called", s.name, errNoValue))
		default:
			return fmt.Errorf("%s: %w", s.name, errNoValue)
		}
	}
	return nil
}

// truncate takes back the error, and all nodes but the first count.
func (b *Builder) truncate(count int) {
	isGone := func(body Node) bool { return body == Never || int(body) >= count }
	maps.DeleteFunc(b.shared, func(_ string, body Node) bool { return isGone(body) })
	maps.DeleteFunc(b.leaves.byRules, func(_ [sha256.Size]byte, l leaf) bool { return isGone(l.body) })
	b.nodes, b.err = b.nodes[:count], nil
}

// Omit reports a choice that cannot be written at all. That is an error, unless the policy is Tolerate.
func (b *Builder) Omit(reason string) {
	if b.Policy == Tolerate {
		b.Warn(reason)
	} else {
		b.fail("%s", reason)
	}
}

// Warn adds to the grammar's warnings.
func (b *Builder) Warn(warning string) {
	switch {
	case len(b.warnings) > maxWarnings || slices.Contains(b.warnings, warning):
	case len(b.warnings) == maxWarnings:
		b.warnings = append(b.warnings, "more keywords are not enforced")
	default:
		b.warnings = append(b.warnings, warning)
	}
}

// compiler turns one document into nodes.
type compiler struct {
	*Builder
	*document
	// isLoose leaves out the keywords that multiply shapes, for a schema that is too large with them.
	isLoose bool

	bodies         map[string]Node // of terms and of shapes
	unbuilt        []unbuiltBody
	contradictions map[string]bool

	// While the shapes of some terms are found:
	trail        []term // the schemas that have been entered
	applied      map[application][]shape
	probeDepth   int // above 0 the shapes only serve to find a contradiction, and so must lack no valid value
	settleDepth  int
	scratchBytes int
}

// bodyRules say which values a body matches, and how they are written.
type bodyRules struct {
	terms       []term
	notation    notation
	isArguments bool
	lookalikes  typeSet // of a tagged parameter
}

// unbuiltBody waits for its turn, so that only the shapes of one body are held at a time.
type unbuiltBody struct {
	bodyRules
	body Node
}

// compile returns the body for a whole schema.
func (b *Builder) compile(name string, source json.RawMessage, notation notation, isArguments, isLoose bool) Node {
	switch {
	case len(source) > maxSchemaBytes:
		return b.fail("%s has %d bytes, and the limit is %d", name, len(source), maxSchemaBytes)
	case !json.Valid(source):
		return b.fail("%s is not JSON", name)
	}
	c := &compiler{
		Builder: b, document: newDocument(name, source), isLoose: isLoose, bodies: map[string]Node{}, contradictions: map[string]bool{},
	}
	c.maxHeldBytes = readingBytesPerNode * cap(b.nodes)
	body := c.body(bodyRules{terms: []term{{value: c.root}}, notation: notation, isArguments: isArguments})
	for len(c.unbuilt) > 0 && !c.hasFailed() {
		last := c.unbuilt[len(c.unbuilt)-1]
		c.unbuilt, c.scratchBytes = c.unbuilt[:len(c.unbuilt)-1], 0
		c.heldBytes -= unbuiltBytes(last.terms)
		c.addChoice(last.body, c.choices(last.bodyRules))
	}
	if b.err == nil && (body == Never || b.nodes[body] == node{}) {
		return b.fail("%s: %w", name, errNoValue)
	}
	return body
}

func unbuiltBytes(terms []term) int {
	return int(unsafe.Sizeof(unbuiltBody{})) + len(terms)*int(unsafe.Sizeof(term{}))
}

// hasFailed reports whether there is an error, which it is to have spent the document's time or memory.
func (c *compiler) hasFailed() bool {
	if c.err == nil && (c.isSpent() || c.heldBytes+c.scratchBytes > c.maxHeldBytes) {
		c.fail("%s: %w: combining its keywords takes more than the limit for its size", c.root.name, errTooLarge)
	}
	return c.err != nil
}

func (c *compiler) refuse(at *value, format string, args ...any) {
	if c.err == nil {
		c.fail("%s: %s", at.path(), fmt.Sprintf(format, args...))
	}
}

func (c *compiler) refuseValue(keyword *value) {
	c.refuse(keyword.parent, "the keyword %.60q cannot have the value %.40s", keyword.name, keyword.source)
}

// gap names a keyword that is not enforced, or the keyword that holds a value which is not.
func (c *compiler) gap(v *value, reason string) {
	for v.parent != nil && (startsOf(v.name) == "" || v.parent.name == "properties") {
		v = v.parent
	}
	if v.parent == nil {
		c.gapAt(v, "$ref", reason) // only a reference leads to the root again
	} else {
		c.gapAt(v.parent, v.name, reason)
	}
}

func (c *compiler) gapAt(schema *value, keyword, reason string) {
	if c.Policy == Refuse {
		c.refuse(schema, "the keyword %q cannot be enforced: %.200s", keyword, reason)
		return
	}
	c.work += maxWarnings
	start := fmt.Sprintf("%s: the keyword %q is not enforced: ", schema.path(), keyword)
	if !slices.ContainsFunc(c.warnings, func(warning string) bool { return strings.HasPrefix(warning, start) }) {
		c.Warn(fmt.Sprintf("%s%.200s", start, reason))
	}
}

func (c *compiler) reportGaps(s shape) {
	for _, f := range c.factsOf(s) {
		if f.kind == factGap {
			c.gap(f.value, f.name)
		}
	}
}

// value matches a value for which all terms hold.
func (c *compiler) value(terms []term, notation notation, next Node) Node {
	return c.call(c.body(bodyRules{terms: terms, notation: notation}), next)
}

// body is value as a body, which is built once however often it is used.
func (c *compiler) body(rules bodyRules) Node {
	terms, isPossible := c.simplify(rules.terms)
	if !isPossible {
		return Never
	}
	rules.terms = terms
	bodies, key := c.bodies, fmt.Sprint("value ", rules.notation, rules.isArguments, rules.lookalikes)
	switch {
	case len(terms) == 0:
		bodies = c.shared // with the other schemas
	case len(terms) == 1 && terms[0].isLiteral && !terms[0].isNegated && !terms[0].is("[{"):
		key += " =" + string(terms[0].source)
	default:
		key += " :" + keyOf(terms)
	}
	body, isKnown := bodies[key]
	if !isKnown {
		body = c.Either()
		bodies[key], c.unbuilt = body, append(c.unbuilt, unbuiltBody{rules, body})
		c.heldBytes += mapEntryBytes + len(key) + unbuiltBytes(terms)
	}
	return body
}

// choices builds a body.
func (c *compiler) choices(u bodyRules) (either Node) {
	types, inner := u.notation.types(), u.notation
	if u.isArguments {
		types = typeObject
	}
	switch inner {
	case gemmaArguments:
		inner = gemmaValue
	case taggedMixed, taggedJSON:
		inner = jsonValue
	}
	shapes := c.shapesOf(u.terms)
	// A schema with properties and no type is meant for objects.
	if slices.ContainsFunc(shapes, c.isMeantForObjects) {
		for i, s := range shapes {
			if !s.isTyped && c.objectOf(c.factsOf(s)).listsProperties(0) {
				shapes[i].types &= typeObject
			}
		}
	}
	if u.notation == taggedText && slices.ContainsFunc(shapes, func(s shape) bool { return s.types&typeNull != 0 }) {
		u.lookalikes = 0 // a text that is read as null is valid too
	}
	var constants []string
	for _, s := range shapes {
		if s = s.only(types); s.types == 0 || c.hasFailed() {
			continue
		}
		c.reportGaps(s)
		if u.notation == taggedText || u.notation == taggedMixed || u.notation == taggedString {
			constants = append(constants, pythonConstants(s)...)
			if s.types&typeString != 0 {
				texts, free := c.taggedStrings(s.only(typeString), u)
				constants, either = append(constants, texts...), c.or(either, free)
				s.types &^= typeString
			}
		}
		texts, _ := c.constants(s, inner)
		constants = append(constants, texts...)
		either = c.or(either, c.scalars(s, inner, back))
		if s.types&typeArray != 0 {
			either = c.or(either, c.container(s.only(typeArray), u, func(facts []*fact) Node { return c.arrayOf(facts).build(inner) }))
		}
		if s.types&typeObject != 0 {
			build := func(facts []*fact) Node { return c.objectOf(facts).build(inner, u.isArguments) }
			either = c.or(either, c.container(s.only(typeObject), u, build))
		}
	}
	slices.Sort(constants)
	return c.or(either, c.byPrefix(slices.Compact(constants), marks{}, func(int) Node { return back }))
}

func (c *compiler) isMeantForObjects(s shape) bool {
	return !s.isTyped && s.types&typeObject != 0 && c.objectOf(c.factsOf(s)).listsProperties(0)
}

// container builds the arrays or the objects of a shape, once for all shapes with the same facts about them. So a
// definition that many choices refer to is built once.
func (c *compiler) container(s shape, u bodyRules, build func(facts []*fact) Node) Node {
	facts := c.factsOf(s)
	key := fmt.Append(nil, s.types, " ", u.notation, u.isArguments)
	for _, f := range facts {
		if f.kind == factLength || f.kind == factValues || f.kind == factGap {
			continue
		}
		key = append(key, byte(f.kind))
		for _, n := range []int{f.least, f.most, f.index, len(f.name)} {
			key = binary.AppendVarint(key, int64(n))
		}
		if key = append(key, f.name...); f.value == nil {
			key = append(key, 0)
		} else {
			key = f.appendKey(key)
		}
	}
	body, isKnown := c.bodies[string(key)]
	if !isKnown {
		body = build(facts)
		c.bodies[string(key)] = body
		c.heldBytes += mapEntryBytes + len(key)
	}
	return body
}
