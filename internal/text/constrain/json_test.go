package constrain

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"testing"
)

func TestARepeatedNameHasItsFirstPositionAndItsLastValue(t *testing.T) {
	members := readObject([]byte(`{"b":1, "a" : 2,"\u0062":3}`))
	if !slices.Equal(members.names(), []string{"b", "a"}) || string(members.get("b")) != "3" || members.get("c") != nil {
		t.Errorf("got %v", members)
	}
}

func FuzzJSONIsTakenApartAsByTheStandardLibrary(f *testing.F) {
	f.Add(`{"a\\\"":[1,{"}":"]"}] , "b" : null,"":{},"b":"\\"}`)
	f.Add("[ 1,\n[],\"a,:\",{\"a\":[2,3]} ]")
	f.Add(`[ ]`)
	f.Add(`{"a`)
	f.Fuzz(func(t *testing.T, text string) {
		source := bytes.TrimSpace([]byte(text))
		items, members := slices.Collect(elements(source)), readObject(source)
		isEqual := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
		var wantItems []json.RawMessage
		if json.Unmarshal(source, &wantItems) == nil && !slices.EqualFunc(items, wantItems, isEqual) {
			t.Errorf("got %s", items)
		}
		got, want := map[string]json.RawMessage{}, map[string]json.RawMessage{}
		for _, name := range members.names() {
			got[name] = members.get(name)
		}
		if json.Unmarshal(source, &want) == nil && !maps.EqualFunc(got, want, isEqual) {
			t.Errorf("got %s", got)
		}
	})
}
