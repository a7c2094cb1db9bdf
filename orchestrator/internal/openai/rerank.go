package openai

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/portable"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Rerank is the dialect of /v1/rerank, in the form that Cohere, Jina, vLLM and llama-server share.
func Rerank() dialect.Dialect { return rerankDialect(false) }

// RerankV2 is the dialect of Cohere's /v2/rerank. That API cuts long documents, and its clients have no field to ask for it.
func RerankV2() dialect.Dialect { return rerankDialect(true) }

func rerankDialect(cutsByDefault bool) dialect.Dialect {
	names := dialect.Names{"rerank.query": "query", "rerank.documents": "documents", "rerank.max_tokens_per_doc": "max_tokens_per_doc"}
	parse := func(body []byte) (*dialect.Request, error) { return parseRerank(body, cutsByDefault) }
	return dialect.Dialect{Parse: parse, Errors: dialect.OpenAIError, Fields: names}
}

func parseRerank(body []byte, cutsByDefault bool) (*dialect.Request, error) {
	var f struct {
		encodingFields
		Query           string         `json:"query"`
		Documents       []dialect.Span `json:"documents"`
		TopN            int            `json:"top_n"`
		ReturnDocuments bool           `json:"return_documents"`
		MaxTokensPerDoc int            `json:"max_tokens_per_doc"`
	}
	f.Truncate = cutsByDefault
	r := &dialect.Request{}
	err := r.Decode(body, dialect.Others{Refused: []dialect.Refusal{
		{Field: "rank_fields", Harmless: "[text]", Advice: "only a document's text is ranked"},
		{Field: "max_chunks_per_doc", Advice: `set "truncate": true to cut each pair to the model's context`},
	}}, &f)
	if err != nil {
		return nil, err
	}
	if f.TopN < 0 {
		return nil, client.ErrInvalidJob.Withf("top_n cannot be negative (found %d)", f.TopN)
	}
	ranking := &client.Ranking{
		Query: f.Query, Documents: make([]string, len(f.Documents)), MaxDocumentTokens: f.MaxTokensPerDoc, Truncate: f.truncates(),
	}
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
		entry := object{"index": i, "relevance_score": 1 / (1 + portable.Exp(-float64(scores[i]))), "logit": scores[i]}
		if i < len(r.documents) {
			entry["document"] = object{"text": r.documents[i]}
		}
		return entry
	})
	return dialect.WithWarnings(object{"id": id, "model": answer.Model, "results": results, "usage": inputUsage(answer)}, answer.Warnings)
}
