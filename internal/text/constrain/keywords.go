package constrain

import (
	"errors"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
)

// startsOf returns the bytes that a keyword's value may start with, or "" if the keyword is an annotation. As the
// standard says, unknown keywords are annotations.
func startsOf(keyword string) string {
	switch keyword {
	case "const":
		return `"[{tfn` + startsNumber
	case "type":
		return `"[`
	case "$ref", "$dynamicRef", "$recursiveRef", "pattern", "format":
		return `"`
	case "enum", "allOf", "anyOf", "oneOf", "prefixItems":
		return "["
	case "required": // draft 3 has it in the property's schema, as a boolean
		return "[tf"
	case "properties", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas":
		return "{"
	case "not", "if", "then", "else", "additionalProperties", "propertyNames", "additionalItems", "contains",
		"unevaluatedProperties", "unevaluatedItems":
		return startsSchema
	case "items":
		return startsSchema + "["
	case "uniqueItems":
		return "tf"
	case "exclusiveMinimum", "exclusiveMaximum": // booleans in draft 4
		return startsNumber + "tf"
	case "minimum", "maximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains",
		"minProperties", "maxProperties":
		return startsNumber
	}
	return ""
}

// assertions yields the keywords of a schema that say which values are valid, as they were written.
func (c *compiler) assertions(schema *value) iter.Seq[*value] {
	return func(yield func(*value) bool) {
		if c.hidesSiblings(schema) {
			yield(schema.get("$ref"))
			return
		}
		c.work += len(schema.items())
		for _, keyword := range schema.all {
			starts := startsOf(keyword.name)
			switch {
			case starts == "" || keyword.is("n") && keyword.name != "const": // generators write null for what is not set
			case !keyword.is(starts) || keyword.is(startsNumber) && keyword.number() == nil:
				c.refuseValue(keyword)
			case !yield(keyword):
				return
			}
		}
	}
}

func (c *compiler) countAssertions(schema *value) (count int) {
	for range c.assertions(schema) {
		count++
	}
	return count
}

// subschema returns a keyword's schema, or nil.
func subschema(schema *value, keyword string) *value {
	if inner := schema.get(keyword); inner.is(startsSchema) {
		return inner
	}
	return nil
}

func (c *compiler) count(keyword *value) int {
	n, _ := strconv.ParseFloat(string(keyword.source), 64)
	if n < 0 || n != math.Trunc(n) {
		c.refuse(keyword.parent, "the keyword %q must be a whole number from 0", keyword.name)
	}
	return int(min(max(n, 0), 1<<30))
}

// countFact returns the fact of a keyword such as minItems, and the type that it speaks of.
func (c *compiler) countFact(keyword *value) (fact, typeSet) {
	f := fact{term: term{value: keyword}, span: span{0, c.count(keyword)}}
	if strings.HasPrefix(keyword.name, "min") {
		f.span = span{f.most, Unbounded}
	}
	switch keyword.name[len("min"):] {
	case "Length":
		f.kind = factLength
		return f, typeString
	case "Items":
		f.kind = factItemCount
		return f, typeArray
	}
	f.kind = factMemberCount
	return f, typeObject
}

func (c *compiler) containsFact(keyword *value) fact {
	f := fact{kind: factContains, term: term{value: keyword}, span: span{1, Unbounded}}
	if least := keyword.parent.get("minContains"); least.is(startsNumber) {
		f.least = c.count(least)
	}
	if most := keyword.parent.get("maxContains"); most.is(startsNumber) {
		f.most = c.count(most)
	}
	return f
}

// listOf yields the items of an array, or any other value itself.
func listOf(v *value) iter.Seq2[int, *value] {
	if v.is("[") {
		return v.all
	}
	return func(yield func(int, *value) bool) { yield(0, v) }
}

func (c *compiler) typesOf(keyword *value) (types typeSet) {
	for _, name := range listOf(keyword) {
		if typeNamed(name.text()) == 0 {
			c.refuse(keyword.parent, `%.40s is not a "type"`, name.source)
		}
		types |= typeNamed(name.text())
	}
	return types
}

// namesOf yields the strings of an array, such as that of required.
func (c *compiler) namesOf(array *value) iter.Seq[string] {
	return func(yield func(string) bool) {
		c.work += len(array.items())
		for _, name := range array.all {
			if !name.is(`"`) {
				c.refuseValue(array)
			} else if !yield(name.text()) {
				return
			}
		}
	}
}

// application is a term that is applied to a shape.
type application struct {
	shape
	term
}

// apply returns the shapes of those values of s for which a term holds.
func (c *compiler) apply(s shape, t term) []shape {
	switch {
	case t.isNegated:
		s.pending = c.push(fact{kind: factExcluded, term: t.negated()}, s.pending)
		return some(s)
	case t.isLiteral:
		return c.applyValues(s, t)
	}
	return c.enter(s, t, func() []shape {
		shapes := some(s)
		for _, isFirstPass := range []bool{true, false} { // the first has the keywords that rule out most cases of the others
			for keyword := range c.assertions(t.value) {
				if isFirstPass == (keyword.name == "type" || keyword.name == "required") {
					shapes = c.each(shapes, keyword, func(s shape) []shape { return c.applyKeyword(s, keyword) })
				}
			}
		}
		for _, name := range []string{"unevaluatedProperties", "unevaluatedItems"} {
			if keyword := subschema(t.value, name); keyword != nil && !c.hidesSiblings(t.value) {
				f := fact{kind: factUnevaluated, term: term{value: keyword}, index: int(s.factCount)}
				shapes = c.each(shapes, keyword, func(s shape) []shape { return some(c.with(s, f)) })
			}
		}
		return shapes
	})
}

// enter calls work for a schema that is an object, unless the answer is known.
func (c *compiler) enter(s shape, t term, work func() []shape) []shape {
	c.work += 1 + len(c.trail)/8
	switch {
	case s.types == 0 || c.hasFailed() || slices.Contains(c.trail, t): // a schema that only leads to itself has no value
		return nil
	case !t.is(startsSchema):
		c.refuse(t.value, "a schema must be an object, true or false")
		return nil
	case len(c.trail) > maxSchemaDepth || t.depth() > maxSchemaDepth:
		c.refuse(t.value, "schemas are nested deeper than %d levels", maxSchemaDepth)
		return nil
	case t.is("tf"):
		if t.is("t") == t.isNegated {
			return nil
		}
		return some(s)
	}
	c.trail = append(c.trail, t)
	shapes := work()
	c.trail = c.trail[:len(c.trail)-1]
	return shapes
}

func (c *compiler) applyKeyword(s shape, keyword *value) []shape {
	t, schema := term{value: keyword}, keyword.parent
	switch keyword.name {
	case "type":
		s.isTyped = true
		return some(s.only(c.typesOf(keyword)))
	case "const":
		return c.applyValues(s, term{value: keyword, isLiteral: true})
	case "enum":
		return c.applyValues(s, t)
	case "$ref", "$dynamicRef", "$recursiveRef":
		return c.follow(s, t, c.apply)
	case "allOf":
		shapes := some(s)
		for _, part := range keyword.all {
			shapes = c.each(shapes, keyword, func(s shape) []shape { return c.apply(s, term{value: part}) })
		}
		return shapes
	case "anyOf", "oneOf":
		return c.applyChoice(s, keyword)
	case "not":
		return c.apply(s, t.negated())
	case "if":
		return c.applyCondition(s, keyword)
	case "dependencies", "dependentRequired", "dependentSchemas":
		return c.applyDependencies(s, keyword)
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		f, _ := c.countFact(keyword)
		s = c.with(s, f)
	case "contains":
		s = c.with(s, c.containsFact(keyword))
	case "properties", "patternProperties", "additionalProperties":
		if keyword == firstOf(schema, "properties", "patternProperties", "additionalProperties") {
			s = c.with(s, fact{kind: factProperties, term: term{value: schema}})
		}
	case "prefixItems", "items":
		if keyword == firstOf(schema, "prefixItems", "items") {
			s = c.with(s, fact{kind: factItems, term: term{value: schema}})
		}
	case "multipleOf":
		if keyword.number().Sign() <= 0 {
			c.refuseValue(keyword)
		}
		fallthrough
	case "pattern", "format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "required", "propertyNames", "uniqueItems":
		if keyword.name == "format" && c.isLocalTime(keyword) {
			return some(c.withGap(s, keyword, "the pattern allows no time of RFC 3339, which has seconds and an offset"))
		}
		s = c.with(s, fact{kind: factKeyword, term: t})
	}
	return some(s)
}

// firstOf returns the first of the keywords that is set. It stands for all, since they are read together.
func firstOf(schema *value, keywords ...string) *value {
	for _, name := range keywords {
		if keyword := schema.get(name); keyword != nil && !keyword.is("n") {
			return keyword
		}
	}
	return nil
}

// follow refines a shape by the target of a reference. It remembers the result, since references may meet again.
func (c *compiler) follow(s shape, reference term, refine func(shape, term) []shape) []shape {
	target, err := c.target(reference.value)
	if errors.Is(err, errNoTarget) {
		c.refuse(reference.parent, "the keyword %q points to nothing in this schema (found %.80s)", reference.name, reference.source)
	}
	if err != nil {
		return some(c.withGap(s, reference.value, err.Error()))
	}
	key := application{s, term{value: target, isNegated: reference.isNegated}}
	shapes, isKnown := c.applied[key]
	if !isKnown {
		shapes = refine(s, term{value: target})
		if c.applied == nil {
			c.applied = map[application][]shape{}
		}
		c.applied[key] = shapes
		c.scratchBytes += 2*mapEntryBytes + shapeBytes*len(shapes)
	}
	c.work += len(shapes)
	return slices.Clip(shapes)
}

// valuesOf yields the values of enum, or a literal.
func valuesOf(t term) iter.Seq2[int, *value] {
	if t.isLiteral {
		return func(yield func(int, *value) bool) { yield(0, t.value) }
	}
	return t.all
}

// applyValues gives one shape for all scalars, and one for each array or object.
func (c *compiler) applyValues(s shape, t term) (shapes []shape) {
	s.isTyped = true
	var scalars typeSet
	for _, v := range valuesOf(t) {
		c.work++
		if !v.is("[{") {
			scalars |= typeOf(v)
		} else if v.depth() > maxSchemaDepth {
			c.refuse(v, "a value is nested deeper than %d levels", maxSchemaDepth)
		} else if s.types&typeOf(v) != 0 {
			shapes = append(shapes, c.with(s.only(typeOf(v)), fact{kind: factLiteral, term: term{value: v, isLiteral: true}}))
		}
	}
	return append(shapes, some(c.with(s.only(scalars), fact{kind: factValues, term: t}))...)
}

// maxMixedChoices is the most choices of anyOf whose properties may be mixed in one object, as in "at least one of these".
// A longer list is a union of types, and so is one of references.
const maxMixedChoices = 8

func (c *compiler) applyChoice(s shape, keyword *value) (shapes []shape) {
	mayOverlap := keyword.name == "oneOf" && !c.areDistinct(s, keyword)
	if mayOverlap && c.isLoose {
		s, mayOverlap = c.withGap(s, keyword, reasonTooMany), false
	}
	for i, choice := range keyword.all {
		chosen := s
		if mayOverlap {
			chosen.pending = c.push(fact{kind: factOtherChoices, term: term{value: keyword}, index: i}, s.pending)
		}
		if keyword.name == "anyOf" && len(keyword.items()) <= maxMixedChoices && choice.get("properties").is("{") {
			chosen = c.with(chosen, fact{kind: factOtherProperties, term: term{value: keyword}})
		}
		shapes = append(shapes, c.apply(chosen, term{value: choice})...)
	}
	return c.possible(shapes)
}

// areDistinct spares comparing each pair of choices, where they are an enum with labels or a discriminated union.
func (c *compiler) areDistinct(s shape, choices *value) bool {
	if c.haveDistinctConstants(choices, func(choice *value) *value { return choice }) {
		return true
	}
	for name := range c.namesOf(c.behindReferences(&choices.items()[0]).get("required")) {
		if c.haveDistinctConstants(choices, func(choice *value) *value {
			isObject := s.types == typeObject || choice.get("type").text() == "object"
			if !isObject || !slices.Contains(slices.Collect(c.namesOf(choice.get("required"))), name) {
				return nil
			}
			return c.behindReferences(choice.get("properties").get(name))
		}) {
			return true
		}
	}
	return false
}

// haveDistinctConstants reports whether a part of each choice lists scalars that no other does.
func (c *compiler) haveDistinctConstants(choices *value, partOf func(choice *value) *value) bool {
	seen := map[string]bool{}
	for _, choice := range choices.all {
		choice = c.behindReferences(choice)
		part := partOf(choice)
		listed := term{value: part.get("enum")}
		if constant := part.get("const"); constant != nil {
			listed = term{value: constant, isLiteral: true}
		}
		if !listed.isLiteral && !listed.is("[") || c.hidesSiblings(choice) || c.hidesSiblings(part) {
			return false
		}
		for _, v := range valuesOf(listed) {
			c.work++
			if v.is("[{") || seen[v.canonical()] {
				return false
			}
			seen[v.canonical()] = true
		}
	}
	return true
}

func (c *compiler) applyCondition(s shape, condition *value) (shapes []shape) {
	then, otherwise := subschema(condition.parent, "then"), subschema(condition.parent, "else")
	switch {
	case then == nil && otherwise == nil:
		return some(s)
	case c.isLoose:
		return some(c.withGap(s, condition, reasonTooMany))
	}
	for i, outcome := range []*value{then, otherwise} {
		if i == 1 {
			s = s.only(c.typesThatCanFail(s, term{value: condition}))
		}
		cases := c.apply(s, term{value: condition, isNegated: i == 1})
		if outcome != nil {
			cases = c.each(cases, outcome, func(s shape) []shape { return c.apply(s, term{value: outcome}) })
		}
		shapes = append(shapes, cases...)
	}
	return c.possible(shapes)
}

func (c *compiler) applyDependencies(s shape, keyword *value) []shape {
	shapes := some(s)
	for _, dependency := range keyword.all {
		shapes = c.each(shapes, keyword, func(s shape) []shape {
			switch {
			case dependency.is(`["`):
				return some(c.with(s, fact{kind: factDependency, term: term{value: dependency}}))
			case c.isLoose:
				return c.withGaps(some(s), keyword)
			}
			present := c.apply(c.withMember(s, dependency.name, term{}), term{value: dependency})
			return c.possible(append(present, c.withoutMember(s, dependency.name, keyword)))
		})
	}
	return shapes
}

// withMember returns the objects of s that have a member, for which t holds unless it is the zero term.
func (c *compiler) withMember(s shape, name string, t term) shape {
	return c.with(s.only(typeObject), fact{kind: factMember, name: name, term: t})
}

func (c *compiler) withoutMember(s shape, name string, cause *value) shape {
	return c.with(s, fact{kind: factAbsent, name: name, term: term{value: cause}})
}
