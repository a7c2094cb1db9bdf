package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// submit runs the body as a job, and answers with what its reply subject would
// get, one message to a line. A client that hangs up cancels the job.
func (s *Server) submit(w http.ResponseWriter, r *http.Request, job []byte) {
	// A job may take any time. Only each write has a limit.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{})
	started := false
	err := s.config.Submit(r.Context(), job, func(event []byte) error {
		if !started {
			w.Header().Set("Content-Type", "application/x-ndjson")
			started = true
		}
		_ = control.SetWriteDeadline(time.Now().Add(s.limits.write))
		if _, err := fmt.Fprintf(w, "%s\n", event); err != nil {
			return err
		}
		return errors.Join(control.Flush(), control.SetWriteDeadline(time.Time{}))
	})
	_ = control.SetWriteDeadline(time.Now().Add(s.limits.write))
	switch {
	case err == nil:
	case started:
		panic(http.ErrAbortHandler) // net/http's way to cut a stream off, so that it does not look whole
	default:
		writeError(w, http.StatusServiceUnavailable, "unavailable", err.Error())
	}
}
