package constrain

import (
	"slices"
	"strings"
)

// The tags of a call in the notation XML.
const (
	XMLFunction, XMLFunctionEnd   = "<function=", "</function>"
	XMLParameter, XMLParameterEnd = "<parameter=", "</parameter>"
)

// xmlValueEnd is the end tag on a line of its own. Anywhere else the tag is part of a value.
const xmlValueEnd = "\n" + XMLParameterEnd + "\n"

// xmlValue matches the lines that follow a parameter's opening tag. The line end after the value counts as its content, or a
// value could end early in an end tag.
func (b *Builder) xmlValue(body, next Node) Node {
	end := func(next Node) Node { return b.inString(xmlValueEnd[:1], b.Text(xmlValueEnd[1:], next)) }
	return b.Text("\n", b.call(body, b.share("end of an XML value", end, next)))
}

// parameterBody returns the body for the value of a parameter.
func (c *compiler) parameterBody(name string, terms []term) Node {
	types := c.parameterTypes(name)
	if simplified, _ := c.simplify(terms); len(simplified) == 0 {
		return c.body(bodyRules{terms: terms, notation: xmlText}) // valid however it is read
	}
	rules := bodyRules{terms: terms, notation: xmlMixed, lookalikes: types.lookalikes()}
	if types.isText() {
		rules.notation = xmlText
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

// xmlStrings returns the strings of a parameter: those that the shape lists, or else a node. They stand without quotes, unless
// they would then be read as something else.
func (c *compiler) xmlStrings(s shape, rules bodyRules) (listed []string, free Node) {
	all := c.scalarsOf(typeString, c.factsOf(s))
	mayQuote := rules.notation == xmlMixed
	var lookalike []string
	if rules.lookalikes != 0 {
		lookalike = []string{literalPattern(rules.lookalikes)}
	}
	if all.enums == nil {
		bare := all.strings
		bare.notPatterns = slices.Concat(bare.notPatterns, lookalike)
		free, left := c.stringValue(bare, xmlText, back)
		switch {
		case mayQuote && left != nil:
			return nil, c.scalars(s, JSON, back)
		case mayQuote && all.strings.texts().Rules == nil: // or there would be a second automaton
			return nil, c.or(free, c.scalars(s, JSON, back))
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
		if isBare(text) && c.canWrite("\n"+text+"\n") {
			listed = append(listed, text)
		} else if mayQuote {
			listed = append(listed, Quote(text))
		}
	}
	return listed, Never
}
