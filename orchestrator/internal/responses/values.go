package responses

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/parse"
)

// unread is a JSON value that is read later, once its type or its place is known. It is nil for null. It shares memory
// with the body, which a copy at each level of nesting would multiply, so nothing may keep it.
type unread []byte

func (u *unread) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*u = data
	}
	return nil
}

func (u unread) isString() bool { return len(u) > 0 && u[0] == '"' }

// read fills target, and leaves it alone if the value is absent. An error names the field by its whole path.
func (u unread) read(path string, target any) error {
	if u == nil {
		return nil
	}
	err := json.Unmarshal(u, target)
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		wrong.Field = strings.TrimSuffix(path+"."+wrong.Field, ".")
	}
	return parse.Explain(err)
}

// oneOf also takes an empty value.
func oneOf(path, value string, allowed ...string) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return client.ErrInvalidJob.Withf("%s must be one of %s (found %.40q)", path, strings.Join(allowed, ", "), value)
}

// warnings name what a request asked for and does not get.
type warnings []string

const maxWarnings = 32

func (w *warnings) add(format string, args ...any) {
	if len(*w) < maxWarnings {
		*w = append(*w, fmt.Sprintf(format, args...))
	} else if len(*w) == maxWarnings {
		*w = append(*w, "there are more warnings, which are left out")
	}
}
