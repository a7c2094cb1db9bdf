package client

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/wire"
)

// Error is why a job failed. It crosses the wire whole, and errors.Is matches it by code.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Retryable says that the same job may succeed if it is sent again.
	Retryable bool `json:"retryable"`
}

// The ways in which a job fails, as targets for errors.Is and as templates for Withf.
var (
	ErrInvalidJob = &Error{Code: "invalid_job"}
	// ErrContextExceeded says that the prompt is too long: for the context, for a limit in bytes, or for the server's memory.
	ErrContextExceeded = &Error{Code: "context_exceeded"}
	ErrOverloaded      = &Error{Code: "overloaded", Retryable: true}
	ErrNoWorker        = &Error{Code: "no_worker", Retryable: true}
	ErrModelNotFound   = &Error{Code: "model_not_found"}
	ErrDeadline        = &Error{Code: "deadline"}
	ErrCancelled       = &Error{Code: "cancelled"}
	ErrIDConflict      = &Error{Code: "id_conflict"}
	ErrStageFailed     = &Error{Code: "stage_failed"}
	// ErrShutdown ends a job whose orchestrator stopped first.
	ErrShutdown = &Error{Code: "shutdown", Retryable: true}
	// ErrJobLost is the result of a queued job that NATS acknowledged, and then lost from its storage.
	ErrJobLost = &Error{Code: "job_lost", Retryable: true}
)

// ErrUnknownBatch says that the durable queue has no batch with a name.
var ErrUnknownBatch = &Error{Code: "unknown_batch"}

// The further ways in which a stream of a [Batch] fails.
var (
	// ErrStreamLost says that a stream's worker is gone, or that its lease has expired. Prefill starts it afresh.
	ErrStreamLost = &Error{Code: "stream_lost"}
	// ErrInvalidEdit says that an edit was refused, and that the stream is as it was.
	ErrInvalidEdit = &Error{Code: "invalid_edit"}
	// ErrUnknownStream says that the batch has no stream with an id.
	ErrUnknownStream = errors.New("the batch has no such stream")
	// ErrNotPrefilled says that a pass needs KV, and the stream has none.
	ErrNotPrefilled = &Error{Code: "not_prefilled", Message: "the stream has no KV: prefill it first"}
)

func (e *Error) Error() string {
	if e.Message == "" {
		return e.Code
	}
	return e.Code + ": " + e.Message
}

// Is reports whether target has the same code.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

// Withf returns an error of the same code with a message.
func (e *Error) Withf(format string, args ...any) *Error {
	return &Error{Code: e.Code, Message: wire.Clip(fmt.Sprintf(format, args...), maxErrorBytes), Retryable: e.Retryable}
}

const maxErrorBytes = 2000
