package jobsfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/spelling"
	"github.com/sluice/sluice/internal/wire"
)

// template makes a prompt of texts[0], the value of names[0], texts[1], and so on.
type template struct {
	texts, names []string
	escaped      []string // the names that stand in doubled braces
}

// A name has a letter or a digit and no double quote, so the braces of a JSON example enclose none.
const namePattern = `([^{}"'\n]*[\pL\pN][^{}"\n]*)`

var (
	placeholder = regexp.MustCompile(`^\{` + namePattern + `\}`)
	doubled     = regexp.MustCompile(`^\{\{` + namePattern + `\}\}`)
	unclosed    = regexp.MustCompile(`^\{\pL[\pL\pN_]*`)
)

// CheckTemplate finds the mistakes in a template that show without a file.
func CheckTemplate(text string) error {
	_, err := parseTemplate(text)
	return err
}

// parseTemplate returns nil for an empty text. A brace that starts no {name} is text. "{{" stands for "{", and "}}"
// stands for "}" only where it closes one of those, since it also ends nested JSON objects.
func parseTemplate(text string) (*template, error) {
	if text == "" {
		return nil, nil
	}
	if !utf8.ValidString(text) {
		return nil, errors.New("--template must be valid UTF-8")
	}
	t := &template{}
	var literal []byte
	var open []string // what closes each brace that is open
	for text != "" {
		size := 1
		if match := placeholder.FindStringSubmatch(text); match != nil {
			t.texts, t.names = append(t.texts, string(literal)), append(t.names, strings.TrimSpace(match[1]))
			literal, text = nil, text[len(match[0]):]
			continue
		}
		switch last := len(open) - 1; {
		case strings.HasPrefix(text, "{{"):
			if match := doubled.FindStringSubmatch(text); match != nil {
				t.escaped = append(t.escaped, strings.TrimSpace(match[1]))
			}
			open, size = append(open, "}}"), 2
		case unclosed.MatchString(text) && !strings.HasPrefix(text[len(unclosed.FindString(text)):], ":"):
			return nil, fmt.Errorf("--template has %q without its closing brace; for a brace as text, write {{", unclosed.FindString(text))
		case text[0] == '{':
			open = append(open, "}")
		case last >= 0 && strings.HasPrefix(text, open[last]):
			open, size = open[:last], len(open[last])
		}
		literal, text = append(literal, text[0]), text[size:]
	}
	t.texts = append(t.texts, string(literal))
	if t.names == nil {
		return nil, errors.New("--template names no column; put one in single braces, as in 'Classify: {text}'")
	}
	return t, nil
}

// bind returns the index in known of each of the template's names. kind is "column" or "field".
func (t *template) bind(known []string, kind string) ([]int, error) {
	used := make([]int, len(t.names))
	for i, name := range t.names {
		var err error
		if used[i], err = findName(known, name); err != nil {
			return nil, err
		}
		if used[i] < 0 {
			hint := "use one of " + listNames(known)
			if nearest := spelling.Nearest(name, known); nearest != "" {
				hint = fmt.Sprintf("the nearest of %s is %q", listNames(known), wire.Clip(nearest, 60))
			}
			return nil, fmt.Errorf("the template has {%s}, but there is no such %s; %s. For braces as text, double them", name, kind, hint)
		}
	}
	for _, name := range t.escaped {
		if i, _ := findName(known, name); i >= 0 && !slices.Contains(used, i) { // as other template languages spell it
			return nil, fmt.Errorf("the template's {{%s}} is text, and leaves out the %s of that name; write {%[1]s}", name, kind)
		}
	}
	return used, nil
}

// expand takes a value for each name. Some may be empty, but a prompt without any would only invite an invented answer.
func (t *template) expand(values []string) (string, error) {
	size, isEmpty := 0, true
	for _, value := range values {
		size += len(value)
		isEmpty = isEmpty && strings.TrimSpace(value) == ""
	}
	if isEmpty {
		return "", fmt.Errorf("there is no text in %s", listNames(t.names))
	}
	if size > wire.MaxJobBytes {
		return "", client.ErrContextExceeded.Withf("%s", wire.TooLargeMessage(size))
	}
	parts := make([]string, 0, 2*len(values)+1)
	for i, value := range values {
		parts = append(parts, t.texts[i], value)
	}
	return strings.Join(append(parts, t.texts[len(values)]), ""), nil
}
