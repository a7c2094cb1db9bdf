package responses

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// A custom tool takes one string. Models know only functions, so to them it is a function with the parameter "input".

// inputFormat says what a custom tool's string holds. nil is any text.
type inputFormat struct {
	Type       string `json:"type"`
	Syntax     string `json:"syntax,omitempty"`
	Definition string `json:"definition,omitempty"`
}

func (f *inputFormat) check(path string, request *dialect.Request) error {
	switch {
	case f == nil || f.Type == "text":
		return nil
	case f.Type != "grammar" || f.Syntax != "lark" && f.Syntax != "regex" || f.Definition == "":
		return client.ErrInvalidJob.Withf(`%s must have the type "text", or "grammar" with a definition in the syntax lark or regex`, path)
	}
	request.Warn("%s is not enforced: its grammar is only shown to the model", path)
	return nil
}

// parameters is the schema of a custom tool's function.
func (f *inputFormat) parameters() json.RawMessage {
	description := "The tool's whole input, as plain text."
	if f != nil && f.Type == "grammar" {
		description += " It must match this " + f.Syntax + " grammar:\n" + f.Definition
	}
	return fmt.Appendf(nil, `{"type":"object","properties":{"input":{"type":"string","description":%s}},"required":["input"]}`,
		quote(description))
}

func customArguments(input string) string { return `{"input": ` + quote(input) + `}` }

func quote(text string) string {
	quoted, _ := wire.AppendJSON(make([]byte, 0, wire.QuotedBytes(text)), text) // a string cannot fail
	return string(quoted)
}

// inputReader takes a custom tool's string out of its function's arguments, while they are written.
type inputReader struct {
	input strings.Builder
	// next is the offset of the first byte of the string that has not been read, or 0 before the string is found.
	next int
}

var (
	inputStart    = regexp.MustCompile(`^\s*\{\s*"input"\s*:\s*"`)
	inputEnd      = regexp.MustCompile(`^"\s*\}\s*$`)
	highSurrogate = regexp.MustCompile(`^\\u[dD][89abAB]`)
)

// read takes the arguments so far, and returns what they add to the input.
func (r *inputReader) read(arguments string) (more string) {
	const maxStartBytes = 256
	if r.next == 0 {
		r.next = len(inputStart.FindString(arguments[:min(len(arguments), maxStartBytes)]))
	}
	if r.next == 0 {
		return ""
	}
	piece := wholeCharacters(arguments[r.next:])
	r.next += len(piece)
	if json.Unmarshal([]byte(`"`+piece+`"`), &more) != nil { // a custom stage's arguments need not be JSON
		more = piece
	}
	r.input.WriteString(more)
	return more
}

// finish is read for whole arguments. If they do not start with "input", the input is their only string, or else all
// of them. isAll is false if they have more than the input, and the rest is lost.
func (r *inputReader) finish(arguments string) (more string, isAll bool) {
	more = r.read(arguments)
	if r.next > 0 {
		return more, inputEnd.MatchString(arguments[r.next:])
	}
	more = arguments
	var values map[string]string
	if json.Unmarshal([]byte(arguments), &values) == nil && len(values) <= 1 {
		more = strings.Join(slices.Collect(maps.Values(values)), "")
	}
	r.input.WriteString(more)
	return more, true
}

// wholeCharacters returns the start of a JSON string's content, up to its closing quote or to an escape that is not whole.
func wholeCharacters(content string) string {
	last, end := 0, 0
	for end < len(content) {
		size := 1
		switch rest := content[end:]; {
		case rest[0] == '"':
			return content[:end]
		case strings.HasPrefix(rest, `\u`):
			size = len(`\u0000`)
		case rest[0] == '\\':
			size = len(`\n`)
		}
		if end+size > len(content) {
			break
		}
		last, end = end, end+size
	}
	if highSurrogate.MatchString(content[last:end]) { // the pair's other half may follow
		end = last
	}
	return content[:end]
}
