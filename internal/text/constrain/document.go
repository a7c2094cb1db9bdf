package constrain

import (
	"bytes"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
)

// document is a whole schema, which references point into. Its values are known by the address of their first byte.
type document struct {
	name   string
	source json.RawMessage
	// objects and arrays are those that references have passed through.
	objects map[*byte]object
	arrays  map[*byte][]json.RawMessage
	bodies  map[compiled]Node
	types   map[string]valueTypes // of the parameters that calls have named
}

// compiled names a schema of a document in one notation.
type compiled struct {
	source   *byte
	notation Notation
}

func newDocument(name string, source json.RawMessage) *document {
	return &document{
		name: name, source: bytes.TrimSpace(source),
		objects: map[*byte]object{}, arrays: map[*byte][]json.RawMessage{}, bodies: map[compiled]Node{}, types: map[string]valueTypes{},
	}
}

// find follows a JSON Pointer in a URL's fragment, and returns nil if it leads nowhere.
func (d *document) find(reference string) json.RawMessage {
	pointer, err := url.PathUnescape(reference)
	steps := strings.SplitN(pointer, "/", 2*maxSchemaDepth+1)
	if err != nil || steps[0] != "#" || len(steps) > 2*maxSchemaDepth {
		return nil
	}
	at := d.source
	for _, step := range steps[1:] {
		at = d.child(at, strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
	}
	return at
}

// child returns a member by its name or an item by its index, or nil.
func (d *document) child(parent json.RawMessage, step string) json.RawMessage {
	if len(parent) == 0 {
		return nil
	}
	address := &parent[0]
	switch parent[0] {
	case '{':
		if d.objects[address] == nil {
			d.objects[address] = readObject(parent)
		}
		return d.objects[address].get(step)
	case '[':
		if d.arrays[address] == nil {
			d.arrays[address] = itemsOf(parent)
		}
		index, _ := strconv.Atoi(step)
		if strconv.Itoa(index) == step && 0 <= index && index < len(d.arrays[address]) {
			return d.arrays[address][index]
		}
	}
	return nil
}
