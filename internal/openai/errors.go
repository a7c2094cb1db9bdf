package openai

import (
	"encoding/json"
	"net/http"

	"github.com/sluice/sluice/internal/wire"
)

// WriteError answers with an error in OpenAI's shape.
func WriteError(w http.ResponseWriter, status int, code, message string) {
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, status, errorBody(status, code, message))
}

func errorBody(status int, code, message string) object {
	kind := "invalid_request_error"
	switch {
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return object{"error": object{"message": message, "type": kind, "param": nil, "code": code}}
}

func writeFailure(w http.ResponseWriter, err error) {
	status, code, message := describe(err)
	WriteError(w, status, code, message)
}

// describe gives the status for why a job failed.
func describe(err error) (status int, code, message string) {
	failure := wire.AsError(err, wire.ErrCancelled)
	status, code = http.StatusInternalServerError, failure.Code
	switch code {
	case wire.ErrInvalidJob.Code:
		status = http.StatusBadRequest
	case wire.ErrContextExceeded.Code:
		status, code = http.StatusBadRequest, "context_length_exceeded" // agents shorten their history on this code
	case wire.ErrOverloaded.Code:
		status = http.StatusTooManyRequests
	case wire.ErrNoWorker.Code, wire.ErrShutdown.Code:
		status = http.StatusServiceUnavailable
	case wire.ErrDeadline.Code:
		status = http.StatusGatewayTimeout
	case wire.ErrCancelled.Code:
		status = 499 // as nginx has it; clients do not retry it
	}
	return status, code, failure.Message
}

func writeJSON(w http.ResponseWriter, status int, body object) {
	encoded, err := json.Marshal(body)
	if err != nil {
		WriteError(w, http.StatusInternalServerError, "internal", err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(encoded, '\n')) // fails only if the client has gone
}
