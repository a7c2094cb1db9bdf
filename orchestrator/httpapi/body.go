package httpapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const firstBufferBytes = 4 << 10

// withBody reads a request's body within the allowance, and runs next with its caller in the context.
func (s *Server) withBody(next func(w http.ResponseWriter, r *http.Request, body []byte)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		claim := s.allowance.Claim()
		defer claim.Release()
		body, err := readBody(r.Body, r.ContentLength, claim)
		switch {
		case errors.As(err, new(*http.MaxBytesError)):
			s.writeTooLarge(w, r)
		case errors.Is(err, client.ErrOverloaded):
			claim.Release()
			w.Header().Set("Connection", "close")
			errorFormOf(r).Write(w, dialect.FailureOf(err))
			hangUp(w)
		case err != nil:
			writeError(w, r, http.StatusBadRequest, "invalid_job", "the body did not arrive whole")
		default:
			caller := intake.Caller{Credential: credentialOf(r), Claim: claim}
			next(w, r.WithContext(intake.WithCaller(r.Context(), caller)), body)
		}
	}
}

// readBody claims memory as the bytes arrive, and at their end what it takes to parse them. So a length that is only
// announced costs nothing. sizeBytes is below zero if it is unknown.
func readBody(from io.Reader, sizeBytes int64, claim *allowance.Claim) ([]byte, error) {
	var body []byte
	for {
		if len(body) == cap(body) {
			size := max(2*cap(body), firstBufferBytes)
			if sizeBytes >= 0 {
				size = min(size, int(sizeBytes)+1) // a read needs room even to find the end
			}
			if err := claim.Bring(int64(size - cap(body))); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := from.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	if err := claim.Bring(max(0, intake.ParseBytes(body)-claim.Bytes())); err != nil {
		return nil, err
	}
	return body, nil
}

func (s *Server) writeTooLarge(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Connection", "close")
	writeError(w, r, http.StatusRequestEntityTooLarge, "too_large",
		fmt.Sprintf("a body may have %d bytes at most", s.limits.bodyBytes))
	hangUp(w)
}

// hangUp ends a connection whose answer is written, without waiting for the rest of its body.
func hangUp(w http.ResponseWriter) {
	control := http.NewResponseController(w)
	if control.Flush() != nil {
		return
	}
	if conn, _, err := control.Hijack(); err == nil {
		conn.(*connection).linger(nil)
	}
}
