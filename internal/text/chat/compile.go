package chat

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

const (
	maxTemplateBytes = 256 << 10

	stringPattern = `"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'`
	tagPattern    = `(?s)\{%[-+]?\s*raw\s*[-+]?%\}(.*?)\{%[-+]?\s*endraw\s*[-+]?%\}|\{#.*?#\}` +
		`|\{\{(?:` + stringPattern + `|.)*?\}\}|\{%(?:` + stringPattern + `|.)*?%\}`

	// The library takes a key named "items", as a tool's parameter may be, for the method of that name.
	dictMethodPattern = `\.(?:items|keys|values)\(\s*\)`
	// It leaves a loop's names undefined if they are in brackets.
	loopNamesPattern = `^\s*for\s*\([\w\s,]+\)`
	// It does not join string literals that follow each other, and takes the argument of sameas only in brackets.
	stringsPattern = `(?:` + stringPattern + `)(?:\s+(?:` + stringPattern + `))*`
	sameAsPattern  = `\bsameas\s+(?:true|false|none)\b`
)

var (
	literals    = regexp.MustCompile(`(?s)` + stringPattern)
	tags        = regexp.MustCompile(tagPattern)
	differences = regexp.MustCompile(`(?s)` + stringsPattern + `|` + ownFilterPattern + `|` + dictMethodPattern + `|` +
		loopNamesPattern + `|` + sameAsPattern)
	// codeTokens cuts the code of a tag into string literals, words, attributes, white space and single characters.
	codeTokens = regexp.MustCompile(`(?s)` + stringPattern + `|\.?\w+|\s+|.`)
	pairLoop   = regexp.MustCompile(`^\s*for\s+(\w+\s*,\s*\w+)\s+in\b`) // captures the two names
)

// compile rewrites source where the library differs from Jinja as transformers sets it up, and then compiles it.
//
// The library's white space control reaches across tags, so trim_blocks, lstrip_blocks and "-" are applied here, and
// it is handed the remaining text as string literals. Ours replace some of its filters, its subscripts and its printing.
// Calls of the meter are inserted wherever a template can loop or grow a value.
func compile(source string) (compiled *jinja.Template, err error) {
	defer recoverAsError(&err)
	if len(source) > maxTemplateBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxTemplateBytes)
	}
	source = shortenScans(normalize(source))
	var out strings.Builder
	done, previous := 0, ""
	for _, match := range tags.FindAllStringSubmatchIndex(source, -1) {
		tag := source[match[0]:match[1]]
		writeText(&out, trimBetween(previous, source[done:match[0]], tag))
		done, previous = match[1], tag

		body := strings.Trim(tag[2:len(tag)-2], "-+")
		switch keyword := strings.TrimSpace(body); {
		case match[2] >= 0:
			writeText(&out, source[match[2]:match[3]])
		case tag[1] == '#':
		case tag[1] == '%' && (keyword == "generation" || keyword == "endgeneration"): // they matter only in training
		case tag[1] == '{':
			fmt.Fprintf(&out, "{{ (%s) | %sprint }}", strings.Join(rewriteCode(body), ""), ownFilterPrefix)
		case keyword == "endmacro":
			fmt.Fprintf(&out, "{{ %sleave() }}{%% endmacro %%}", ownFilterPrefix)
		default:
			writeStatement(&out, rewriteCode(body))
		}
	}
	if rest := source[done:]; strings.Contains(rest, "{{") || strings.Contains(rest, "{%") {
		return nil, fmt.Errorf("a tag is not closed in %.40q", rest)
	}
	writeText(&out, trimBetween(previous, source[done:], ""))
	return jinja.Compile(out.String())
}

func rewriteCode(code string) []string {
	return rewriteSubscripts(meterOperators(codeTokens.FindAllString(differences.ReplaceAllStringFunc(code, rewrite), -1)))
}

// rewrite replaces one match of differences: a filter, a dictionary's method, string literals (the library does not read
// \r in one), the test sameas, or the start of a loop.
func rewrite(code string) string {
	switch code[0] {
	case '|':
		return "| " + ownFilterPrefix + strings.TrimSpace(code[1:])
	case '.':
		method, _, _ := strings.Cut(code[1:], "(")
		return " | items" + map[string]string{"keys": rewrite("|map('first')"), "values": rewrite("|map('last')")}[method]
	case '"', '\'':
		if parts := literals.FindAllString(code, -1); len(parts) > 1 {
			code = "(" + strings.Join(parts, " ~ ") + ")"
		}
		return strings.NewReplacer(`\\`, `\\`, `\r`, "\r").Replace(code)
	case 's':
		return strings.TrimPrefix(code, "sameas")
	}
	return strings.NewReplacer("(", " ", ")", " ").Replace(code)
}

// trimBetween returns what is left of the text between two tags. The start and the end of the source are "".
func trimBetween(before, text, after string) string {
	switch {
	case after == "" || after[2] == '+':
	case after[2] == '-':
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	case after[1] != '{':
		unindented := strings.TrimRight(text, " \t")
		if strings.HasSuffix(unindented, "\n") || unindented == "" && before == "" {
			text = unindented
		}
	}
	switch {
	case before == "" || before[len(before)-3] == '+':
	case before[len(before)-3] == '-':
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	case before[1] != '{':
		text = strings.TrimPrefix(text, "\n")
	}
	return text
}

func writeText(out *strings.Builder, text string) {
	if text != "" {
		fmt.Fprintf(out, "{{ '%s' | %sprint }}", strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text), ownFilterPrefix)
	}
}
