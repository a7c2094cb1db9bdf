package httpapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// withBody reads a request's body within the allowance, and runs next with its caller in the context.
func (s *Server) withBody(next func(w http.ResponseWriter, r *http.Request, body []byte)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		claim := s.allowance.Claim()
		defer claim.Release()
		control := http.NewResponseController(w)
		paced := &pacedBody{Reader: r.Body, control: control, pace: intake.NewPace(s.limits.body)}
		body, err := intake.ReadBody(r.Context(), paced, r.ContentLength, claim)
		_ = control.SetWriteDeadline(time.Now().Add(s.limits.write)) // the server's ran while the body came
		switch {
		case errors.As(err, new(*http.MaxBytesError)):
			s.writeTooLarge(w, r)
		case errors.As(err, new(*client.Error)):
			claim.Release()
			refuseBody(w, r, err)
		case err != nil:
			writeError(w, r, http.StatusBadRequest, "invalid_job", "the body did not arrive whole")
		default:
			o := outcomeOf(r)
			caller := intake.Caller{Credential: credentialOf(r), Claim: claim, Source: o.source, OnAdmit: func() { o.hasJobs.Store(true) }}
			next(w, r.WithContext(intake.WithCaller(r.Context(), caller)), body)
		}
	}
}

// pacedBody moves the connection's read deadline on as the body arrives, so that a large one has the time that it needs.
type pacedBody struct {
	io.Reader
	control   *http.ResponseController
	pace      intake.Pace
	readBytes int64
}

func (b *pacedBody) Read(into []byte) (int, error) {
	if b.readBytes > 0 { // until then the server's ReadTimeout holds, and at the body's end net/http clears the deadline
		_ = b.control.SetReadDeadline(b.pace.Deadline(b.readBytes))
	}
	n, err := b.Reader.Read(into)
	b.readBytes += int64(n)
	return n, err
}

// writeTooLarge answers with an overflow's 400 and not with 413, on which clients do not shorten their history.
func (s *Server) writeTooLarge(w http.ResponseWriter, r *http.Request) {
	measure := fmt.Sprintf("the body has more than %d bytes", s.limits.bodyBytes)
	refuseBody(w, r, client.ErrContextExceeded.Withf("%s", wire.SizeMessage(measure, "Shorten it")))
}

// refuseBody answers a request whose body may still be arriving.
func refuseBody(w http.ResponseWriter, r *http.Request, err error) {
	w.Header().Set("Connection", "close")
	errorFormOf(r).Write(w, dialect.FailureOf(err))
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
