package encode

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

const (
	truncateAdvice = `shorten it, or set "truncate": true`
	// A client that tokenizes for OpenAI's models sends ids that mean other words here, and would get wrong vectors.
	foreignAdvice = "if they come from another tokenizer, send text: in LangChain, OpenAIEmbeddings(check_embedding_ctx_length=False)"
)

// textTokenizer is WordPiece, or a decoder's tokenizer.
type textTokenizer interface {
	Single(text string, limit int, truncate bool) ([]int32, error)
	Frame() (start, end []int32)
	Size() int
}

// reader turns a job's texts into a model's inputs. It reports what it cut.
type reader struct {
	task      *stages.Task
	maxTokens int
	cut       int
}

func (r *reader) warn(format string, args ...any) {
	r.task.Report(stages.Report{Warnings: []string{fmt.Sprintf(format, args...)}})
}

// fit calls tokenize, and again to cut the input if that is needed and allowed. field names the input.
func (r *reader) fit(field string, index int, mayCut bool, tokenize func(truncate bool) error) error {
	err := tokenize(false)
	if !errors.Is(err, tokenizer.ErrTooLong) && !errors.Is(err, tokenizer.ErrLongWord) {
		return err
	}
	if mayCut && tokenize(true) == nil {
		r.cut++
		return nil
	}
	return client.ErrContextExceeded.Withf("%s %d is longer than the model's maximum context length of %d tokens: %s",
		field, index, r.maxTokens, truncateAdvice)
}

// finish reports the inputs that it is given, and returns them.
func (r *reader) finish(inputs []encoder.Input) []encoder.Input {
	tokens := 0
	for _, input := range inputs {
		tokens += len(input.Tokens)
	}
	r.task.Report(stages.Report{TokensIn: tokens, Usage: &stages.Usage{PromptTokens: tokens}})
	if r.cut > 0 {
		r.warn("truncate: %d of the %d inputs were cut to %d tokens", r.cut, len(inputs), r.maxTokens)
	}
	return inputs
}

func (r *reader) readPairs(tok *tokenizer.WordPiece, job *client.Ranking) ([]encoder.Input, error) {
	inputs := make([]encoder.Input, len(job.Documents))
	documentTokens := cmp.Or(job.MaxDocumentTokens, r.maxTokens)
	for i, document := range job.Documents {
		if err := r.fit("the query with document", i, job.Truncate, func(truncate bool) (err error) {
			inputs[i].Tokens, inputs[i].SecondAt, err = tok.Pair(job.Query, document, documentTokens, r.maxTokens, truncate)
			return err
		}); err != nil {
			return nil, err
		}
	}
	return r.finish(inputs), nil
}

func (r *reader) readTexts(tok textTokenizer, job *client.Embedding) ([]encoder.Input, error) {
	inputs := make([]encoder.Input, len(job.Input))
	for i, given := range job.Input {
		if err := r.checkIDs(tok, i, given.Tokens); err != nil {
			return nil, err
		}
		if err := r.fit("input", i, job.Truncate, func(truncate bool) (err error) {
			if len(given.Tokens) == 0 {
				inputs[i].Tokens, err = tok.Single(given.Text, r.maxTokens, truncate)
			} else {
				inputs[i].Tokens, err = r.fitIDs(tok, given.Tokens, truncate)
			}
			return err
		}); err != nil {
			return nil, err
		}
		if len(inputs[i].Tokens) == 0 {
			return nil, client.ErrInvalidJob.Withf("embed.input[%d] is empty, and the model has no token for that", i)
		}
	}
	return r.finish(inputs), nil
}

// checkIDs refuses token ids that the model's own tokenizer cannot have made.
func (r *reader) checkIDs(tok textTokenizer, index int, ids []int32) error {
	start, end := tok.Frame()
	switch bad := generation.OutOfRange(ids, tok.Size()); {
	case len(ids) == 0:
	case bad >= 0:
		return client.ErrInvalidJob.Withf("embed.input[%d] has the token id %d, and the model's ids end at %d; %s",
			index, ids[bad], tok.Size()-1, foreignAdvice)
	case len(ids) < len(start)+len(end) || !slices.Equal(ids[:len(start)], start) || !slices.Equal(ids[len(ids)-len(end):], end):
		return client.ErrInvalidJob.Withf("embed.input[%d] has token ids that do not start with %v and end with %v, as the model's do; %s",
			index, start, end, foreignAdvice)
	case len(start)+len(end) == 0:
		r.warn("embed.input has token ids, which were read as this model's own; %s", foreignAdvice)
	}
	return nil
}

func (r *reader) fitIDs(tok textTokenizer, ids []int32, truncate bool) ([]int32, error) {
	switch _, end := tok.Frame(); {
	case len(ids) <= r.maxTokens:
		return ids, nil
	case !truncate || len(end) >= r.maxTokens:
		return nil, tokenizer.ErrTooLong
	default:
		return slices.Concat(ids[:r.maxTokens-len(end)], end), nil
	}
}
