package outputs

import (
	"reflect"
	"testing"

	"github.com/sluice/sluice/client"
)

// TestEveryKindOfOutputIsHandled fails when Output gains a field that one of its operations leaves out.
func TestEveryKindOfOutputIsHandled(t *testing.T) {
	for field := range reflect.TypeFor[client.Output]().Fields() {
		if field.Name == "Hidden" || field.Name == "Meta" {
			continue // they stay between stages
		}
		t.Run(field.Name, func(t *testing.T) {
			var piece client.Output
			value := reflect.ValueOf(&piece).Elem().FieldByIndex(field.Index)
			if field.Type.Kind() == reflect.String {
				value.SetString("a")
			} else {
				value.Set(reflect.MakeSlice(field.Type, 1, 1))
			}
			switch field.Name {
			case "Logprobs":
				piece.Tokens = []int32{1}
			case "ToolCalls":
				piece.ToolCalls[0].ID = "a"
			case "ToolCallDeltas":
				piece.ToolCallDeltas[0].ID = "a"
			}
			same := func(operation string, got client.Output) {
				t.Helper()
				if !reflect.DeepEqual(got, piece) {
					t.Errorf("%s gives %+v, want %+v", operation, got, piece)
				}
			}
			if piece.IsEmpty() || SizeBytes(&piece) == 0 {
				t.Error("the piece counts as nothing")
			}

			var delta client.Delta
			var result client.Result
			SetDelta(&delta, piece)
			SetResult(&result, piece)
			same("a delta", delta.Output())
			same("a result", result.Output())
			for only := range Split(piece) {
				same("Split", only)
			}
			whole, _ := Cut(&piece, 1<<10)
			same("Cut", whole)
			clone := piece.Clone()
			same("Clone", clone)
			if value.Kind() == reflect.Slice && reflect.ValueOf(clone).FieldByIndex(field.Index).Pointer() == value.Pointer() {
				t.Error("Clone shares memory")
			}

			if field.Name == "ToolCallDeltas" {
				return // fragments merge as they are joined, which calls_test.go covers
			}
			var twice Builder
			twice.Append(piece)
			twice.Append(piece)
			joined := twice.Output()
			head, tail := cutToFit(&joined, endOf(&piece), 1)
			same("the head", head)
			same("the tail", tail)
			rest, differs := Consume(&clone, joined)
			same("Consume", rest)
			if differs || !clone.IsEmpty() {
				t.Errorf("Consume leaves %+v, and differs is %v", clone, differs)
			}
		})
	}
}
