package openai

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strconv"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// WriteError answers with an error in OpenAI's shape.
func WriteError(w http.ResponseWriter, status int, code, message string) {
	writeResponse(w, errorResponse(status, code, message, true))
}

// WriteFailure answers with why a job or a request failed.
func WriteFailure(w http.ResponseWriter, err error) { writeResponse(w, FailureResponse(err)) }

// FailureResponse is what WriteFailure sends.
func FailureResponse(err error) *http.Response {
	status, code, message := describe(err)
	return errorResponse(status, code, message, protocol.AsError(err, client.ErrCancelled).Retryable)
}

func errorResponse(status int, code, message string, retryable bool) *http.Response {
	body, _ := json.Marshal(errorBody(status, code, message)) // strings cannot fail
	body = append(body, '\n')
	header := http.Header{"Content-Type": {"application/json"}, "Content-Length": {strconv.Itoa(len(body))}}
	isTemporary := status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
	if isTemporary && retryable {
		header.Set("Retry-After", "1")
	} else if isTemporary {
		header.Set("X-Should-Retry", "false") // OpenAI's clients would otherwise go by the status
	}
	return &http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Header: header, Close: true,
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}
}

func writeResponse(w http.ResponseWriter, response *http.Response) {
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body) // fails only if the client has gone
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

func describe(err error) (status int, code, message string) {
	failure := protocol.AsError(err, client.ErrCancelled)
	status, code = http.StatusInternalServerError, failure.Code
	switch code {
	case client.ErrInvalidJob.Code:
		status = http.StatusBadRequest
	case client.ErrContextExceeded.Code:
		status, code = http.StatusBadRequest, "context_length_exceeded" // agents shorten their history on this code
	case client.ErrOverloaded.Code:
		status = http.StatusTooManyRequests
	case client.ErrNoWorker.Code, client.ErrShutdown.Code:
		status = http.StatusServiceUnavailable
	case client.ErrDeadline.Code:
		status = http.StatusGatewayTimeout
	case client.ErrCancelled.Code:
		status = 499 // as nginx has it; clients do not retry it
	}
	return status, code, failure.Message
}
