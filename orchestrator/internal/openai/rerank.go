package openai

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Rerank is the dialect of /v1/rerank, in the form that Cohere, Jina, vLLM and llama-server share.
func Rerank() dialect.Dialect {
	return rerankDialect(func(body []byte) (*dialect.Request, error) {
		return parseRerank(body, &rerankFields{}, []dialect.Refusal{{Field: "max_tokens_per_doc", Advice: truncateAdvice}})
	})
}

// RerankV2 is the dialect of Cohere's /v2/rerank. That API cuts long documents, and its clients have no field to ask for it.
func RerankV2(catalog dialect.Catalog) dialect.Dialect {
	return rerankDialect(func(body []byte) (*dialect.Request, error) {
		var f rerankFields
		var limit struct {
			Tokens *int `json:"max_tokens_per_doc"`
		}
		f.Truncate = true
		r, err := parseRerank(body, &f, nil, &limit)
		if err != nil || limit.Tokens == nil {
			return r, err
		}
		return r, checkDocumentLimit(catalog, &r.Prompts[0], *limit.Tokens)
	})
}

// checkDocumentLimit refuses a limit that could cut a document sooner than the model's context does.
func checkDocumentLimit(catalog dialect.Catalog, job *client.Job, tokens int) error {
	if tokens < 1 {
		return client.ErrInvalidJob.Withf("max_tokens_per_doc must be at least 1 (found %d)", tokens)
	}
	mayBeLonger := func(document string) bool { return len(document) > tokens } // a token has a byte at least
	if !slices.ContainsFunc(job.Rerank.Documents, mayBeLonger) {
		return nil
	}
	model, err := catalog.FindModel(job.Model, client.Rerank)
	if err == nil && tokens < model.Context {
		return client.ErrInvalidJob.Withf("max_tokens_per_doc must be at least the model's context of %d tokens, "+
			"to which each pair is cut (found %d)", model.Context, tokens)
	}
	return err
}

func rerankDialect(parse func(body []byte) (*dialect.Request, error)) dialect.Dialect {
	names := dialect.Names{"rerank.query": "query", "rerank.documents": "documents"}
	return dialect.Dialect{Parse: parse, Errors: dialect.OpenAIError, Fields: names}
}

const truncateAdvice = `set "truncate": true to cut each pair to the model's context`

type rerankFields struct {
	encodingFields
	Query           string         `json:"query"`
	Documents       []dialect.Span `json:"documents"`
	TopN            int            `json:"top_n"`
	ReturnDocuments bool           `json:"return_documents"`
}

// parseRerank reads a body into f, and into any other targets.
func parseRerank(body []byte, f *rerankFields, refused []dialect.Refusal, targets ...any) (*dialect.Request, error) {
	r := &dialect.Request{}
	err := r.Decode(body, dialect.Others{Refused: append(refused,
		dialect.Refusal{Field: "rank_fields", Harmless: "[text]", Advice: "only a document's text is ranked"},
		dialect.Refusal{Field: "max_chunks_per_doc", Advice: truncateAdvice},
	)}, append(targets, f)...)
	if err != nil {
		return nil, err
	}
	if f.TopN < 0 {
		return nil, client.ErrInvalidJob.Withf("top_n cannot be negative (found %d)", f.TopN)
	}
	ranking := &client.Ranking{Query: f.Query, Documents: make([]string, len(f.Documents)), Truncate: f.truncates()}
	for i, document := range f.Documents {
		if ranking.Documents[i], err = readDocument(fmt.Sprintf("documents[%d]", i), document); err != nil {
			return nil, err
		}
	}
	reply := rerankReply{topN: f.TopN}
	if f.ReturnDocuments {
		reply.documents, r.KeptBytes = ranking.Documents, int64(len(body))
	}
	r.Reply = func(answers []intake.Answer) object { return reply.body(r.ID, &answers[0]) }
	return f.finish(r, "rerank-", client.Job{Rerank: ranking})
}

func readDocument(path string, document dialect.Span) (string, error) {
	var fields struct{ Text *string }
	var target any = &fields
	if document.IsString() {
		target = &fields.Text
	}
	if document.Decode(path, target) != nil || fields.Text == nil {
		return "", client.ErrInvalidJob.Withf("%s must be a string, or an object with a text", path)
	}
	return *fields.Text, nil
}

type rerankReply struct {
	topN      int      // zero is all
	documents []string // nil unless they are returned
}

// body lists the documents from the best down.
func (r rerankReply) body(id string, answer *intake.Answer) object {
	scores, order := answer.Scores, make([]int, len(answer.Scores))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	order = order[:min(len(order), cmp.Or(r.topN, len(order)))]
	results := dialect.ArrayOf(slices.Values(order), func(i int) any {
		entry := object{"index": i, "relevance_score": 1 / (1 + math.Exp(-float64(scores[i]))), "logit": scores[i]}
		if i < len(r.documents) {
			entry["document"] = object{"text": r.documents[i]}
		}
		return entry
	})
	return dialect.WithWarnings(object{"id": id, "model": answer.Model, "results": results, "usage": inputUsage(answer)}, answer.Warnings)
}
