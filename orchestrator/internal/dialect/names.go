package dialect

import (
	"regexp"
	"strings"
)

// Names maps a field of a job to what an API calls it. A key is the start of a path, with "[]" for any index:
// {"tools[].function.parameters": "tools[].input_schema"}. The indices carry over in order.
type Names map[string]string

var (
	leadingPath = regexp.MustCompile(`^[a-z_]+(?:\[\d+\]|\.\w+)*`)
	pathIndex   = regexp.MustCompile(`\[\d+\]`)
)

// Rename renames the field that a message starts with. The rest may quote the user, and stays as it is.
func (n Names) Rename(message string) string {
	for end := len(leadingPath.FindString(message)); end > 0; end = strings.LastIndexAny(message[:end], ".[") {
		name, ok := n[pathIndex.ReplaceAllString(message[:end], "[]")]
		if !ok {
			continue
		}
		for _, index := range pathIndex.FindAllString(message[:end], -1) {
			name = strings.Replace(name, "[]", index, 1)
		}
		return name + message[end:]
	}
	return message
}
