package dialect

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"regexp"
	"strconv"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// CodeContextExceeded is OpenAI's code for a prompt that is too long. Agents shorten their history when they get it.
const CodeContextExceeded = "context_length_exceeded"

// Failure is why a request failed, in the terms of HTTP.
type Failure struct {
	Status        int
	Code, Message string
	Retryable     bool
	// Timings is set if a job failed after its admission.
	Timings *Timings
}

func (f Failure) Error() string { return f.Message }

// FailureOf describes the error of a job or of a request.
func FailureOf(err error) Failure {
	if f, ok := errors.AsType[Failure](err); ok {
		return f
	}
	cause := protocol.AsError(err, client.ErrCancelled)
	f := Failure{Status: http.StatusInternalServerError, Code: cause.Code, Message: cause.Message, Retryable: cause.Retryable}
	switch f.Code {
	case client.ErrInvalidJob.Code:
		f.Status = http.StatusBadRequest
	case client.ErrContextExceeded.Code:
		f.Status, f.Code = http.StatusBadRequest, CodeContextExceeded
	case client.ErrModelNotFound.Code:
		f.Status = http.StatusNotFound
	case client.ErrOverloaded.Code:
		f.Status = http.StatusTooManyRequests
	case client.ErrNoWorker.Code, client.ErrShutdown.Code:
		f.Status = http.StatusServiceUnavailable
	case client.ErrDeadline.Code:
		f.Status = http.StatusGatewayTimeout
	case client.ErrCancelled.Code:
		f.Status = 499 // as nginx has it; clients do not retry it
	}
	return f
}

// leadingField matches the start of a message about one field, such as "tools[0].name must be …".
var leadingField = regexp.MustCompile(`^([a-z_]+(?:\[\d+\]|\.\w+)*)(?::| (?:must|is|has|needs|names|cannot)\b)`)

// Param returns the field that the failure is about, or nil.
func (f Failure) Param() *string {
	if match := leadingField.FindStringSubmatch(f.Message); match != nil && f.Code == client.ErrInvalidJob.Code {
		return &match[1]
	}
	return nil
}

// ErrorForm makes the body of an error as one API has it.
type ErrorForm func(f Failure) Object

// OpenAIError is the form of OpenAI's APIs, and of Sluice's own routes.
func OpenAIError(f Failure) Object {
	kind := "invalid_request_error"
	switch {
	case f.Status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case f.Status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return Object{"error": Object{"message": f.Message, "type": kind, "param": f.Param(), "code": f.Code}}
}

// Observer is an http.ResponseWriter that wants to know why its request has failed.
type Observer interface{ NoteFailure(f Failure) }

// Note tells w of a failure, if w is an Observer.
func Note(w http.ResponseWriter, f Failure) {
	if observer, ok := w.(Observer); ok {
		observer.NoteFailure(f)
	}
}

// Write answers with a failure.
func (form ErrorForm) Write(w http.ResponseWriter, f Failure) {
	Note(w, f)
	response := form.Response(f)
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body) // fails only if the client has gone
}

// Response is what Write sends.
func (form ErrorForm) Response(f Failure) *http.Response {
	body, _ := wire.Marshal(f.Timings.AddTo(form(f))) // strings and measured figures cannot fail, and ">" stays as it is for clients that match the body
	body = append(body, '\n')
	header := http.Header{"Content-Type": {"application/json"}, "Content-Length": {strconv.Itoa(len(body))}}
	f.Timings.setHeader(header)
	isTemporary := f.Status == http.StatusTooManyRequests || f.Status == http.StatusServiceUnavailable
	if isTemporary && f.Retryable {
		header.Set("Retry-After", "1")
	} else if isTemporary {
		header.Set("X-Should-Retry", "false") // the official clients would otherwise go by the status
	}
	return &http.Response{
		StatusCode: f.Status, ProtoMajor: 1, ProtoMinor: 1, Header: header, Close: true,
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}
}
