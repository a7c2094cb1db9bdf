package footprint

import "bytes"

// Keywords that combine schemas make a grammar repeat its parts, once for each case. No figure bounds that, since the
// cases may be exponentially many. These leave room for real schemas. One that needs more is not enforced in full, and
// the job is told so.
const statesPerCombination, mostCombinations = 2048, 7

// combines reports whether a keyword may repeat parts of a grammar. rest starts at the colon after it.
func combines(keyword, rest []byte) bool {
	switch string(keyword) {
	case "allOf", "anyOf", "oneOf", "not", "if", "dependencies", "dependentRequired", "dependentSchemas", "contains", "uniqueItems",
		"patternProperties", "propertyNames":
		return true
	case "additionalProperties", "unevaluatedProperties", "minProperties": // other names must differ from those listed
		return !bytes.HasPrefix(bytes.TrimLeft(rest, ": \t\r\n"), []byte("false"))
	}
	return false
}

// withCombinations returns the room for a schema of so many states, which has some keywords that combine.
func withCombinations(states, combinations int) int {
	combinations = min(combinations, mostCombinations)
	return states + combinations*(states+statesPerCombination)
}
