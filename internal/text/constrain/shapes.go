package constrain

import (
	"encoding/binary"
	"slices"
	"unsafe"
)

// A schema is brought into disjunctive normal form, one level at a time. The terms that must all hold for a value
// become a list of shapes, of which one must hold. A shape speaks of members and items by terms again, and so a
// recursive schema needs no special care.

// term is a schema, or the opposite of one.
type term struct {
	*value
	isLiteral bool // the value is not a schema, but the one value that is allowed
	isNegated bool
}

func (t term) negated() term {
	t.isNegated = !t.isNegated
	return t
}

func (t term) appendKey(key []byte) []byte {
	code := 4 * t.id()
	if t.isLiteral {
		code++
	}
	if t.isNegated {
		code += 2
	}
	return binary.AppendUvarint(key, uint64(code))
}

func keyOf(terms []term) string {
	var key []byte
	for _, t := range terms {
		key = t.appendKey(key)
	}
	return string(key)
}

// typeSet has a bit for each kind of JSON value.
type typeSet uint8

const (
	typeNull typeSet = 1 << iota
	typeTrue
	typeFalse
	typeInteger
	typeFraction
	typeString
	typeArray
	typeObject

	typeNumber = typeInteger | typeFraction
	typeAny    = ^typeSet(0)
)

func typeNamed(name string) typeSet {
	switch name {
	case "null":
		return typeNull
	case "boolean":
		return typeTrue | typeFalse
	case "integer":
		return typeInteger
	case "number":
		return typeNumber
	case "string":
		return typeString
	case "array":
		return typeArray
	case "object":
		return typeObject
	case "any": // of draft 3
		return typeAny
	}
	return 0
}

func typeOf(v *value) typeSet {
	switch v.source[0] {
	case 'n':
		return typeNull
	case 't':
		return typeTrue
	case 'f':
		return typeFalse
	case '"':
		return typeString
	case '[':
		return typeArray
	case '{':
		return typeObject
	}
	if number := v.number(); number != nil && number.IsInt() {
		return typeInteger
	}
	return typeFraction
}

// span is a range of counts. most may be Unbounded.
type span struct{ least, most int }

func anyCount() span { return span{0, Unbounded} }

func (s span) and(other span) span {
	if s.most == Unbounded || other.most != Unbounded && other.most < s.most {
		s.most = other.most
	}
	return span{max(s.least, other.least), s.most}
}

func (s span) isEmpty() bool { return s.most != Unbounded && s.most < s.least }

// hasRoom reports whether there may be more than count.
func (s span) hasRoom(count int) bool { return s.most == Unbounded || count < s.most }

type factKind uint8

// The kinds of fact, each with what its term is.
const (
	factKeyword         factKind = iota // a keyword that needs no other, such as pattern or required
	factValues                          // enum, or a literal scalar
	factLiteral                         // a literal array or object
	factLength                          // the keyword that gave the span, as for the next two
	factItemCount                       //
	factMemberCount                     //
	factProperties                      // a schema, for its properties, patternProperties and additionalProperties
	factItems                           // a schema, for its prefixItems, items and additionalItems
	factUnevaluated                     // the keyword, which takes what no fact since the one at index has covered
	factMember                          // what the member called name must be, which is required
	factAbsent                          // the cause that there is no member called name
	factDependency                      // the names that must be there if the one that it is called is
	factItem                            // what the item at index must be
	factContains                        // what a span of the items from index on must be
	factOtherProperties                 // anyOf, whose other choices list properties that may come too
	factGap                             // a keyword that is not enforced, for the reason in name
	factExcluded                        // what the value must not be
	factOtherChoices                    // oneOf, of which only the choice at index may hold
)

// fact is one constraint, which holds for all values of other types than it speaks of. Shapes share their older facts.
type fact struct {
	kind factKind
	term
	span
	name  string
	index int
	older *fact
}

// shape is the values of some types for which all of its facts hold.
type shape struct {
	types     typeSet
	isTyped   bool // a keyword has named its types
	factCount int32
	newest    *fact
	// pending are exclusions. They come last, when most are seen to exclude nothing.
	pending *fact
}

func (s shape) only(types typeSet) shape {
	s.types &= types
	return s
}

func (c *compiler) push(f fact, older *fact) *fact {
	c.work++
	c.scratchBytes += int(unsafe.Sizeof(f))
	f.older = older
	return &f
}

// with returns a shape with one more fact.
func (c *compiler) with(s shape, f fact) shape {
	s.newest = c.push(f, s.newest)
	s.factCount++
	return s
}

func (c *compiler) withGap(s shape, keyword *value, reason string) shape {
	return c.with(s, fact{kind: factGap, term: term{value: keyword}, name: reason})
}

// factsOf returns the facts of a shape, from the oldest.
func (c *compiler) factsOf(s shape) []*fact {
	c.work += 1 + int(s.factCount)
	facts := make([]*fact, 0, s.factCount)
	for f := s.newest; f != nil; f = f.older {
		facts = append(facts, f)
	}
	slices.Reverse(facts)
	return facts
}

// some returns a list of the shape, or none if it has no type left.
func some(s shape) []shape {
	if s.types == 0 {
		return nil
	}
	return []shape{s}
}

const (
	// maxCases bounds the shapes that come from multiplying choices with each other.
	maxCases, maxLooseCases = 128, 8
	reasonTooMany           = "together with the other keywords it has too many cases"
	// maxProbeDepth bounds the levels of members and items in which a contradiction is looked for.
	maxProbeDepth = 6
)

// each refines all shapes by a keyword. If that gives too many, the keyword becomes a gap instead.
func (c *compiler) each(shapes []shape, keyword *value, refine func(shape) []shape) (refined []shape) {
	if len(shapes) == 1 {
		return refine(shapes[0])
	}
	most := maxCases
	if c.isLoose {
		most = maxLooseCases
	}
	for _, s := range shapes {
		refined = append(refined, refine(s)...)
		if len(refined) > max(most, len(shapes)) {
			return c.withGaps(shapes, keyword)
		}
	}
	return refined
}

func (c *compiler) withGaps(shapes []shape, keyword *value) (marked []shape) {
	for _, s := range shapes {
		if f := s.newest; f == nil || f.kind != factGap || f.value != keyword {
			s = c.withGap(s, keyword, reasonTooMany)
		}
		marked = append(marked, s)
	}
	return marked
}

// shapesOf returns the shapes of the values for which all terms hold.
func (c *compiler) shapesOf(terms []term) (settled []shape) {
	trail, applied := c.trail, c.applied
	c.trail, c.applied = nil, nil
	defer func() { c.trail, c.applied = trail, applied }()

	shapes := some(shape{types: typeAny})
	for _, t := range terms {
		shapes = c.each(shapes, t.value, func(s shape) []shape { return c.apply(s, t) })
	}
	for _, s := range c.possible(shapes) {
		settled = append(settled, c.settle(s)...)
	}
	return settled
}

// possible takes from shapes the types that are proved to have no value, and drops repeated shapes and empty ones.
func (c *compiler) possible(shapes []shape) (kept []shape) {
	seen := map[shape]bool{}
	for _, s := range shapes {
		if seen[s] || c.hasFailed() {
			continue
		}
		seen[s] = true
		facts := c.factsOf(s)
		if s.types&(typeString|typeNumber) != 0 {
			s.types &^= (typeString | typeNumber) &^ c.scalarsOf(s.types, facts).possibleTypes()
		}
		if s.types&typeArray != 0 && !c.arrayOf(facts).isPossible() {
			s.types &^= typeArray
		}
		if s.types&typeObject != 0 && !c.objectOf(facts).isPossible() {
			s.types &^= typeObject
		}
		kept = append(kept, some(s)...)
	}
	return kept
}

// contradict reports whether it is proved that no value has all the terms. One schema alone is not looked into: if it
// has no value, its part of the grammar is a dead end anyway.
func (c *compiler) contradict(terms []term) bool {
	terms, isPossible := c.simplify(terms)
	if !isPossible || len(terms) == 0 || len(terms) == 1 && !terms[0].isNegated || c.probeDepth == maxProbeDepth {
		return !isPossible
	}
	key := keyOf(terms)
	isEmpty, isKnown := c.contradictions[key]
	if !isKnown {
		c.contradictions[key] = false // for terms that lead back to themselves
		c.heldBytes += mapEntryBytes + len(key)
		scratchBytes := c.scratchBytes
		c.probeDepth++
		isEmpty = len(c.shapesOf(terms)) == 0
		c.probeDepth--
		c.contradictions[key], c.scratchBytes = isEmpty, scratchBytes
	}
	return isEmpty
}

// simplify follows plain references, and drops the terms that say nothing or are repeated.
func (c *compiler) simplify(terms []term) (simple []term, isPossible bool) {
	for _, t := range terms {
		c.work += 1 + len(simple)
		if !t.isLiteral {
			t.value = c.behindReferences(t.value)
			if t.is("f") || t.is("{t") && c.countAssertions(t.value) == 0 {
				if t.is("f") != t.isNegated {
					return nil, false
				}
				continue
			}
		}
		i := slices.IndexFunc(simple, func(other term) bool {
			return other.isLiteral == t.isLiteral && (other.value == t.value ||
				string(other.source) == string(t.source) && c.resourceOf(other.value) == c.resourceOf(t.value))
		})
		if i < 0 {
			simple = append(simple, t)
		} else if simple[i].isNegated != t.isNegated {
			return nil, false
		}
	}
	return simple, true
}

func (c *compiler) behindReferences(schema *value) *value {
	for range maxSchemaDepth {
		reference := schema.get("$ref")
		if !reference.is(`"`) || c.countAssertions(schema) > 1 {
			break
		}
		target, err := c.target(reference)
		if err != nil {
			break
		}
		schema = target
	}
	return schema
}
