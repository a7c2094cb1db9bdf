package main

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/sluice/sluice/cmd/sluice/internal/inspect"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestAnOllamaBlobRunsLikeItsModel(t *testing.T) {
	t.Parallel()
	path, _, _ := testmodel.Family(t, "qwen3_5_moe")
	blob := testmodel.OllamaBlob(t, "qwen3_5_moe")
	tokens := func(model string) []int32 {
		run := sluice(t, "run", "--model", model, "--json", "--seed", "1", "--ignore-eos", "--max-tokens", "8", "--expert-cache",
			"50%", "Hi")
		return run.results(t, 0)[0].Tokens
	}
	if got, want := tokens(blob), tokens(path); !slices.Equal(got, want) {
		t.Errorf("the blob gives %v, want %v", got, want)
	}

	var d inspect.Description
	check(t, json.Unmarshal([]byte(sluice(t, "inspect", blob, "--json").succeeded(t)), &d))
	if !d.Fit.Runs || d.Layers != 3 || d.BundledBytes == 0 {
		t.Errorf("inspect gives %+v", d)
	}
}
