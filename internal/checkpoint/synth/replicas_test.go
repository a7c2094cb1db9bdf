package synth

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// The expected figures are what llama.cpp prints as it loads the published files.
func TestReplicasHaveThePublishedTensors(t *testing.T) {
	for name, want := range map[string]struct {
		types    map[gguf.Type]int // where the published file's mix is llama-quantize's own
		tensors  int
		billions string
		gib      string
	}{
		"qwen3-30b-a3b":      {map[gguf.Type]int{gguf.F32: 241, gguf.Q4_K: 289, gguf.Q6_K: 49}, 579, "30.53", "17.28"},
		"gpt-oss-20b":        {map[gguf.Type]int{gguf.F32: 289, gguf.Q8_0: 98, gguf.MXFP4: 72}, 459, "20.91", "11.27"},
		"qwen3.5-35b-a3b":    {tensors: 733, billions: "34.66"},
		"gemma-4-26b-a4b":    {tensors: 658, billions: "25.23"},
		"qwen3.8-flash-next": {tensors: 1224, billions: "176.94"},
		"inkling-2-mini":     {tensors: 704, billions: "26.07"},
	} {
		b, err := Replica{Of: name}.blueprint()
		if err != nil {
			t.Fatal(err)
		}
		types, values, bytes := map[gguf.Type]int{}, 0.0, 0.0
		for _, tensor := range b.tensors {
			types[tensor.Type]++
			values += float64(tensor.Values())
			bytes += float64(tensor.Type.RowBytes(tensor.Values()))
		}
		if got := fmt.Sprintf("%.2f", values/1e9); len(b.tensors) != want.tensors || got != want.billions {
			t.Errorf("%s has %d tensors with %s billion values", name, len(b.tensors), got)
		}
		if got := fmt.Sprintf("%.2f", bytes/(1<<30)); want.types != nil && (!maps.Equal(types, want.types) || got != want.gib) {
			t.Errorf("%s has %s GiB in %v", name, got, types)
		}
	}
}

func TestImpossibleReplicasAreRefused(t *testing.T) {
	for want, r := range map[string]Replica{
		"use one of deepseek": {Of: "bert"}, "from 1 to 24": {Of: "GPT-OSS-20B", Layers: 25},
		"has no prediction head": {Of: "gpt-oss-20b", HasHead: true}, "use one of MXFP4_MOE": {Of: "gpt-oss-20b", Mix: "Q9"},
	} {
		if _, err := r.blueprint(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
