// Package openai translates OpenAI's chat completions, completions, embeddings and models routes, with the fields and
// routes that vLLM and llama-server add to them. Each choice of a request is one job.
package openai

import (
	"net/http"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

type object = dialect.Object

// Chat is the dialect of /v1/chat/completions.
func Chat() dialect.Dialect { return dialect.Dialect{Parse: parseChat, Errors: dialect.OpenAIError} }

// ChatInFile is Chat for a body in a jobs file, whose reader takes its id and its batch.
func ChatInFile() dialect.Dialect {
	parse := func(encoded []byte) (*dialect.Request, error) {
		var f struct {
			chatFields
			ID, Batch dialect.Span
		}
		return f.parse(encoded, &f)
	}
	return dialect.Dialect{Parse: parse, Errors: dialect.OpenAIError}
}

// Completions is the dialect of /v1/completions.
func Completions() dialect.Dialect {
	return dialect.Dialect{Parse: parseCompletion, Errors: dialect.OpenAIError}
}

// Models answers with the list of models, or with the one whose name is in the path.
func Models(catalog dialect.Catalog, created time.Time) http.HandlerFunc {
	one := func(m client.Model) object {
		return object{
			"id": m.Name, "object": "model", "created": created.Unix(), "owned_by": "sluice", "abilities": m.Abilities,
			"context_length": dialect.KnownContext(m), "max_model_len": dialect.KnownContext(m), // clients look for either name
		}
	}
	list := func(all []object) object { return object{"object": "list", "data": all} }
	return dialect.ModelsHandler(catalog, dialect.OpenAIError, one, list)
}
