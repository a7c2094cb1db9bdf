// Package tap records the routing of a running pipeline over NATS.
//
// The recorder polls, and every worker that has experts answers with the lines
// that it has buffered since the last poll. So a slow recorder never holds up an
// engine, and one that vanishes costs a worker only until its lease runs out.
package tap

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/sluice/sluice/internal/wire"
)

// A poll's reply subject names the recording, and its body is one of these.
const (
	pollMore = "v1 more"
	pollLast = "v1 last"
)

// The headers of an answer, whose body is a piece of the worker's trace.
const (
	workerHeader   = "Worker"
	sequenceHeader = "Sequence"
	lastHeader     = "Last"
	errorHeader    = "Error"
)

const (
	lease          = 5 * time.Second
	pieceBytes     = 256 << 10
	maxBufferBytes = 16 << 20
)

func subject(prefix wire.Prefix) string { return prefix.Internal("trace") }

// Source writes a trace to out until stop is called, as an expert cache's RecordPart does.
type Source func(out io.Writer) (stop func() error, err error)

// Server answers one recorder at a time.
type Server struct {
	conn   *nats.Conn
	sub    *nats.Subscription
	source Source

	mu      sync.Mutex
	current *recording
	closed  bool
}

type recording struct {
	inbox    string
	worker   string // new for each recording, so that a lapsed lease starts a new stream
	sequence int
	buffer   buffer
	stop     func() error
	expiry   *time.Timer
}

// Serve offers the source's routing to recorders until Close.
func Serve(conn *nats.Conn, prefix wire.Prefix, source Source) (s *Server, err error) {
	s = &Server{conn: conn, source: source}
	if s.sub, err = conn.Subscribe(subject(prefix), s.answer); err != nil {
		return nil, err
	}
	return s, nil
}

// Close ends the recording under way, if any.
func (s *Server) Close() {
	_ = s.sub.Unsubscribe() // It fails only once the connection is gone.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	_ = s.end(s.current) // Its recorder learns from the silence.
}

func (s *Server) end(r *recording) (err error) {
	if r != nil && r == s.current {
		r.expiry.Stop()
		s.current, err = nil, r.stop()
	}
	return err
}

func (s *Server) answer(poll *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || poll.Reply == "" {
		return
	}
	if err := s.send(poll.Reply, string(poll.Data)); err != nil {
		_ = s.conn.PublishMsg(&nats.Msg{Subject: poll.Reply, Header: nats.Header{errorHeader: {err.Error()}}})
	}
}

func (s *Server) send(inbox, request string) error {
	if request != pollMore && request != pollLast {
		return errors.New("it runs another version of Sluice")
	}
	r, err := s.recordingFor(inbox)
	if err != nil {
		return err
	}
	r.expiry.Reset(lease)
	if request == pollLast {
		if err := s.end(r); err != nil {
			return err
		}
	}
	text, err := r.buffer.take()
	for more := true; more && err == nil; r.sequence++ {
		piece := text.Next(min(pieceBytes, int(s.conn.MaxPayload())/2))
		more = text.Len() > 0
		err = s.conn.PublishMsg(&nats.Msg{Subject: inbox, Data: piece, Header: nats.Header{
			workerHeader: {r.worker}, sequenceHeader: {strconv.Itoa(r.sequence)},
			lastHeader: {strconv.FormatBool(request == pollLast && !more)},
		}})
	}
	return err
}

func (s *Server) recordingFor(inbox string) (r *recording, err error) {
	if s.current != nil {
		if s.current.inbox != inbox {
			return nil, errors.New("another recording is under way")
		}
		return s.current, nil
	}
	r = &recording{inbox: inbox, worker: nuid.Next()}
	if r.stop, err = s.source(&r.buffer); err != nil {
		return nil, err
	}
	r.expiry = time.AfterFunc(lease, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		_ = s.end(r) // Nobody is left to tell.
	})
	s.current = r
	return r, nil
}

// buffer holds what the engine has written and no poll has taken.
type buffer struct {
	mu   sync.Mutex
	text []byte
	err  error
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.text)+len(p) > maxBufferBytes {
		b.err = errors.New("routing came faster than it was fetched; give the worker --expert-trace instead")
		return 0, b.err
	}
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *buffer) take() (*bytes.Buffer, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	text := bytes.NewBuffer(b.text)
	b.text = nil
	return text, b.err
}
