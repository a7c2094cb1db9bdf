package dialect

import "fmt"

// maxWarnings bounds those that a body causes.
const maxWarnings = 32

// Warn names in the answer something that the body asks for, and does not get.
func (r *Request) Warn(format string, args ...any) {
	if len(r.warnings) < maxWarnings {
		r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
	} else if len(r.warnings) == maxWarnings {
		r.warnings = append(r.warnings, "there are more warnings than these")
	}
}

// WithWarnings adds the field "warnings" to body, if there are any.
func WithWarnings(body Object, warnings []string) Object {
	if len(warnings) > 0 {
		body["warnings"] = warnings
	}
	return body
}
