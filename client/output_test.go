package client

import (
	"reflect"
	"testing"
)

// TestEveryKindOfOutputIsHandled fails when Output gains a field that one of its operations leaves out.
func TestEveryKindOfOutputIsHandled(t *testing.T) {
	for field := range reflect.TypeFor[Output]().Fields() {
		if field.Name == "Hidden" || field.Name == "Meta" {
			continue // they stay between stages
		}
		t.Run(field.Name, func(t *testing.T) {
			var piece Output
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
			}
			same := func(operation string, got Output) {
				t.Helper()
				if !reflect.DeepEqual(got, piece) {
					t.Errorf("%s gives %+v, want %+v", operation, got, piece)
				}
			}
			if piece.IsEmpty() || piece.SizeBytes() == 0 {
				t.Error("the piece counts as nothing")
			}

			var delta Delta
			var result Result
			delta.SetOutput(piece)
			result.SetOutput(piece)
			same("a delta", delta.Output())
			same("a result", result.Output())
			for only := range piece.Split() {
				same("Split", only)
			}
			clone := piece.Clone()
			same("Clone", clone)
			if value.Kind() == reflect.Slice && reflect.ValueOf(clone).FieldByIndex(field.Index).Pointer() == value.Pointer() {
				t.Error("Clone shares memory")
			}

			var twice OutputBuilder
			twice.Append(piece)
			twice.Append(piece)
			joined := twice.Output()
			head, tail := joined.cutAt(offsets{}.after(piece))
			same("the head", head)
			same("the tail", tail)
			rest, differs := clone.Match(joined)
			same("Match", rest)
			if differs || !clone.IsEmpty() {
				t.Errorf("Match leaves %+v, and differs is %v", clone, differs)
			}
		})
	}
}
