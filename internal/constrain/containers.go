package constrain

import (
	"encoding/json"
	"fmt"
	"slices"
)

// Comma matches what stands between two items.
func (b *Builder) Comma(next Node) Node { return b.Text(",", b.Space(next)) }

// Key matches a property's name, and its colon.
func (b *Builder) Key(name string, next Node) Node { return b.Text(Quote(name), b.colon(next)) }

func (b *Builder) colon(next Node) Node { return b.Text(":", b.Either(next, b.Text(" ", next))) }

func (s schema) object(next Node) Node {
	var properties map[string]json.RawMessage
	var required []string
	var names []string
	if s.read("properties", &properties) {
		names = keysInOrder(s.keywords["properties"])
	}
	s.read("required", &required)
	isRequired := map[string]bool{}
	for _, name := range required {
		if properties[name] == nil && !isRequired[name] {
			names = append(names, name)
		}
		isRequired[name] = true
	}
	closing := s.Text("}", next)
	additional := func(next Node) Node {
		build := func(next Node) Node { return s.below("additionalProperties", s.keywords["additionalProperties"], next) }
		return s.share(fmt.Sprint("additional of ", closing), build, next)
	}
	if len(names) == 0 && (properties == nil || s.keywords["additionalProperties"] != nil) {
		member := func(next Node) Node { return s.quoted(0, Unbounded, s.colon(additional(next))) }
		return s.Text("{", s.Either(closing, s.Space(s.List(1, Unbounded, member, s.Comma, s.Space(closing)))))
	}

	// From the last property to the first: what may follow if none has been written yet, and if one has.
	first, later := closing, s.Space(closing)
	for _, name := range slices.Backward(names) {
		var value Node
		if source := properties[name]; source != nil {
			value = s.below("properties."+name, source, later)
		} else {
			value = additional(later)
		}
		if member := s.Key(name, value); isRequired[name] {
			first, later = member, s.Comma(member)
		} else {
			first, later = s.Either(member, first), s.Either(s.Comma(member), later)
		}
	}
	return s.Text("{", s.Space(first))
}

func (s schema) array(next Node) Node {
	least, most := s.count("minItems", 0), s.count("maxItems", Unbounded)
	var leading []json.RawMessage
	if s.read("prefixItems", &leading); most != Unbounded {
		if most < least {
			return Never
		}
		leading = leading[:min(len(leading), most)]
		most -= len(leading)
	}
	item := func(next Node) Node { return s.below("items", s.keywords["items"], next) }
	closing := s.Space(s.Text("]", next))

	// From the last position to the first: what may follow from the item at that position on.
	rest := s.List(max(1, least-len(leading)), most, item, s.Comma, closing)
	for i, source := range slices.Backward(leading) {
		after := s.Comma(rest)
		if i+1 >= least {
			after = s.Either(after, closing)
		}
		rest = s.below(fmt.Sprintf("prefixItems[%d]", i), source, after)
	}
	if rest = s.Space(rest); least == 0 {
		rest = s.Either(rest, s.Text("]", next))
	}
	return s.Text("[", rest)
}
