//go:build integration && linux

package main

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestRealSmolVLMAnswersAsInTransformers(t *testing.T) {
	var cases []struct {
		File, Question, Answer string
		Prompt                 []int32
	}
	expected, err := os.ReadFile("testdata/pictures/expected.json")
	check(t, err)
	check(t, json.Unmarshal(expected, &cases))
	url := serveModel(t, testmodel.Real(t, "smolvlm", ""), "--threads=2")
	for _, c := range cases {
		picture, err := os.ReadFile("testdata/pictures/" + c.File)
		check(t, err)
		job := client.Job{Messages: []client.Message{{Role: "user", Content: c.Question, Images: []client.Image{{Data: picture}}}}}
		job.Tokenize = true
		if got := postFor[client.Result](t, url+"/v1/jobs", job).Tokens; !slices.Equal(got, c.Prompt) {
			t.Errorf("%s: the prompt has %d tokens that differ from transformers' %d", c.File, len(got), len(c.Prompt))
		}
		job.Tokenize, job.MaxTokens, job.Temperature = false, new(12), new(0.0)
		if got := postFor[client.Result](t, url+"/v1/jobs", job).Text; got != c.Answer {
			t.Errorf("%s: got %q, want %q", c.File, got, c.Answer)
		}
	}
}

func TestRealEncodersAgreeWithTransformersOverHTTP(t *testing.T) {
	url := serveModel(t, "minilm="+testmodel.Real(t, "minilm", ""), "--model=e5="+testmodel.Real(t, "e5", ""),
		"--model="+testmodel.Real(t, "marco", ""))
	for _, name := range []string{"minilm", "e5"} {
		var texts []string
		cases, least := testmodel.ExpectedOfEncoder(t, name).Texts, 1.0
		for _, c := range cases {
			texts = append(texts, c.Text)
		}
		got := postFor[struct {
			Data []struct{ Embedding []float64 }
		}](t, url+"/v1/embeddings", map[string]any{"model": name, "input": texts})
		for i, c := range cases {
			var dot, squares float64
			for j, value := range c.Mean {
				dot, squares = dot+float64(value)*got.Data[i].Embedding[j], squares+float64(value)*float64(value)
			}
			least = min(least, dot/math.Sqrt(squares)) // both models normalize
		}
		t.Logf("%s: the least cosine of %d is %.5f", name, len(cases), least)
		if !(least >= 0.999) {
			t.Fail()
		}
	}
	for _, c := range testmodel.ExpectedOfEncoder(t, "marco").Pairs {
		got := postFor[reranked](t, url+"/v1/rerank", map[string]any{"query": c.First, "documents": []string{c.Second}}).Results[0]
		if !(math.Abs(float64(got.Logit-c.Score)) <= 0.1) || !(math.Abs(got.Score-1/(1+math.Exp(-float64(c.Score)))) <= 0.025) {
			t.Errorf("%q: got %+v, want the logit %v", c.Second, got, c.Score)
		}
	}
}

func TestLangChainRetrievesAndSees(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	url := serveModel(t, "chat="+testmodel.Real(t, "granite", ""), "--model="+testmodel.Real(t, "minilm", ""),
		"--model=eyes="+testmodel.Real(t, "smolvlm", ""), "--threads=2")
	picture, err := os.ReadFile("testdata/pictures/wide.png")
	check(t, err)
	got := finish(t, frameworksPython(t, "testdata/rag.py", url+"/v1", base64.StdEncoding.EncodeToString(picture)), "").succeeded(t)
	for _, want := range []string{"found: The spare key", "flowerpot", "LATE", "check_embedding_ctx_length=False"} {
		if !strings.Contains(strings.ToLower(got), strings.ToLower(want)) {
			t.Errorf("got %q, which lacks %q", got, want)
		}
	}
}
