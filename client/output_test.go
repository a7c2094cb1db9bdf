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
