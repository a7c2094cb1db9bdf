package callform

import (
	"strconv"
	"strings"
)

// ID is the kind of id that a model gives its calls. Callers get ids of Sluice's own, which a history turns into this kind.
type ID int

// The kinds of ID.
const (
	NoID ID = iota
	// NineLetters may be left out. It is the "id" of a call that is an object, and otherwise follows the name and IDMarker.
	NineLetters
	// Numbered stands in place of the name, as functions.NAME:0.
	Numbered
)

const (
	// IDMarker comes before an id of NineLetters, and IDLetters is that id's length.
	IDMarker  = "[CALL_ID]"
	IDLetters = 9
	// Namespace is what some models put before a function's name.
	Namespace = "functions."
)

// IsNineLetters reports whether id is of that kind, in which digits count as letters.
func IsNineLetters(id string) bool {
	return len(id) == IDLetters && !strings.ContainsFunc(id, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
}

// NumberedID returns the id of a conversation's call with a number, which counts from 0.
func NumberedID(name string, number int) string { return Namespace + name + ":" + strconv.Itoa(number) }

// NameInID undoes NumberedID. The model may leave out the namespace or the number.
func NameInID(id string) string {
	id = strings.TrimPrefix(id, Namespace)
	if name, hasNumber := strings.CutSuffix(strings.TrimRight(id, "0123456789"), ":"); hasNumber {
		return name
	}
	return id
}
