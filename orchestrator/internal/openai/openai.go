// Package openai translates OpenAI's chat completions, completions and models routes, with the fields that vLLM and
// llama-server add to them. Each choice of a request is one job.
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
func Models(pipeline dialect.Pipeline, created time.Time) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name, context := pipeline.Model()
		if name == "" {
			failure := dialect.FailureOf(client.ErrNoWorker.Withf("no worker has loaded a model yet"))
			dialect.ErrorForm(dialect.OpenAIError).Write(w, failure)
			return
		}
		model := object{"id": name, "object": "model", "created": created.Unix(), "owned_by": "sluice"}
		model["context_length"], model["max_model_len"] = context, context // clients look for either name
		if r.PathValue("name") == "" {
			model = object{"object": "list", "data": []object{model}}
		}
		dialect.WriteJSON(w, model)
	}
}
