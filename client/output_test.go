package client

import (
	"reflect"
	"testing"
)

// TestEveryKindOfOutputIsMadeUpFor fails when Output gains a field that a lost delta would take with it.
func TestEveryKindOfOutputIsMadeUpFor(t *testing.T) {
	for field := range reflect.TypeFor[Output]().Fields() {
		if field.Name == "Hidden" || field.Name == "Meta" {
			continue // they stay between stages
		}
		if field.Name == "ToolCallDeltas" {
			continue // a result has the calls in their place, as the next test shows
		}
		fill := func(target any, length int) {
			value := reflect.ValueOf(target).Elem().FieldByName(field.Name)
			if field.Type.Kind() == reflect.String {
				value.SetString("abc"[:length])
			} else {
				value.Set(reflect.MakeSlice(field.Type, length, length))
			}
		}
		var delta Delta
		var result Result
		fill(&delta, 1)
		fill(&result, 3)
		var given streamed
		for _, want := range []int{2, 1, 0, 0} {
			given.add(&delta)
			if got := reflect.ValueOf(given.missing(&result)).FieldByName(field.Name).Len(); got != want {
				t.Errorf("%s: %d of 3 are missing, want %d", field.Name, got, want)
			}
		}
	}
}

func TestLostFragmentsAreMadeUpFor(t *testing.T) {
	first := ToolCall{ID: "a", Function: FunctionCall{Name: "f", Arguments: `{"x": 1}`}}
	result := Result{ToolCalls: []ToolCall{first}, PartialToolCall: &ToolCall{ID: "b", Function: FunctionCall{Name: "g", Arguments: `{"y`}}}
	second := ToolCallDelta{Index: 1, ID: "b", Name: "g", Arguments: `{"y`}
	var given streamed
	for _, step := range []struct {
		delta Delta
		want  []ToolCallDelta
	}{
		{Delta{}, []ToolCallDelta{{ID: "a", Name: "f", Arguments: `{"x": 1}`}, second}},
		{Delta{ToolCallDeltas: []ToolCallDelta{{ID: "a", Name: "f", Arguments: `{"x`}}}, []ToolCallDelta{{Arguments: `": 1}`}, second}},
		{Delta{ToolCallDeltas: []ToolCallDelta{{Arguments: `": 1}`}}, ToolCalls: []ToolCall{first}}, []ToolCallDelta{second}},
		{Delta{ToolCallDeltas: []ToolCallDelta{second}}, nil},
	} {
		given.add(&step.delta)
		if got := given.missing(&result).ToolCallDeltas; !reflect.DeepEqual(got, step.want) {
			t.Errorf("after %+v: got %+v, want %+v", step.delta, got, step.want)
		}
	}
}
