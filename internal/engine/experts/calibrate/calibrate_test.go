package calibrate

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

// twoTopics has jobs whose prompts share token 1. Those with token 10 are answered
// with experts 0, 2 and 4 of 12, and those with token 11 with 1, 3 and 5.
func twoTopics(t *testing.T, jobs int) *trace.Trace {
	var text bytes.Buffer
	w := trace.NewWriter(&text, trace.Header{Layers: 1, Experts: 12, TopK: 2})
	for job := range int32(jobs) {
		name, topic := fmt.Sprint(job), job%2
		for _, token := range []int32{1, 10 + topic, 100 + job} {
			w.Write(&trace.Line{Request: name, Phase: trace.Prefill, Token: &token, Experts: [][]int32{{6, 7}}})
		}
		for i := range int32(3) {
			w.Write(&trace.Line{Request: name, Phase: trace.Decode, Experts: [][]int32{{topic + 2*i, topic + 2*((i+1)%3)}}})
		}
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	parsed, err := trace.Read(&text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestClustersFindThePlantedGroups(t *testing.T) {
	want := profile.Clusters{{{0, 2, 4}, {1, 3, 5}, {6, 7}, {8}, {9}, {10}, {11}}}
	if diff := cmp.Diff(want, Clusters(twoTopics(t, 8))); diff != "" {
		t.Error(diff)
	}
}

func TestClassifierLearnsTheTopics(t *testing.T) {
	trained, check, err := Classifier(twoTopics(t, 16))
	if err != nil {
		t.Fatal(err)
	}
	if check.Confident != 16 || check.ClassifierCoverage < 0.999 || check.CountsCoverage > 0.51 || check.PrefillCoverage > 0.2 {
		t.Errorf("on unseen jobs: %+v", check)
	}
	path, model := filepath.Join(t.TempDir(), "classifier"), profile.Model{Fingerprint: "a", Keys: 12}
	if err := trained.Save(path, model); err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(path)
	if err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("others may read the prompts' tokens: %v, %v", info, err)
	}
	classifier, err := profile.LoadClassifier(path, model)
	if err != nil {
		t.Fatal(err)
	}
	if class, confidence := classifier.Predict([]int32{1, 11, 999}); classifier.Classes[class].Rates[3] == 0 ||
		confidence < profile.MinConfidence {
		t.Errorf("a prompt of the second topic got %+v with confidence %v", classifier.Classes[class], confidence)
	}
	for _, prompt := range [][]int32{nil, {1}, {998, 999}} {
		if _, confidence := classifier.Predict(prompt); !(confidence < profile.MinConfidence) {
			t.Errorf("the prompt %v, of no topic, got confidence %v", prompt, confidence)
		}
	}
	if _, err := profile.LoadClassifier(path, profile.Model{Fingerprint: "b", Keys: 12}); err == nil {
		t.Error("another model's classifier was loaded")
	}
	if _, _, err := Classifier(twoTopics(t, MinJobs-1)); err == nil {
		t.Error("too few jobs were accepted")
	}
}
