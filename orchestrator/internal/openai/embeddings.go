package openai

import (
	"cmp"
	"encoding/base64"
	"math"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Embeddings is the dialect of /v1/embeddings.
func Embeddings() dialect.Dialect {
	names := dialect.Names{"embed.input": "input", "embed.dimensions": "dimensions"}
	return dialect.Dialect{Parse: parseEmbeddings, Errors: dialect.OpenAIError, Fields: names}
}

// encodingFields are those of both /v1/embeddings and /v1/rerank.
type encodingFields struct {
	Model    string `json:"model"`
	User     string `json:"user"`
	Priority int    `json:"priority"`
	Truncate bool   `json:"truncate"`
	// TruncatePromptTokens is vLLM's, and -1 stands for the model's context.
	TruncatePromptTokens *int `json:"truncate_prompt_tokens"`
}

// finish gives a request its one job.
func (f *encodingFields) finish(r *dialect.Request, idPrefix string, job client.Job) (*dialect.Request, error) {
	if limit := f.TruncatePromptTokens; limit != nil && *limit != -1 {
		return nil, client.ErrInvalidJob.Withf("truncate_prompt_tokens must be -1, which cuts to the model's context (found %d)", *limit)
	}
	job.Model, job.User, job.Priority = f.Model, f.User, f.Priority
	r.ID, r.Choices, r.Prompts = idPrefix+wire.NewID(), 1, []client.Job{job}
	return r, nil
}

func (f *encodingFields) truncates() bool { return f.Truncate || f.TruncatePromptTokens != nil }

func parseEmbeddings(body []byte) (*dialect.Request, error) {
	var f struct {
		encodingFields
		Input          dialect.Span `json:"input"`
		EncodingFormat string       `json:"encoding_format"`
		Dimensions     *int         `json:"dimensions"`
	}
	r := &dialect.Request{}
	err := r.Decode(body, dialect.Others{Refused: []dialect.Refusal{
		{Field: "messages", Advice: "send the text as input"},
		{Field: "add_special_tokens", Harmless: "true", Advice: "a text always gets them"},
		{Field: "normalize", Advice: "the model's checkpoint says whether vectors are normalized"},
	}}, &f)
	switch {
	case err != nil:
		return nil, err
	case f.EncodingFormat != "" && f.EncodingFormat != "float" && f.EncodingFormat != "base64":
		return nil, client.ErrInvalidJob.Withf("encoding_format must be float or base64 (found %.40q)", f.EncodingFormat)
	case f.Dimensions != nil && (*f.Dimensions < 1 || *f.Dimensions > math.MaxInt32):
		return nil, client.ErrInvalidJob.Withf("dimensions must be at least 1, and at most the model's (found %d)", *f.Dimensions)
	}
	embed := &client.Embedding{Dimensions: *cmp.Or(f.Dimensions, new(0)), Truncate: f.truncates()}
	if f.Input.IsNull() || embed.Input.UnmarshalJSON(f.Input) != nil {
		return nil, client.ErrInvalidJob.Withf("input must be a string, an array of token ids, or an array of either")
	}
	inBase64 := f.EncodingFormat == "base64"
	r.Reply = func(answers []intake.Answer) object { return embeddingsReply(&answers[0], inBase64) }
	return f.finish(r, "embd-", client.Job{Embed: embed})
}

func embeddingsReply(answer *intake.Answer, inBase64 bool) object {
	var data dialect.Array = func(yield func(any) bool) {
		for i, vector := range answer.Embeddings {
			entry := object{"object": "embedding", "index": i, "embedding": vector}
			if inBase64 {
				entry["embedding"] = base64.StdEncoding.EncodeToString(floats.Append(nil, vector))
			}
			if !yield(entry) {
				return
			}
		}
	}
	return dialect.WithWarnings(object{"object": "list", "data": data, "model": answer.Model, "usage": inputUsage(answer)}, answer.Warnings)
}

func inputUsage(answer *intake.Answer) object {
	return object{"prompt_tokens": answer.Usage.PromptTokens, "total_tokens": answer.Usage.PromptTokens}
}
