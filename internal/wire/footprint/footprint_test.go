package footprint

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/wire/parse"
)

func TestValuesAreCountedWhereTheyTakeMemory(t *testing.T) {
	for body, want := range map[string]int{
		`Hi`:                                        0,
		`{"prompt":"a, [b] {c} \" ,"}`:              2,
		`{"prompt":[1,2,3,4]}`:                      3,
		`{"prompt":[[1,2],[3,4]]}`:                  5,
		`{"prompt":["a","b","c"]}`:                  6,
		`{"prompt":[1,2],"stop":["a","b"]}`:         10,
		`{"id":"prompt","stop":["a","b"]}`:          9,
		`{"tools":[{"prompt":[1,2,3]}]}`:            8,
		`{"response_format":{"choices":["a","b"]}}`: 6,
		`{"response_format":{"a":{"b":[1,{},3]}}}`:  7,
		`{"messages":[{},1,null]}`:                  11,
		`{"a":{"response_format":[1,2,3]}}`:         7,
		`{"arguments":"{\"a\":[1,2]}"}`:             6,
		`{"\u0061rguments":"\u005b1\u002c2]"}`:      4,
		`{"arguments":["[1,2]"],"a":"[1,2]"}`:       6,
		`{"a":"\`:                                   2,
	} {
		if got := countValues([]byte(body)); got != want {
			t.Errorf("%s has %d values, want %d", body, got, want)
		}
	}
}

func TestFootprintTakesNoMemory(t *testing.T) {
	body := []byte(`{"messages":[` + strings.Repeat(`{"tool_calls":[{"arguments":"[1,2]"}]},`, 100) + `{}]}`)
	if allocations := testing.AllocsPerRun(3, func() { Of(body) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestOnlyAConstraintCostsAGrammar(t *testing.T) {
	const loose, strict = `"tools":[{"function":{"name":"f","description":"true"}}]`,
		`"tools":[{"function":{"name":"f","strict":true}}]`
	for fields, want := range map[string]bool{
		`"response_format":{"type":"text"}`: false, loose: false, strict + `,"tool_choice":"none"`: false,
		`"response_format":{"type":"json_object"}`: true, strict: true, loose + `,"tool_choice":"required"`: true,
	} {
		job, err := parse.Job([]byte(`{"prompt":"x",` + fields + `}`))
		if err != nil || GrammarBytes(&job) > 0 != want || MatcherBytes(&job) > 0 != want {
			t.Errorf("%s costs %d and %d bytes: %v", fields, GrammarBytes(&job), MatcherBytes(&job), err)
		}
	}
}

// valuesWithin counts what encoding/json has made of a value's members and items.
func valuesWithin(value any) (count int) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			count += 1 + valuesWithin(item)
		}
	case map[string]any:
		count++
		for name, member := range value {
			var parsed any
			if text, ok := member.(string); ok && name == "arguments" && !strings.Contains(text, "arguments") &&
				json.Unmarshal([]byte(text), &parsed) == nil {
				member = parsed
			}
			count += 1 + valuesWithin(member)
		}
	}
	return count
}

func FuzzCountValues(f *testing.F) {
	f.Add(`{"prompt":[1,2],"messages":[{"content":"\\\",[","tool_calls":[{"arguments":"{\"a\":[1,{}]}"}]}]}`)
	f.Add(`{"response_format":{"a":[1]},"id":"prompt","tools":[[],[1,2],{"":{}}]}`)
	f.Add(`]]{"\`)
	f.Fuzz(func(t *testing.T, body string) {
		got := countValues([]byte(body))
		if got > 2*len(body) || countStates([]byte(body)) < len(body) {
			t.Fatalf("%d values and %d states", got, countStates([]byte(body)))
		}
		var job map[string]any
		if json.Unmarshal([]byte(body), &job) != nil || job == nil {
			return
		}
		delete(job, "prompt")
		delete(job, "response_format")
		if least := valuesWithin(job); got < least {
			t.Errorf("counted %d values, and there are %d", got, least)
		}
	})
}
