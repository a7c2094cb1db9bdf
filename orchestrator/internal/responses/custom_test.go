package responses

import (
	"encoding/json"
	"testing"
	"unicode/utf8"
)

// readInSteps gives a reader one more character at a time. early is what it knew before the end.
func readInSteps(arguments string) (early, input string, isAll bool) {
	var reader inputReader
	for end := range arguments {
		early += reader.read(arguments[:end])
	}
	rest, isAll := reader.finish(arguments)
	return early, early + rest, isAll
}

func TestInputIsReadFromAnyArguments(t *testing.T) {
	for _, c := range []struct {
		arguments, early, input string
		isAll                   bool
	}{
		{` { "input" : "a\"\\\n\u00e9\ud83d\ude00é" } `, "a\"\\\né😀é", "a\"\\\né😀é", true},
		{`{"input":"a","mode":"b"}`, "a", "a", false},
		{`{"patch": "a"}`, "", "a", true},
		{`{}`, "", "", true},
		{`{"path": "a", "text": "b"}`, "", `{"path": "a", "text": "b"}`, true},
		{`{"input": 1}`, "", `{"input": 1}`, true},
	} {
		if early, input, isAll := readInSteps(c.arguments); early != c.early || input != c.input || isAll != c.isAll {
			t.Errorf("%s gave %q, %q and %v", c.arguments, early, input, isAll)
		}
	}
}

func FuzzInputReader(f *testing.F) {
	for _, content := range []string{`a\"\\\u00e9`, `\ud83d\ude00\ud83d`, `\ud83d\ud83d\ude00\ud83d\n`, `\\ud83d`, `\u12`, "\n\\"} {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		_, got, isAll := readInSteps(`{"input":"` + content + `"}`)
		var want string
		isString := utf8.ValidString(content) && json.Unmarshal([]byte(`"`+content+`"`), &want) == nil
		if isString && (got != want || !isAll) {
			t.Errorf("got %q and %v, want %q", got, isAll, want)
		}
	})
}
