package constrain

import "slices"

const reasonNegated = `it must not hold, as within "not", "if" or "oneOf"`

// settle works off the pending exclusions of a shape.
func (c *compiler) settle(s shape) []shape {
	if s.pending == nil {
		return some(s)
	}
	f := s.pending
	s.pending = f.older
	if c.isLoose {
		return c.settle(c.withGap(s, f.value, reasonTooMany))
	}
	if c.settleDepth > maxSchemaDepth { // exclusions that lead to themselves
		s.pending = nil
		return some(c.withGap(s, f.value, reasonTooMany))
	}
	shapes := some(s)
	switch {
	case f.kind == factExcluded:
		shapes = c.exclude(s, f.term)
	case c.probeDepth == 0: // a probe may allow too much, and is quicker so
		for i, other := range f.all {
			if i != f.index {
				shapes = c.each(shapes, f.value, func(s shape) []shape { return c.exclude(s, term{value: other}) })
			}
		}
	}
	c.settleDepth++
	defer func() { c.settleDepth-- }()
	return c.each(shapes, f.value, c.settle)
}

// exclude returns the shapes of those values of s for which t does not hold.
func (c *compiler) exclude(s shape, t term) []shape {
	var overlap typeSet
	scratchBytes, applied := c.scratchBytes, c.applied
	c.applied = nil
	for _, both := range c.possible(c.apply(s, t)) {
		overlap |= both.types
	}
	c.scratchBytes, c.applied = scratchBytes, applied
	if overlap == 0 {
		return some(s)
	}
	shapes := c.possible(c.negate(s.only(overlap), t))
	if c.probeDepth == 0 {
		shapes = c.likeliest(s, shapes)
	}
	return append(some(s.only(^overlap)), shapes...)
}

// typesThatCanFail leaves out the types of s for all of whose values t is proved to hold.
func (c *compiler) typesThatCanFail(s shape, t term) (types typeSet) {
	if c.probeDepth == maxProbeDepth {
		return s.types
	}
	scratchBytes, applied := c.scratchBytes, c.applied
	c.probeDepth, c.applied = c.probeDepth+1, nil
	for _, way := range c.negate(s, t) {
		types |= way.types
	}
	c.probeDepth, c.scratchBytes, c.applied = c.probeDepth-1, scratchBytes, applied
	return types
}

// likeliest drops those ways for s to fail a schema that a model would not take: by making up a property, or by one
// that cannot be enforced. They stay if there is no other way.
func (c *compiler) likeliest(s shape, ways []shape) []shape {
	names, isOpen := c.objectOf(c.factsOf(s)).names()
	isUnlisted := func(f *fact, kind factKind) bool {
		c.work += len(names) / 16
		return f.kind == kind && !isOpen && !slices.Contains(names, f.name)
	}
	var likely []shape
	for _, way := range ways {
		added := c.factsOf(way)[s.factCount:]
		if len(added) == 1 && way.pending == s.pending && isUnlisted(added[0], factAbsent) {
			// It holds for every object that would be written, so no other way for objects is needed.
			likely = some(way)
			for _, other := range ways {
				likely = append(likely, some(other.only(^typeObject))...)
			}
			return likely
		}
		if !slices.ContainsFunc(added, func(f *fact) bool { return f.kind == factGap || isUnlisted(f, factMember) }) {
			likely = append(likely, way)
		}
	}
	if len(likely) == 0 {
		return ways
	}
	return likely
}

// negate returns a shape for each way in which a value of s can fail t. The ways may overlap.
func (c *compiler) negate(s shape, t term) []shape {
	if t.isLiteral {
		return c.negateValues(s, t)
	}
	return c.enter(s, t.negated(), func() (ways []shape) {
		for keyword := range c.assertions(t.value) {
			ways = append(ways, c.negateKeyword(s, keyword)...)
		}
		return slices.DeleteFunc(ways, func(way shape) bool { return way.types == 0 })
	})
}

func (c *compiler) negateAll(shapes []shape, keyword *value) []shape {
	for _, choice := range keyword.all {
		shapes = c.each(shapes, keyword, func(s shape) []shape { return c.exclude(s, term{value: choice}) })
	}
	return shapes
}

func (c *compiler) negateKeyword(s shape, keyword *value) (ways []shape) {
	t, schema := term{value: keyword}, keyword.parent
	opposite := func(types typeSet) []shape {
		return some(c.with(s.only(types), fact{kind: factKeyword, term: t.negated()}))
	}
	switch keyword.name {
	case "type":
		return some(s.only(^c.typesOf(keyword)))
	case "const":
		return c.negateValues(s, term{value: keyword, isLiteral: true})
	case "enum":
		return c.negateValues(s, t)
	case "$ref", "$dynamicRef", "$recursiveRef":
		return c.follow(s, t.negated(), c.negate)
	case "not":
		return c.apply(s, t)
	case "allOf":
		for _, part := range keyword.all {
			ways = append(ways, c.negate(s, term{value: part})...)
		}
	case "anyOf":
		return c.negateAll(some(s), keyword)
	case "oneOf": // none holds, or two do
		ways = c.negateAll(some(s), keyword)
		for i, one := range keyword.all {
			for _, first := range c.possible(c.apply(s, term{value: one})) {
				for j := range i {
					ways = append(ways, c.possible(c.apply(first, term{value: &keyword.items()[j]}))...)
				}
			}
		}
	case "then", "else":
		if condition := subschema(schema, "if"); condition != nil {
			cases := c.apply(s, term{value: condition, isNegated: keyword.name == "else"})
			return c.each(cases, keyword, func(s shape) []shape { return c.negate(s, t) })
		}
	case "pattern":
		return opposite(typeString)
	case "format":
		if isKnownFormat(keyword.text()) {
			return opposite(typeString)
		}
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		if keyword.name == "multipleOf" && keyword.number().Sign() <= 0 {
			c.refuseValue(keyword)
		} else if keyword.is(startsNumber) {
			return opposite(typeNumber)
		}
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		f, types := c.countFact(keyword)
		return c.outside(s.only(types), f)
	case "contains":
		return c.outside(s.only(typeArray), c.containsFact(keyword))
	case "prefixItems", "items":
		if keyword == firstOf(schema, "prefixItems", "items") {
			return c.negateItems(s.only(typeArray), schema)
		}
	case "uniqueItems", "unevaluatedItems", "unevaluatedProperties":
		types, saysNothing := typeArray, keyword.is("t") != (keyword.name == "uniqueItems")
		if keyword.name == "unevaluatedProperties" {
			types = typeObject
		}
		if !saysNothing {
			return some(c.withGap(s.only(types), keyword, reasonNegated))
		}
	default:
		return c.negateMembers(s.only(typeObject), keyword)
	}
	return ways
}

// outside returns the ways to have a count below or above the span of a fact.
func (c *compiler) outside(s shape, f fact) (ways []shape) {
	within := f.span
	if within.least > 0 {
		f.span = span{0, within.least - 1}
		ways = append(ways, c.with(s, f))
	}
	if within.most != Unbounded {
		f.span = span{within.most + 1, Unbounded}
		ways = append(ways, c.with(s, f))
	}
	return ways
}

func (c *compiler) negateItems(s shape, schema *value) (ways []shape) {
	leading, rest := itemSchemas(schema)
	for i, item := range leading.all {
		ways = append(ways, c.with(s, fact{kind: factItem, index: i, term: term{value: item, isNegated: true}}))
	}
	if rest != nil {
		t := term{value: rest, isNegated: true}
		ways = append(ways, c.with(s, fact{kind: factContains, term: t, index: len(leading.items()), span: span{1, Unbounded}}))
	}
	return ways
}

func (c *compiler) negateMembers(s shape, keyword *value) (ways []shape) {
	if s.types == 0 {
		return nil
	}
	switch keyword.name {
	case "required":
		for name := range c.namesOf(keyword) {
			ways = append(ways, c.withoutMember(s, name, keyword))
		}
	case "properties":
		for _, property := range keyword.all {
			ways = append(ways, c.withMember(s, property.name, term{value: property, isNegated: true}))
			if property.get("required").is("t") {
				ways = append(ways, c.withoutMember(s, property.name, keyword))
			}
		}
	case "dependencies", "dependentRequired", "dependentSchemas":
		for _, dependency := range keyword.all {
			present := c.withMember(s, dependency.name, term{})
			if !dependency.is(`["`) {
				ways = append(ways, c.negate(present, term{value: dependency})...)
				continue
			}
			for _, name := range listOf(dependency) {
				ways = append(ways, c.withoutMember(present, name.text(), keyword))
			}
		}
	case "patternProperties", "additionalProperties", "propertyNames":
		return c.negateByAnyMember(s, keyword)
	}
	return ways
}

// negateByAnyMember returns the ways to fail a keyword that speaks of members whatever their names. Only those with a
// name that s knows are enforced.
func (c *compiler) negateByAnyMember(s shape, keyword *value) (ways []shape) {
	if keyword.is("t") || keyword.is("{") && len(keyword.items()) == 0 {
		return nil
	}
	rules := c.objectOf(c.factsOf(s))
	names, isOpen := rules.names()
	if c.probeDepth > 0 { // it must not rule out what is valid, even if that would never be written
		if rules.forbidsOtherNames() && keyword.name == "additionalProperties" && keyword.parent.get("patternProperties") == nil {
			isOpen = false
		} else {
			return some(s)
		}
	}
	for _, name := range names {
		if keyword.name == "propertyNames" {
			if isAllowed, _ := c.hasString(c.shapesOf([]term{{value: keyword}}), name); !isAllowed {
				ways = append(ways, c.withMember(s, name, term{}))
			}
			continue
		}
		for _, t := range c.memberSchemas(keyword.parent, c.named(name)) {
			if t.value == keyword || t.parent == keyword {
				ways = append(ways, c.withMember(s, name, t.negated()))
			}
		}
	}
	if isOpen {
		ways = append(ways, c.withGap(s, keyword, reasonNegated))
	}
	return ways
}

func (c *compiler) negateValues(s shape, t term) []shape {
	for _, v := range valuesOf(t) {
		s.types &^= typeOf(v) & (typeNull | typeTrue | typeFalse)
	}
	shapes := some(c.with(s, fact{kind: factValues, term: t.negated()}))
	for _, v := range valuesOf(t) {
		c.work++
		if v.is("[{") {
			shapes = c.each(shapes, t.value, func(s shape) []shape { return c.possible(c.negateContainer(s, v)) })
		}
	}
	return shapes
}

// negateContainer returns the ways to differ from a literal array or object.
func (c *compiler) negateContainer(s shape, v *value) []shape {
	ways, size := some(s.only(^typeOf(v))), fact{term: term{value: v}, span: span{len(v.items()), len(v.items())}}
	if s = s.only(typeOf(v)); s.types == 0 {
		return ways
	}
	size.kind = factMemberCount
	if v.is("[") {
		size.kind = factItemCount
	}
	for i, item := range v.all {
		differs := term{value: item, isLiteral: true, isNegated: true}
		if v.is("[") {
			ways = append(ways, c.with(s, fact{kind: factItem, index: i, term: differs}))
		} else {
			ways = append(ways, c.withoutMember(s, item.name, v), c.withMember(s, item.name, differs))
			s = c.withMember(s, item.name, term{})
		}
	}
	return append(ways, c.outside(s, size)...)
}
