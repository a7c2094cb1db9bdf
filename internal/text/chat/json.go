package chat

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
	"github.com/segmentio/encoding/json"

	"github.com/sluice/sluice/internal/text/tokenizer"
)

const maxDepth = 64

var errTooDeep = fmt.Errorf("nested more than %d deep", maxDepth)

// parser reads the JSON of one conversation. It keeps the order of keys, and escapes every string.
type parser struct {
	tokenizer *tokenizer.Tokenizer
	bytes     int // of all that it has read, as a meter counts them
}

// parse returns None for empty text.
func (p *parser) parse(text []byte) (jinja.Value, error) {
	if len(text) == 0 {
		return jinja.None(), nil
	}
	if !stdjson.Valid(text) { // segmentio's tokenizer copies nothing, but does not validate
		return jinja.None(), errors.New("it is not JSON")
	}
	tokens := json.NewTokenizer(text)
	tokens.Next()
	return p.value(tokens, 0)
}

// value reads the value that begins at the current token, and stops at its last.
func (p *parser) value(tokens *json.Tokenizer, depth int) (jinja.Value, error) {
	p.bytes += valueBytes
	switch value := tokens.Value; {
	case value.String():
		return jinja.NewString(p.text(tokens)), nil
	case value.Number():
		if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
			return jinja.NewInt(n), nil
		}
		if f, err := strconv.ParseFloat(string(value), 64); err == nil && bytes.ContainsAny(value, ".eE") {
			return jinja.NewFloat(f), nil
		}
		p.bytes += len(value)
		return newHugeNumber(string(value)), nil
	case value.Null():
		return jinja.None(), nil
	case tokens.Delim == 0:
		return jinja.NewBool(tokens.Bool()), nil
	case depth == maxDepth:
		return jinja.None(), errTooDeep
	}
	container := jinja.NewList(nil)
	if tokens.Delim == '{' {
		container = jinja.NewDict()
	}
	for tokens.Next() && tokens.Delim != ']' && tokens.Delim != '}' {
		if tokens.Delim == ',' {
			continue
		}
		var key string
		if container.IsDict() {
			key = p.text(tokens)
			tokens.Next() // the colon
			tokens.Next()
		}
		item, err := p.value(tokens, depth+1)
		switch {
		case err != nil:
			return item, err
		case container.IsDict():
			container.AsDict().Set(key, item)
		default:
			container.AsList().Append(item)
		}
	}
	return container, tokens.Err
}

// newHugeNumber keeps the digits of a number that the library cannot hold, such as a long id in a call's arguments. It is
// a function that cannot be called, since no test of a template takes that for a string or a list.
func newHugeNumber(digits string) jinja.Value { return jinja.NewCallable(digits, nil) }

func isHugeNumber(v jinja.Value) bool { return v.IsCallable() && v.AsCallable().Fn == nil }

func (p *parser) text(tokens *json.Tokenizer) string { return p.escape(string(tokens.String())) }

func (p *parser) escape(text string) string {
	text = p.tokenizer.Escape(text)
	p.bytes += len(text)
	return text
}

// toJSON is transformers' tojson filter, which is Python's json.dumps with ensure_ascii off.
func (m *meter) toJSON(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	w := jsonWriter{meter: m, comma: ", ", colon: ": "}
	w.sortKeys, w.ascii = kwargs["sort_keys"].IsTruthy(), kwargs["ensure_ascii"].IsTruthy()
	if indent := kwargs["indent"]; indent.IsInt() {
		w.comma, w.newline, w.indent = ",", "\n", strings.Repeat(" ", int(min(max(indent.AsInt(), 0), 64)))
	}
	if pair := kwargs["separators"]; pair.IsList() && pair.AsList().Len() == 2 {
		w.comma, w.colon = pair.AsList().Get(0).AsString(), pair.AsList().Get(1).AsString()
	}
	return w.write(args[0])
}

type jsonWriter struct {
	strings.Builder
	meter                         *meter // nil for what comes straight from the input
	comma, colon, newline, indent string
	sortKeys, ascii               bool
	python                        bool // writes Python's repr, in which only strings and constants differ
}

func (w *jsonWriter) write(v jinja.Value) (jinja.Value, error) {
	err := w.value(v, 0)
	if err == nil && w.meter != nil {
		const workPerByte = 8 // quoting is slower than copying
		err = w.meter.spend(workPerByte * w.Len())
	}
	return jinja.NewString(w.String()), err
}

func (w *jsonWriter) value(v jinja.Value, depth int) error {
	if w.meter != nil { // a list may hold another many times over
		if err := w.meter.allow(float64(w.Len())); err != nil {
			return err
		}
	}
	switch {
	case depth > 2*maxDepth:
		return errTooDeep
	case v.IsString():
		w.quote(v.AsString())
	case w.python && (v.IsBool() || v.IsNone()):
		w.WriteString(v.String())
	case v.IsBool():
		w.WriteString(strconv.FormatBool(v.AsBool()))
	case v.IsInt():
		w.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case isHugeNumber(v):
		w.WriteString(v.AsCallable().Name)
	case v.IsFloat():
		w.WriteString(pythonFloat(v.AsFloat()))
	case v.IsList():
		return w.container("[]", v.AsList().Len(), depth, func(i int) error { return w.value(v.AsList().Get(i), depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if w.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		return w.container("{}", len(keys), depth, func(i int) error {
			w.quote(keys[i])
			w.WriteString(w.colon)
			return w.value(v.AsDict().Data[keys[i]], depth+1)
		})
	default:
		w.WriteString("null")
	}
	return nil
}

func (w *jsonWriter) container(brackets string, items, depth int, item func(i int) error) error {
	w.WriteByte(brackets[0])
	for i := range items {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.WriteString(w.newline + strings.Repeat(w.indent, depth+1))
		if err := item(i); err != nil {
			return err
		}
	}
	if items > 0 {
		w.WriteString(w.newline + strings.Repeat(w.indent, depth))
	}
	return w.WriteByte(brackets[1])
}

func (w *jsonWriter) quote(text string) {
	w.Grow(len(text) + 2)
	if w.python {
		w.quotePython(text)
		return
	}
	const special, letters = "\"\\\n\r\t\b\f", `"\nrtbf`
	w.WriteByte('"')
	for _, r := range text {
		switch i := strings.IndexRune(special, r); {
		case i >= 0:
			w.WriteString(`\` + letters[i:i+1])
		case r < ' ' || w.ascii && r > '~' && string(r) != tokenizer.EscapeMark:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		default:
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}

func (w *jsonWriter) quotePython(text string) {
	quote := "'"
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = `"`
	}
	w.WriteString(quote)
	for _, r := range text {
		switch character := string(r); {
		case character == quote || r == '\\':
			w.WriteString(`\` + character)
		case strconv.IsPrint(r) || character == tokenizer.EscapeMark:
			w.WriteString(character)
		case r <= 0xff && !strings.ContainsRune("\n\r\t", r):
			fmt.Fprintf(w, `\x%02x`, r)
		default:
			w.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	w.WriteString(quote)
}

func pythonFloat(f float64) string {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	if f == math.Trunc(f) {
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}
