package constrain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"
)

// Comma matches what stands between two items.
func (b *Builder) Comma(next Node) Node { return b.Text(",", b.Space(next)) }

// key matches a property's name in JSON, and its colon.
func (b *Builder) key(name string, next Node) Node { return b.Text(Quote(name), b.colon(next)) }

func (b *Builder) colon(next Node) Node { return b.Text(":", b.Either(next, b.Text(" ", next))) }

// properties are what a schema says of an object's members.
type properties struct {
	names      []string // in the order in which they are written
	isRequired map[string]bool
	listed     object
	additional json.RawMessage
	isOpen     bool // the names are free
}

func (s schema) properties() properties {
	p := properties{isRequired: map[string]bool{}, additional: s.keywords["additionalProperties"]}
	var required []string
	if source := s.container("properties", '{'); source != nil {
		p.listed = readObject(source)
		p.names = p.listed.names()
	}
	s.read("required", &required)
	for _, name := range required {
		if p.listed.get(name) == nil && !p.isRequired[name] {
			p.names = append(p.names, name)
		}
		p.isRequired[name] = true
	}
	if s.notation == gemmaValue { // its template sorts them, in the declaration as in earlier calls
		slices.SortStableFunc(p.names, compareLowered)
	}
	p.isOpen = len(p.names) == 0 && (p.listed == nil || p.additional != nil)
	return p
}

// compareLowered compares as if both were in lower case. It reads only up to their first difference.
func compareLowered(a, b string) int {
	for a != "" && b != "" {
		x, xSize := utf8.DecodeRuneInString(a)
		y, ySize := utf8.DecodeRuneInString(b)
		if order := cmp.Compare(unicode.ToLower(x), unicode.ToLower(y)); order != 0 {
			return order
		}
		a, b = a[xSize:], b[ySize:]
	}
	return len(a) - len(b)
}

// schemaOf returns the schema of a member, and the step to it.
func (p properties) schemaOf(name string) (step string, source json.RawMessage) {
	if source := p.listed.get(name); source != nil {
		return "properties." + name, source
	}
	return "additionalProperties", p.additional
}

func (s schema) object(next Node) Node {
	switch s.notation {
	case XML:
		return s.xmlParameters(s.properties(), next)
	case Gemma:
		s.notation = gemmaValue
	}
	p, closing := s.properties(), s.Text("}", next)
	value := func(name string, next Node) Node {
		step, source := p.schemaOf(name)
		return s.subschema(step, source, next)
	}
	if p.isOpen {
		member := func(next Node) Node { return s.anyName(s.colon(value("", next))) }
		return s.Text("{", s.Either(closing, s.Space(s.List(1, Unbounded, member, s.Comma, s.Space(closing)))))
	}

	// The opening quote is matched before the choice between the names, so that the white space before it is matched once.
	quote, member := "", func(name string, next Node) Node { return s.name(name, value(name, next)) }
	if s.notation == JSON {
		quote, member = `"`, func(name string, next Node) Node { return s.inString(Quote(name)[1:], s.colon(value(name, next))) }
	}
	separator := func(next Node) Node { return s.Comma(s.Text(quote, next)) }
	first := s.Text(quote, s.members(p, member, separator, s.Space(closing)))
	if len(p.isRequired) == 0 {
		first = s.Either(first, closing)
	}
	return s.Text("{", s.Space(first))
}

// members matches one or more of the named properties in their order, with all that are required.
func (b *Builder) members(p properties, member func(name string, next Node) Node, separator Fragment, end Node) Node {
	// Built from the last property to the first. offered are those that may come next; end stays open while all are optional.
	offered := Never
	for _, name := range slices.Backward(p.names) {
		this := member(name, b.Either(separator(offered), end))
		if p.isRequired[name] {
			offered, end = this, Never
		} else {
			offered = b.Either(this, offered)
		}
	}
	return offered
}

func (s schema) array(next Node) Node {
	least, most := s.count("minItems", 0), s.count("maxItems", Unbounded)
	leading := itemsOf(s.container("prefixItems", '['))
	if most != Unbounded {
		if most < least {
			return Never
		}
		leading = leading[:min(len(leading), most)]
		most -= len(leading)
	}
	item := func(next Node) Node { return s.subschema("items", s.keywords["items"], next) }
	closing := s.Space(s.Text("]", next))

	// From the last position to the first: what may follow from the item at that position on.
	rest := s.List(max(1, least-len(leading)), most, item, s.Comma, closing)
	for i, source := range slices.Backward(leading) {
		after := s.Comma(rest)
		if i+1 >= least {
			after = s.Either(after, closing)
		}
		rest = s.subschema(fmt.Sprintf("prefixItems[%d]", i), source, after)
	}
	rest = s.Space(rest)
	if least == 0 {
		rest = s.Either(rest, s.Text("]", next))
	}
	return s.Text("[", rest)
}
