package constrain

import (
	"slices"
	"strings"
)

// taggedValue matches what follows a key. The line end after a value counts as its content, or the value could end early in an
// end tag.
func (b *Builder) taggedValue(body, next Node) Node {
	t := b.tags
	end := func(next Node) Node { return b.inString(t.Pad, b.Text(t.AfterValue+t.Line, next)) }
	value := b.call(body, b.share("end of a tagged value", end, next))
	if t.IsString != "" {
		return value // the body has the rest of the tag
	}
	return b.SharedText(b.afterKey(), value)
}

// afterKey returns what stands between a key and its value, less the byte that ends the key and any word on the value's type.
func (b *Builder) afterKey() string {
	t := b.tags
	text := t.AfterKey
	if t.BeforeValue != "" {
		text += t.Line + t.BeforeValue
	}
	if t.Quote == "" {
		text = text[1:]
	}
	return text + t.Pad
}

// keyEnd returns the byte that ends a key.
func (b *Builder) keyEnd() string { return (b.tags.Quote + b.tags.AfterKey)[:1] }

// parameterBody returns the body for the value of a parameter.
func (c *compiler) parameterBody(name string, terms []term) Node {
	if c.tags.IsString != "" {
		typed := func(word string, n notation) Node {
			body := c.body(bodyRules{terms: terms, notation: n})
			if body == Never {
				return Never
			}
			return c.SharedText(word+c.afterKey(), body)
		}
		return c.or(typed(c.tags.IsString, taggedString), typed(c.tags.IsJSON, taggedJSON))
	}
	types := c.parameterTypes(name)
	if simplified, _ := c.simplify(terms); len(simplified) == 0 {
		return c.body(bodyRules{terms: terms, notation: taggedText}) // valid however it is read
	}
	rules := bodyRules{terms: terms, notation: taggedMixed, lookalikes: types.lookalikes()}
	if types.isText() {
		rules.notation = taggedText
	}
	return c.body(rules)
}

// lookalikes returns the types that a text is read as, if it is spelled like one of them. With typeString, that is in quotes.
func (t valueTypes) lookalikes() (types typeSet) {
	if !slices.Contains(t, "string") {
		return typeAny
	}
	for _, name := range t {
		types |= typeNamed(name)
	}
	if t.isText() {
		types &^= typeString
	}
	return types
}

// literalPattern matches the texts that are read as a value of one of the types, and a few more.
func literalPattern(types typeSet) string {
	const space, whole = `[ \t\r\n]*`, `-?(0|[1-9]\d*)`
	var choices []string
	for _, row := range []struct {
		types   typeSet
		pattern string
	}{
		{typeNull, `(null|None)` + space + `$`},
		{typeTrue | typeFalse, `(true|false|True|False)` + space + `$`},
		{typeInteger, whole + `(\.0+|(\.\d+)?[Ee][-+]?\d+)?` + space + `$`},
		{typeFraction, whole + `\.\d+` + space + `$`},
		{typeString, `"`},
		{typeArray, `\[`},
		{typeObject, `\{`},
	} {
		if types&row.types != 0 {
			choices = append(choices, row.pattern)
		}
	}
	return "^" + space + "(" + strings.Join(choices, "|") + ")"
}

// pythonConstants returns null and the booleans of a shape as Qwen's templates write them.
func pythonConstants(s shape) (texts []string) {
	for i, text := range []string{"None", "True", "False"} {
		if s.types&(typeNull<<i) != 0 {
			texts = append(texts, text)
		}
	}
	return texts
}

// taggedStrings returns the strings of a parameter: those that the shape lists, or else a node. They stand without quotes, unless
// they would then be read as something else.
func (c *compiler) taggedStrings(s shape, rules bodyRules) (listed []string, free Node) {
	all := c.scalarsOf(typeString, c.factsOf(s))
	mayQuote := rules.notation == taggedMixed
	var lookalike []string
	if rules.lookalikes != 0 {
		lookalike = []string{literalPattern(rules.lookalikes)}
	}
	if all.enums == nil {
		bare := all.strings
		bare.notPatterns = slices.Concat(bare.notPatterns, lookalike)
		free, left := c.stringValue(bare, taggedText, back)
		switch {
		case mayQuote && left != nil:
			return nil, c.scalars(s, jsonValue, back)
		case mayQuote && all.strings.texts().Rules == nil: // or there would be a second automaton
			return nil, c.or(free, c.scalars(s, jsonValue, back))
		}
		all.report(left)
		return nil, free
	}
	values, left := all.values()
	all.report(left)
	isBare := func(text string) bool {
		isKept, left := c.stringSatisfies(stringRules{notPatterns: lookalike, maxLength: Unbounded}, text)
		return isKept && left == nil
	}
	for _, v := range values {
		text := v.text()
		if isBare(text) && c.canWrite(c.tags.Pad+text+c.tags.Pad) {
			listed = append(listed, text)
		} else if mayQuote && c.canWrite(Quote(text)) {
			listed = append(listed, Quote(text))
		}
	}
	return listed, Never
}
