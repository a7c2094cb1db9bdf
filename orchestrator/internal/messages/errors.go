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
	case http.StatusRequestEntityTooLarge:
		kind = "request_too_large"
	case http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case http.StatusInternalServerError:
		kind = "api_error"
	case http.StatusServiceUnavailable:
		kind = "overloaded_error"
	case http.StatusGatewayTimeout:
		kind = "timeout_error"
	}
	return dialect.Object{"type": "error", "error": dialect.Object{"type": kind, "message": f.Message}}
}
