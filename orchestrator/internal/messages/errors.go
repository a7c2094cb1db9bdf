package messages

import (
	"net/http"

	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// Error is the API's form of an error.
func Error(f dialect.Failure) dialect.Object {
	kind := "invalid_request_error"
	switch f.Status {
	case http.StatusUnauthorized:
		kind = "authentication_error"
	case http.StatusForbidden:
		kind = "permission_error"
	case http.StatusNotFound:
		kind = "not_found_error"
	case http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case http.StatusInternalServerError:
		kind = "api_error"
	case http.StatusServiceUnavailable:
		kind = "overloaded_error"
	case http.StatusGatewayTimeout:
		kind = "timeout_error"
	}
	cause := object{"type": kind, "message": f.Message}
	if field := f.Param(); field != nil && *field == "thread" { // on this code, Anthropic's clients go on without a thread
		cause["details"] = object{"error_code": "thread_unsupported_request"}
	}
	return object{"type": "error", "error": cause}
}
