package dialect

import (
	"net/http"

	"github.com/sluice/sluice/client"
)

// Catalog knows a pipeline's models. An orchestrator is one.
type Catalog interface {
	Pipeline
	Models() []client.Model
}

// ModelsHandler answers with the list of models, or with the one whose name is in the path. A name means what it does in a job.
func ModelsHandler(catalog Catalog, form ErrorForm, one func(client.Model) Object, list func([]Object) Object) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		var all []Object
		for _, model := range catalog.Models() {
			if model.Name == name {
				WriteJSON(w, one(model))
				return
			}
			all = append(all, one(model))
		}
		if name == "" && all != nil {
			WriteJSON(w, list(all))
			return
		}
		model, err := catalog.FindModel(name, client.Generate)
		switch {
		case err != nil:
			form.Write(w, FailureOf(err))
		case name == "": // it has just come
			WriteJSON(w, list([]Object{one(model)}))
		default:
			WriteJSON(w, one(model))
		}
	}
}

// KnownContext is null in JSON for a model that has no worker to tell it, since clients would take 0 as the limit.
func KnownContext(m client.Model) *int {
	if m.Context == 0 {
		return nil
	}
	return &m.Context
}

// ContextOf returns the context in tokens of the model that wrote an answer, or zero if that is unknown.
func ContextOf(pipeline Pipeline, model string) int {
	found, _ := pipeline.FindModel(model, client.Generate)
	return found.Context
}
