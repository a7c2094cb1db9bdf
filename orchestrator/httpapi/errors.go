package httpapi

import (
	"net/http"
	"strings"

	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/messages"
)

// speaksMessages reports whether a request is for Anthropic's API, whose clients name its version on every route.
func speaksMessages(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/v1/messages") || r.Header.Get("Anthropic-Version") != ""
}

func errorFormOf(r *http.Request) dialect.ErrorForm {
	if speaksMessages(r) {
		return messages.Error
	}
	return dialect.OpenAIError
}

// anyAPIError is for a connection that is refused before its request is read. The clients of every API can read it.
func anyAPIError(f dialect.Failure) dialect.Object {
	body := dialect.OpenAIError(f)
	body["type"] = "error"
	return body
}

// writeError answers with an error of the server's own, in the form of the API that was called.
func writeError(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	errorFormOf(r).Write(w, dialect.Failure{Status: status, Code: code, Message: message, Retryable: true})
}
