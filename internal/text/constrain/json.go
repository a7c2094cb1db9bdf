package constrain

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"strings"
)

// This file takes valid JSON apart without copying it. encoding/json would copy a value once for each level above it.

const whiteSpace = " \t\r\n"

// elements yields the items of an array, or the names and the values of an object in turn.
func elements(container json.RawMessage) iter.Seq[json.RawMessage] {
	return func(yield func(json.RawMessage) bool) {
		start, depth, inString := 1, 0, false
		for i := start; i < len(container); i++ {
			switch c := container[i]; {
			case c == '\\':
				i++
			case c == '"':
				inString = !inString
			case inString:
			case c == '[' || c == '{':
				depth++
			case depth > 0 && (c == ']' || c == '}'):
				depth--
			case depth == 0 && (c == ',' || c == ':' || c == ']' || c == '}'):
				piece := bytes.Trim(container[start:i], whiteSpace)
				if len(piece) > 0 && !yield(piece) {
					return
				}
				start = i + 1
			}
		}
	}
}

func countElements(container json.RawMessage) (count int) {
	for range elements(container) {
		count++
	}
	return count
}

type member struct {
	name     string
	value    json.RawMessage
	position int
}

// object has the members of a JSON object, sorted by name. A repeated name has its first position and its last value.
type object []member

func readObject(source json.RawMessage) object {
	members := make(object, 0, countElements(source)/2)
	var quotedName json.RawMessage
	for piece := range elements(source) {
		if quotedName == nil {
			quotedName = piece
			continue
		}
		var name string
		_ = json.Unmarshal(quotedName, &name) // it is part of valid JSON
		members, quotedName = append(members, member{name, piece, len(members)}), nil
	}
	slices.SortStableFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	distinct := members[:0]
	for _, m := range members {
		if last := len(distinct) - 1; last >= 0 && distinct[last].name == m.name {
			distinct[last].value = m.value
		} else {
			distinct = append(distinct, m)
		}
	}
	return distinct
}

// get returns nil if there is no such member.
func (o object) get(name string) json.RawMessage {
	i, found := slices.BinarySearchFunc(o, name, func(m member, name string) int { return strings.Compare(m.name, name) })
	if !found {
		return nil
	}
	return o[i].value
}

// names returns the names as they were written.
func (o object) names() []string {
	order := make([]int32, len(o))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int { return o[a].position - o[b].position })
	names := make([]string, len(o))
	for i, at := range order {
		names[i] = o[at].name
	}
	return names
}
