//go:build integration

package main

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestRealScoresOfLMEvalAreThoseOfTransformers(t *testing.T) {
	type scores struct {
		Accuracy       float64
		LogLikelihoods [][]float64 `json:"log_likelihoods"`
		IsGreedy       [][]bool    `json:"is_greedy"`
	}
	url := serveModel(t, testmodel.Real(t, "smol", "bf16"), "--threads", "2")
	var log strings.Builder
	python := exec.CommandContext(t.Context(), "lm-eval-python", "score.py", url)
	python.Dir, python.Stderr = "testdata/evaluation", &log
	python.Env = append(os.Environ(), "HF_DATASETS_CACHE="+t.TempDir(), "HF_DATASETS_OFFLINE=1")
	output, err := python.Output()
	if err != nil {
		t.Fatalf("%v (.ci/needs-lm-eval.sh installs lm-eval-python)\n%s", err, &log)
	}
	var got scores
	check(t, json.Unmarshal(output, &got))
	var references map[string]scores
	data, err := os.ReadFile("testdata/evaluation/reference.json")
	check(t, err)
	check(t, json.Unmarshal(data, &references))

	// Sluice computes in float32 from the bf16 weights. With bf16 activations, transformers is itself up to 0.65 from that.
	for activations, tolerance := range map[string]float64{"float32": 0.02, "bfloat16": 0.7} {
		want := references[activations]
		if got.Accuracy != want.Accuracy || !reflect.DeepEqual(got.IsGreedy, want.IsGreedy) {
			t.Fatalf("%s: got %+v, want %+v", activations, got, want)
		}
		ours, largest := slices.Concat(got.LogLikelihoods...), 0.0
		for i, value := range slices.Concat(want.LogLikelihoods...) {
			largest = max(largest, math.Abs(ours[i]-value))
		}
		t.Logf("%s: the accuracy is %v, and %d log-likelihoods differ by up to %.4f", activations, got.Accuracy, len(ours), largest)
		if largest > tolerance {
			t.Errorf("%s: got %v, want %v", activations, got.LogLikelihoods, want.LogLikelihoods)
		}
	}
}
