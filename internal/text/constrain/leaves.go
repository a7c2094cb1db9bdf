package constrain

import (
	"encoding/json"
	"strings"
)

func (s schema) string(next Node) Node {
	r := stringRules{minLength: s.count("minLength", 0), maxLength: s.count("maxLength", Unbounded)}
	var text string
	if s.read("pattern", &text) {
		r.patterns = []string{text}
	}
	if s.read("format", &text) {
		r.formats = []string{text}
	}
	return s.enforced(s.stringValue(r, s.notation, next))
}

func (s schema) number(isInteger bool, next Node) Node {
	r := numberRules{isInteger: isInteger}
	for _, keyword := range []string{"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"} {
		var value json.Number
		if !s.read(keyword, &value) {
			continue
		}
		side := &r.lower
		if strings.HasSuffix(keyword, "aximum") {
			side = &r.upper
		}
		*side = append(*side, bound{value, strings.HasPrefix(keyword, "exclusive")})
	}
	return s.enforced(s.numberValue(r, next))
}

func (s schema) enforced(value Node, left []unenforced) Node {
	for _, u := range left {
		return s.refuse("the keyword %q cannot be enforced: %s", u.keyword, u.reason)
	}
	return value
}
