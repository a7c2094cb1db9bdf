package client_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/sluice/sluice/client"
)

func TestInputsMayBeOneOrMany(t *testing.T) {
	for text, want := range map[string]client.Inputs{
		`"a"`:           {{Text: "a"}},
		`[1, 2]`:        {{Tokens: []int32{1, 2}}},
		`[ "a", [1,2]]`: {{Text: "a"}, {Tokens: []int32{1, 2}}},
		`[]`:            {},
		`7`:             nil,
		`{}`:            nil,
		`["a", null]`:   nil,
		`[null]`:        nil,
		`["a", 1]`:      nil,
	} {
		var got client.Inputs
		if err := json.Unmarshal([]byte(text), &got); !reflect.DeepEqual(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s gives %v and %v, want %v", text, got, err, want)
		}
	}
}
