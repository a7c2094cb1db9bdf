package constrain

import (
	"errors"
	"slices"
)

// objectRules are what the facts of a shape say of objects.
type objectRules struct {
	*compiler
	facts        []*fact
	count        span
	required     []string
	isOrdered    map[string]bool // has all that are required. Those that only a condition requires may come anywhere.
	dependencies []dependency
	nameTerms    []term // of propertyNames
}

// dependency says that a member needs another beside it.
type dependency struct {
	name, needed string
	keyword      *value
}

func (c *compiler) objectOf(facts []*fact) *objectRules {
	r := &objectRules{compiler: c, facts: facts, count: anyCount()}
	for _, f := range facts {
		switch {
		case f.kind == factMemberCount:
			r.count = r.count.and(f.span)
		case f.kind == factMember:
			r.require(f.name, false)
		case f.kind == factDependency:
			for _, needed := range listOf(f.value) {
				c.work++
				r.dependencies = append(r.dependencies, dependency{f.value.name, needed.text(), f.parent})
			}
		case f.kind == factLiteral:
			for _, member := range f.all {
				r.require(member.name, false)
			}
		case f.kind == factProperties:
			for _, property := range f.get("properties").all {
				if property.get("required").is("t") {
					r.require(property.name, true)
				}
			}
			c.work += len(f.get("properties").items()) / 4
		case f.kind == factKeyword && f.value.name == "required":
			for name := range c.namesOf(f.value) {
				r.require(name, !isCase(f.parent) || f.parent.get("properties").get(name) != nil)
			}
		case f.kind == factKeyword && f.value.name == "propertyNames":
			r.nameTerms = append(r.nameTerms, f.term)
		}
	}
	r.propagate(func(d dependency) bool {
		_, isRequired := r.isOrdered[d.name]
		_, isKnown := r.isOrdered[d.needed]
		if isRequired {
			r.require(d.needed, false)
		}
		return isRequired && !isKnown
	})
	return r
}

// isCase reports whether a schema is one of several cases. A property that it only requires is optional to its author.
func isCase(schema *value) bool {
	if schema.parent == nil || schema.parent.name == "properties" {
		return false
	}
	return slices.Contains([]string{"if", "then", "else", "not"}, schema.name) ||
		slices.Contains([]string{"anyOf", "oneOf", "dependencies", "dependentSchemas"}, schema.parent.name)
}

// propagate calls step for each dependency, until it changes nothing more.
func (r *objectRules) propagate(step func(dependency) (hasChanged bool)) {
	for hasChanged := true; hasChanged && !r.hasFailed(); {
		hasChanged = false
		for _, d := range r.dependencies {
			r.work++
			hasChanged = step(d) || hasChanged
		}
	}
}

func (r *objectRules) require(name string, isOrdered bool) {
	r.work++
	if r.isOrdered == nil {
		r.isOrdered = map[string]bool{}
	}
	was, isKnown := r.isOrdered[name]
	if !isKnown {
		r.required = append(r.required, name)
	}
	r.isOrdered[name] = was || isOrdered
}

// memberName is the name of a member, or a class of names that the schema does not list.
type memberName struct {
	text    string
	isClass bool
	// matches takes a member of patternProperties.
	matches func(patterned *value) (isMatch bool, err error)
}

func (c *compiler) named(name string) memberName {
	return memberName{text: name, matches: func(patterned *value) (bool, error) {
		c.work += 4 + len(name)/8
		isMatch, left := c.stringSatisfies(stringRules{patterns: []string{patterned.name}, maxLength: Unbounded}, name)
		if len(left) > 0 {
			return false, errors.New(left[0].reason)
		}
		return isMatch, nil
	}}
}

// memberSchemas returns what properties, patternProperties and additionalProperties of one schema say of a member.
func (c *compiler) memberSchemas(schema *value, name memberName) (terms []term) {
	if property := schema.get("properties").get(name.text); property != nil && !name.isClass {
		terms = append(terms, term{value: property})
	}
	mayMatch := false
	for _, patterned := range schema.get("patternProperties").all {
		isMatch, err := name.matches(patterned)
		if isMatch && err == nil {
			terms = append(terms, term{value: patterned})
		}
		mayMatch = mayMatch || err != nil
	}
	if additional := subschema(schema, "additionalProperties"); additional != nil && terms == nil && !mayMatch {
		terms = append(terms, term{value: additional})
	}
	return terms
}

// member returns the terms for the value of a member, and whether there may be such a member.
func (r *objectRules) member(name memberName) (terms []term, isAllowed bool) {
	r.work += len(r.facts)
	covered := -1 // the last fact that has evaluated the member
	for i, f := range r.facts {
		isNamed := f.name == name.text && !name.isClass
		switch {
		case f.kind == factAbsent && isNamed, f.kind == factLiteral && (name.isClass || f.get(name.text) == nil):
			return nil, false
		case f.kind == factLiteral:
			terms = append(terms, term{value: f.get(name.text), isLiteral: true})
		case f.kind == factMember && isNamed && f.value != nil:
			terms = append(terms, f.term)
		case f.kind == factUnevaluated && f.value.name == "unevaluatedProperties":
			if covered < f.index {
				terms = append(terms, f.term)
			}
			covered = i
		case f.kind == factProperties:
			if schemas := r.memberSchemas(f.value, name); schemas != nil {
				terms, covered = append(terms, schemas...), i
			}
		}
	}
	return terms, true
}

func (r *objectRules) isPossible() bool {
	if r.count.and(span{len(r.required), Unbounded}).isEmpty() {
		return false
	}
	if r.hasUnevaluated(r.facts) {
		r.facts = slices.DeleteFunc(slices.Clone(r.facts), func(f *fact) bool { return f.kind == factUnevaluated })
	}
	return !slices.ContainsFunc(r.required, func(name string) bool {
		terms, isAllowed := r.member(r.named(name))
		return !isAllowed || r.contradict(terms)
	})
}

// names returns the names that the facts know, in the schema's order, and whether the model may make up others. It may
// if no properties are listed, or if the schema says what others are like.
func (r *objectRules) names() (names []string, isOpen bool) {
	isKnown := map[string]bool{}
	add := func(name string) {
		r.work++
		if !isKnown[name] {
			names, isKnown[name] = append(names, name), true
		}
	}
	for _, f := range r.facts {
		if f.kind == factProperties {
			for _, property := range f.get("properties").all {
				add(property.name)
			}
		}
	}
	isListed := len(names) > 0
	for _, name := range r.required {
		add(name)
	}
	if !r.forbidsOtherNames() {
		for property := range r.otherProperties {
			add(property.name)
		}
	}
	isOpen = !isListed || r.count.least > len(names) || r.describesOtherNames() || r.patterns() != nil
	isOpen = isOpen && !r.forbidsOtherNames()
	r.propagate(func(d dependency) bool {
		count := len(names)
		if isOpen || isKnown[d.name] {
			add(d.name)
			add(d.needed)
		}
		return len(names) > count
	})
	return names, isOpen
}

// otherProperties yields the properties that any choice of an anyOf lists.
func (r *objectRules) otherProperties(yield func(*value) bool) {
	for _, f := range r.facts {
		if f.kind != factOtherProperties {
			continue
		}
		for _, choice := range f.all {
			for _, property := range choice.get("properties").all {
				if !yield(property) {
					return
				}
			}
		}
	}
}

// describesOtherNames reports whether a schema allows additional properties in so many words.
func (r *objectRules) describesOtherNames() bool {
	return slices.ContainsFunc(r.facts, func(f *fact) bool {
		return f.kind == factProperties && f.get("additionalProperties").is("{t") ||
			f.kind == factUnevaluated && f.value.name == "unevaluatedProperties" && f.is("{t")
	})
}

// forbidsOtherNames reports whether no valid object has a name beyond those that the facts know.
func (r *objectRules) forbidsOtherNames() bool {
	return slices.ContainsFunc(r.facts, func(f *fact) bool {
		return f.kind == factLiteral ||
			f.kind == factProperties && f.get("additionalProperties").is("f") && len(f.get("patternProperties").items()) == 0
	})
}

// patterns returns the members of all patternProperties.
func (r *objectRules) patterns() (patterns []*value) {
	for _, f := range r.facts {
		if f.kind == factProperties {
			for _, patterned := range f.get("patternProperties").all {
				patterns = append(patterns, patterned)
			}
		}
	}
	r.work += len(patterns)
	return patterns
}

// listsProperties reports whether a schema has the keyword properties, with at least so many.
func (r *objectRules) listsProperties(least int) bool {
	return slices.ContainsFunc(r.facts, func(f *fact) bool {
		return f.kind == factProperties && f.get("properties").is("{") && len(f.get("properties").items()) >= least
	})
}
