package constrain

import (
	"bytes"
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// maxPathBytes is how much of a value's path a message shows.
const maxPathBytes = 300

// document is a whole schema. Its values are taken apart when they are first needed.
type document struct {
	root  *value
	draft int // 3 to 7, or 2019 for that draft and later ones
	// named has the schemas with an id or an anchor, by URL. It is nil until a reference needs it.
	named     map[string]*value
	targets   map[*value]*value     // of references
	types     map[string]valueTypes // of the parameters that calls have named
	arguments []*value              // the schemas that speak of the root's value, once they are needed

	// Combining keywords can take exponential time and memory, so both are counted.
	work, maxWork           int // about the facts and the members visited
	heldBytes, maxHeldBytes int
}

// mapEntryBytes is what an entry of a map takes, with its spare room.
const mapEntryBytes = 64

func (d *document) isSpent() bool { return d.work > d.maxWork || d.heldBytes > d.maxHeldBytes }

// value is a JSON value in a document.
type value struct {
	source   json.RawMessage
	name     string // in the parent, if that is an object
	parent   *value
	document *document
	contents *contents // nil until it is needed
}

type contents struct {
	items  []value // of an array, or the members of an object as they were written
	byName []int32 // indexes of items
}

func newDocument(name string, source json.RawMessage) *document {
	d := &document{draft: 2019, targets: map[*value]*value{}, types: map[string]valueTypes{}}
	d.maxWork, d.maxHeldBytes = min(1<<18+64*len(source), 1<<23), 1<<16+32*len(source)
	d.root = &value{source: bytes.TrimSpace(source), name: name, document: d}
	dialect := d.root.get("$schema").text()
	for _, draft := range []int{3, 4, 6, 7} {
		if strings.Contains(dialect, "json-schema.org/draft-0"+strconv.Itoa(draft)) {
			d.draft = draft
		}
	}
	return d
}

// id is unique in the document, since all sources are parts of one slice.
func (v *value) id() int { return cap(v.source) }

// is reports whether there is a value, and its source starts with one of the bytes.
func (v *value) is(starts string) bool {
	return v != nil && len(v.source) > 0 && strings.IndexByte(starts, v.source[0]) >= 0
}

// The bytes that values start with.
const (
	startsNumber = "-0123456789"
	startsSchema = "{tf"
)

// items returns the items of an array or the members of an object, and nil for any other value.
func (v *value) items() []value {
	if !v.is("[{") {
		return nil
	}
	if v.contents == nil {
		v.contents = v.read()
	}
	return v.contents.items
}

func (v *value) read() *contents {
	c := &contents{}
	if v.is("[") {
		c.items = make([]value, 0, countElements(v.source))
		for item := range elements(v.source) {
			c.items = append(c.items, value{source: item, parent: v, document: v.document})
		}
	} else {
		members := readObject(v.source)
		c.items, c.byName = make([]value, len(members)), make([]int32, len(members))
		for i, name := range members.names() {
			c.items[i], c.byName[i] = value{source: members.get(name), name: name, parent: v, document: v.document}, int32(i)
			v.document.heldBytes += len(name) + 8
		}
		slices.SortFunc(c.byName, func(i, j int32) int { return strings.Compare(c.items[i].name, c.items[j].name) })
	}
	v.document.work += len(v.source)/64 + len(c.items)
	v.document.heldBytes += int(unsafe.Sizeof(*c)) + len(c.items)*int(unsafe.Sizeof(*v))
	return c
}

// all yields the items.
func (v *value) all(yield func(int, *value) bool) {
	items := v.items()
	for i := range items {
		if !yield(i, &items[i]) {
			return
		}
	}
}

// get returns an object's member, or nil.
func (v *value) get(name string) *value {
	if !v.is("{") {
		return nil
	}
	items := v.items()
	i, found := slices.BinarySearchFunc(v.contents.byName, name, func(i int32, name string) int {
		return strings.Compare(items[i].name, name)
	})
	if !found {
		return nil
	}
	return &items[v.contents.byName[i]]
}

// text returns a string, and "" for any other value.
func (v *value) text() (text string) {
	switch {
	case !v.is(`"`):
	case len(v.source) > 1 && bytes.IndexByte(v.source, '\\') < 0:
		text = strings.ToValidUTF8(string(v.source[1:len(v.source)-1]), "\uFFFD")
	default:
		_ = json.Unmarshal(v.source, &text) // it is part of valid JSON
	}
	return text
}

// number returns a number exactly. It returns nil for any other value, and for one that would take long to expand.
func (v *value) number() *big.Rat {
	const maxBytes, maxExponentBytes = 400, len("e+308")
	if !v.is(startsNumber) || len(v.source) > maxBytes {
		return nil
	}
	if i := bytes.IndexAny(v.source, "eE"); i >= 0 && len(v.source)-i > maxExponentBytes {
		return nil
	}
	number, _ := new(big.Rat).SetString(string(v.source))
	return number
}

// canonical returns the same text for scalars that are equal. For a string or an integer, that is how a model writes it.
func (v *value) canonical() string {
	if v.is(`"`) {
		return Quote(v.text())
	}
	if bytes.ContainsAny(v.source, ".eE-") {
		if number := v.number(); number != nil {
			return number.RatString()
		}
	}
	return string(v.source)
}

func (v *value) depth() (depth int) {
	for ; v.parent != nil; v = v.parent {
		depth++
	}
	return depth
}

// path names a value for a user, as in schema.properties.a.anyOf[1].
func (v *value) path() string {
	if v.parent == nil {
		return v.name
	}
	step := "." + v.name[:min(len(v.name), maxPathBytes)]
	if v.parent.is("[") {
		index, _ := slices.BinarySearchFunc(v.parent.items(), v, func(item value, v *value) int { return v.id() - item.id() })
		step = "[" + strconv.Itoa(index) + "]"
	}
	path := v.parent.path() + step
	return strings.ToValidUTF8(path[:min(len(path), maxPathBytes)], "")
}
