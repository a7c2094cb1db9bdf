// Package callform describes how models write tool calls. Package answer reads calls by a [Form], package constrain makes
// their grammar from it, and package chat writes them for a template that cannot.
package callform

import (
	"cmp"
	"slices"
	"strings"
)

// Form is how one family of models writes tool calls. The zero Form is one that is not known.
//
// A grammar demands the white space that a form has. A reader takes any, except within a value.
type Form struct {
	// Opens are the markers that may start calls. The first is the one that Sluice writes.
	Opens []string
	Close string
	// Lead is white space that may come before the first marker of an answer, and Gap is that inside the markers.
	Lead, Gap string
	Grouping  Grouping
	// Between is the white space between two calls of a Section.
	Between string

	// ArgumentsKey, if set, makes a call the JSON object {"name": NAME, ArgumentsKey: ARGUMENTS}.
	ArgumentsKey string
	// Bare says that such an object is a call even without a marker, that it may start with "type": "function", and that
	// there is one in a turn.
	Bare bool

	// Any other call is BeforeName NAME AfterName ARGUMENTS End.
	BeforeName, AfterName, End string
	ID                         ID

	// The arguments are a JSON object, unless Tags or Gemma is set.
	Tags *Tags
	// Gemma says that they are {city:<|"|>Paris<|"|>,days:2}, whose strings have no escapes.
	Gemma bool
}

// Grouping is how an answer holds several calls.
type Grouping int

// The kinds of Grouping.
const (
	OneByOne Grouping = iota // each has markers of its own
	Array                    // one marker is followed by a JSON array of all
	Section                  // all follow each other within one pair of markers
)

// Tags spell each argument as BeforeKey KEY AfterKey BeforeValue VALUE AfterValue. A string stands as it is, and any other
// value as JSON or as one of Python's constants. BeforeKey and AfterValue, like the form's End and Close, start with "<".
type Tags struct {
	BeforeKey, AfterKey, BeforeValue, AfterValue string
	// Quote stands on both sides of the function's name and of each key.
	Quote string
	// IsString or IsJSON comes before AfterKey, and tells which the value is. In a form without them, the schema tells.
	IsString, IsJSON string
	// Line is the white space after the form's AfterName, before BeforeValue and after AfterValue.
	Line string
	// Pad is the line end, if any, that stands on both sides of a value and is no part of it.
	Pad string
	// Blank is white space that may come before the form's End. DeepSeek leaves a line empty where there are no arguments.
	Blank string
}

// ValueEnd is what ends a value under a grammar, and so what no value holds there.
func (t *Tags) ValueEnd() string { return t.Pad + t.AfterValue + t.Pad }

// GemmaQuote stands on both sides of a string.
const GemmaQuote = `<|"|>`

// TagNameEnds are the bytes at which a name within a tag ends.
const TagNameEnds = "<>\n"

// NameEnds returns the bytes at which a reader takes a function's name to end. So no name with one of them can be called.
func (f *Form) NameEnds() string {
	const whiteSpace = " \t\r\n" // it tells a name from prose that mentions a marker
	switch {
	case f.ArgumentsKey != "" || f.Opens == nil:
		return ""
	case f.Gemma:
		return "{(<\n"
	case f.Tags != nil && f.AfterName != "":
		return TagNameEnds
	}
	return whiteSpace + "{" + cmp.Or(strings.TrimSpace(f.AfterName), "<")[:1]
}

// Head returns the tag that starts each call, or "" if there is none. It starts one even if the model forgets the marker.
func (f *Form) Head() string {
	if strings.HasPrefix(f.BeforeName, "<") {
		return f.BeforeName
	}
	return ""
}

// Texts returns all that the form spells. A vocabulary may have special tokens for any parts of them.
func (f *Form) Texts() []string {
	texts := slices.Concat(f.Opens, []string{f.Close, f.BeforeName, f.AfterName, f.End})
	if t := f.Tags; t != nil {
		texts = append(texts, t.BeforeKey, t.AfterKey, t.BeforeValue, t.AfterValue)
	}
	if f.Gemma {
		texts = append(texts, GemmaQuote)
	}
	if f.ID == NineLetters && f.ArgumentsKey == "" {
		texts = append(texts, IDMarker)
	}
	return texts
}
