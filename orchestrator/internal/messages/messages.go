// Package messages translates Anthropic's Messages API. A request is one job.
package messages

import (
	"net/http"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

type object = dialect.Object

// Create is the dialect of /v1/messages.
func Create(pipeline dialect.Pipeline) dialect.Dialect {
	parse := func(body []byte) (*dialect.Request, error) { return parseCreate(body, pipeline) }
	return dialect.Dialect{Parse: parse, Errors: Error, Fields: names()}
}

// CountTokens is the dialect of /v1/messages/count_tokens.
func CountTokens() dialect.Dialect {
	return dialect.Dialect{Parse: parseCount, Errors: Error, Fields: names()}
}

func names() dialect.Names {
	return dialect.Names{
		"stop":                               "stop_sequences",
		"user":                               "metadata.user_id",
		"reasoning_effort":                   "output_config.effort",
		"response_format":                    "output_config.format",
		"response_format.json_schema.schema": "output_config.format.schema",
		"tools[].function.parameters":        "tools[].input_schema",
		"messages[].tool_calls":              "messages: the input of a tool_use",
	}
}

// Models answers with the list of models, or with the one whose name is in the path.
func Models(catalog dialect.Catalog, created time.Time) http.HandlerFunc {
	one := func(m client.Model) object {
		return object{
			"type": "model", "id": m.Name, "display_name": m.Name, "created_at": created.UTC().Format(time.RFC3339),
			"lifecycle": "active", "max_input_tokens": dialect.KnownContext(m), "max_tokens": dialect.KnownContext(m),
		}
	}
	list := func(all []object) object {
		return object{"data": all, "has_more": false, "first_id": all[0]["id"], "last_id": all[len(all)-1]["id"]}
	}
	return dialect.ModelsHandler(catalog, Error, one, list)
}
