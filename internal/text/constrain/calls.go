package constrain

import (
	"encoding/json"

	"github.com/sluice/sluice/internal/text/callform"
)

// Calls matches all that follows the first marker of an answer's calls, of which there may be up to most.
func (b *Builder) Calls(form *callform.Form, most int, call Fragment, next Node) Node {
	if form.Bare {
		most = 1
	}
	if form.Close != "" { // Nemotron ends the last marker's line, and would otherwise have to begin another call
		next = b.Either(next, b.Text("\n", next))
	}
	end := b.Text(form.Gap+form.Close, next)
	between := func(next Node) Node { return b.Text(form.Between, next) }
	switch form.Grouping {
	case callform.Array:
		return b.Space(b.Text("[", b.Space(b.List(1, most, call, b.Comma, b.Space(b.Text("]", end))))))
	case callform.OneByOne:
		between = func(next Node) Node {
			return b.Text(form.Gap+form.Close, b.Space(b.Text(form.Opens[0], b.Space(next))))
		}
	}
	return b.Space(b.List(1, most, call, between, end))
}

// Call matches a call of a function whose arguments are valid under a schema. One grammar has one form.
func (b *Builder) Call(form *callform.Form, function, schemaName string, parameters json.RawMessage, next Node) Node {
	values, afterName := jsonValue, form.AfterName
	switch tags := form.Tags; {
	case tags != nil:
		values, b.tags, b.stringEnd = taggedArguments, tags, tags.ValueEnd()
		function, afterName = tags.Quote+function+tags.Quote, afterName+tags.Line
	case form.Gemma:
		values, b.stringEnd = gemmaArguments, callform.GemmaQuote
	}
	arguments := func(next Node) Node { return b.schema(schemaName, parameters, values, true, next) }
	if form.ArgumentsKey != "" {
		return b.callObject(form, function, arguments, next)
	}
	end := b.SharedText(form.End, next)
	if form.Tags != nil && form.Tags.Blank != "" {
		end = b.Either(end, b.Text(form.Tags.Blank, end))
	}
	rest := b.SharedText(afterName, arguments(end))
	switch form.ID {
	case callform.NineLetters:
		rest = b.nineLetters(callform.IDMarker, "", rest)
	case callform.Numbered:
		const mostDigits = 6
		digit := func(next Node) Node { return b.byteRange('0', '9', next) }
		function, rest = callform.Namespace+function+":", b.repeat(1, mostDigits, digit, rest)
	}
	return b.SharedText(form.BeforeName, b.Text(function, rest))
}

// callObject matches a call that is a JSON object.
func (b *Builder) callObject(form *callform.Form, function string, arguments Fragment, next Node) Node {
	end := b.Space(b.Text("}", next))
	if form.ID == callform.NineLetters {
		end = b.nineLetters(`, "id": "`, `"`, end)
	}
	members := b.key("name", b.Text(Quote(function), b.Comma(b.key(form.ArgumentsKey, arguments(end)))))
	if form.Bare { // the model often copies this from the list of tools
		typed := func(next Node) Node { return b.key("type", b.Text(`"function"`, b.Comma(next))) }
		members = b.Either(members, b.share("type of a call", typed, members))
	}
	return b.Text("{", b.Space(members))
}

// nineLetters matches such an id between two texts, or nothing.
func (b *Builder) nineLetters(before, after string, next Node) Node {
	letter := func(next Node) Node {
		return b.Either(b.byteRange('0', '9', next), b.byteRange('A', 'Z', next), b.byteRange('a', 'z', next))
	}
	return b.Either(next, b.Text(before, b.repeat(callform.IDLetters, callform.IDLetters, letter, b.Text(after, next))))
}
