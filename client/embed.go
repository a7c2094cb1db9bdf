package client

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/wire"
)

// Embedding asks for a vector for each input.
type Embedding struct {
	// Input has texts, or the token ids that the model's own tokenizer makes of them, with its special tokens.
	Input Inputs `json:"input"`
	// Dimensions, if set, keeps only so many values of each vector, and scales those to length 1.
	Dimensions int `json:"dimensions,omitempty"`
	// Truncate cuts an input that is over the model's context. Otherwise such an input fails the job.
	Truncate bool `json:"truncate,omitempty"`
}

// Inputs is a list that JSON may also give as one text, or as one list of token ids.
type Inputs []Prompt

func (in *Inputs) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	items := []*Prompt{{}}
	var target any = items[0]
	if rest, isArray := bytes.CutPrefix(data, []byte("[")); isArray && bytes.IndexAny(bytes.TrimSpace(rest), `"[]`) == 0 {
		target = &items
	}
	if json.Unmarshal(data, target) != nil || slices.Contains(items, nil) {
		return errors.New("embed.input must be a string, an array of token ids, or an array of either")
	}
	*in = make(Inputs, len(items))
	for i, item := range items {
		(*in)[i] = *item
	}
	return nil
}

// Ranking asks how well each document answers a query.
type Ranking struct {
	Query     string   `json:"query"`
	Documents []string `json:"documents"`
	// MaxDocumentTokens, if set, ranks each document by only so many of its first tokens.
	MaxDocumentTokens int `json:"max_tokens_per_doc,omitempty"`
	// Truncate cuts a pair that is over the model's context, the longer text first. Otherwise such a pair fails the job.
	Truncate bool `json:"truncate,omitempty"`
}

// checkEncoding checks a job with Embed or Rerank.
func (j *Job) checkEncoding() *Error {
	switch field := j.fieldForGenerating(); {
	case j.Embed != nil && j.Rerank != nil:
		return ErrInvalidJob.Withf("give embed or rerank, not both")
	case field != "":
		return ErrInvalidJob.Withf("%s cannot go with %s, which generates no text", field, j.Needs())
	case j.Embed != nil:
		return j.Embed.check()
	}
	return j.Rerank.check()
}

// fieldForGenerating names a field that is set, and that only a job which generates text can honour.
func (j *Job) fieldForGenerating() string {
	shared := []string{
		"id", "batch", "metadata", "model", "embed", "rerank", "seed", "date", "user", "cache_salt", "priority", "stream",
		"stream_stats", "timeout_s",
	}
	for field, value := range reflect.ValueOf(*j).Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !value.IsZero() && !slices.Contains(shared, name) {
			return name
		}
	}
	return ""
}

func (e *Embedding) check() *Error {
	for i, input := range e.Input {
		switch {
		case !utf8.ValidString(input.Text):
			return ErrInvalidJob.Withf("embed.input[%d] is not valid UTF-8", i)
		case input.Tokens != nil && (len(input.Tokens) == 0 || slices.Min(input.Tokens) < 0):
			return ErrInvalidJob.Withf("embed.input[%d] must have at least one token id, and none that is negative", i)
		}
	}
	return cmp.Or(checkCount("embed.input", len(e.Input)), between("embed.dimensions", &e.Dimensions, 0, math.MaxInt32))
}

func (r *Ranking) check() *Error {
	if r.Query == "" || !utf8.ValidString(r.Query) {
		return ErrInvalidJob.Withf("rerank.query must be a text in UTF-8 that is not empty")
	}
	for i, document := range r.Documents {
		if !utf8.ValidString(document) {
			return ErrInvalidJob.Withf("rerank.documents[%d] is not valid UTF-8", i)
		}
	}
	return cmp.Or(checkCount("rerank.documents", len(r.Documents)),
		between("rerank.max_tokens_per_doc", &r.MaxDocumentTokens, 0, math.MaxInt32))
}

func checkCount(field string, count int) *Error {
	if count < 1 || count > wire.MaxInputs {
		return ErrInvalidJob.Withf("%s must have from 1 to %d texts (found %d)", field, wire.MaxInputs, count)
	}
	return nil
}
