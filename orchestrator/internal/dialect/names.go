package dialect

import (
	"regexp"
	"strings"

	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Names maps a field of a job to what an API calls it. A key is the start of a path, with "[]" for any index:
// {"tools[].function.parameters": "tools[].input_schema"}. The indices carry over in order.
type Names map[string]string

var (
	leadingPath = regexp.MustCompile(`^[a-z_]+(?:\[\d+\]|\.\w+)*`)
	pathIndex   = regexp.MustCompile(`\[\d+\]`)
)

// in renames the field that a message starts with. The rest may quote the user, and stays as it is.
func (n Names) in(message string) string {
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

// renamer puts a message about a job in the terms of its request.
type renamer func(message string) string

func (d Dialect) renamer(request *Request) renamer {
	if request.Rename == nil {
		return d.Fields.in
	}
	return func(message string) string { return d.Fields.in(request.Rename(message)) }
}

func (rename renamer) all(messages []string) (renamed []string) {
	for _, message := range messages {
		renamed = append(renamed, rename(message))
	}
	return renamed
}

func (rename renamer) failure(err error) Failure {
	f := FailureOf(err)
	f.Message = rename(f.Message)
	return f
}

func (rename renamer) answers(answers []intake.Answer) []intake.Answer {
	for i := range answers {
		answers[i].Warnings = rename.all(answers[i].Warnings)
	}
	return answers
}
