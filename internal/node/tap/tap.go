// Package tap records the routing of a running pipeline over NATS.
//
// The recorder polls, and every worker that has experts answers with the lines
// that it has buffered since the last poll. So a slow recorder never holds up an
// engine, and one that vanishes costs a worker only until a timeout.
// The lines go in pieces, each when the recorder has acknowledged the one before,
// so they never pile up in front of a slow link.
package tap

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

// A poll's reply subject names the recording, and its body is one of these.
const (
	pollMore = "v2 more"
	pollLast = "v2 last"
)

// The headers of an answer, whose body is a piece of the worker's trace. The body of its acknowledgement is
// the first two, with a space between them.
const (
	workerHeader   = "Worker"
	sequenceHeader = "Sequence"
	lastHeader     = "Last"
	errorHeader    = "Error"
)

const (
	silenceTimeout = 5 * time.Second
	pieceBytes     = 256 << 10
	maxBufferBytes = 16 << 20
)

func subject(prefix wire.Prefix) string { return prefix.Internal("trace") }

// Source writes a trace to out until stop is called, as an expert cache's RecordForMerge does.
type Source func(out io.Writer) (stop func() error, err error)

// Server answers one recorder at a time.
type Server struct {
	conn        *nats.Conn
	polls, acks *nats.Subscription
	source      Source

	mu      sync.Mutex
	current *recording
	closed  bool
}

type recording struct {
	inbox    string
	worker   string // new for each recording, so that one that follows a timeout has its own sequence
	sequence int
	buffer   buffer
	stop     func() error // nil once the source has stopped
	// unsent is what has been taken from the buffer, and awaited the number of the piece whose ack is due, or -1.
	unsent  []byte
	awaited int
	expiry  *time.Timer
}

// Serve offers the source's routing to recorders until Close.
func Serve(conn *nats.Conn, prefix wire.Prefix, source Source) (s *Server, err error) {
	s = &Server{conn: conn, source: source}
	s.acks, err = conn.Subscribe(prefix.Internal("trace."+wire.NewID()), s.onAck)
	if err != nil {
		return nil, err
	}
	s.polls, err = conn.Subscribe(subject(prefix), s.onPoll)
	if err != nil {
		_ = s.acks.Unsubscribe() // It fails only once the connection is gone.
		return nil, err
	}
	return s, nil
}

// Close ends the recording under way, if any.
func (s *Server) Close() {
	_, _ = s.polls.Unsubscribe(), s.acks.Unsubscribe() // They fail only once the connection is gone.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.end(s.current) // Its recorder will time out.
}

func (s *Server) end(r *recording) {
	if r != nil && r == s.current {
		r.expiry.Stop()
		_ = r.stopSource() // Nobody is left to tell.
		s.current = nil
	}
}

func (r *recording) stopSource() error {
	stop := r.stop
	if stop == nil {
		return nil
	}
	r.stop = nil
	return stop()
}

func (s *Server) onPoll(poll *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed && poll.Reply != "" {
		s.replyError(poll.Reply, s.answer(poll.Reply, string(poll.Data)))
	}
}

func (s *Server) onAck(ack *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.current
	worker, number, _ := strings.Cut(string(ack.Data), " ")
	sequence, err := strconv.Atoi(number)
	if err != nil || r == nil || worker != r.worker || r.awaited < 0 || sequence < r.awaited {
		return
	}
	r.expiry.Reset(silenceTimeout)
	r.awaited = -1
	if len(r.unsent) > 0 || r.stop == nil {
		s.replyError(r.inbox, s.sendNext(r))
	}
}

func (s *Server) replyError(inbox string, err error) {
	if err != nil {
		_ = s.conn.PublishMsg(&nats.Msg{Subject: inbox, Header: nats.Header{errorHeader: {err.Error()}}})
	}
}

func (s *Server) answer(inbox, request string) error {
	if request != pollMore && request != pollLast {
		return errors.New("it runs another version of Sluice")
	}
	r, err := s.recordingFor(inbox)
	if err != nil {
		return err
	}
	r.expiry.Reset(silenceTimeout)
	if request == pollLast {
		if err := r.stopSource(); err != nil {
			s.end(r)
			return err
		}
	}
	if r.awaited >= 0 {
		return s.send(r, nil, false) // An empty piece reveals a lost one, and its ack replaces a lost ack.
	}
	return s.sendNext(r)
}

func (s *Server) sendNext(r *recording) (err error) {
	if len(r.unsent) == 0 {
		r.unsent, err = r.buffer.take()
		if err != nil {
			s.end(r)
			return err
		}
	}
	n := min(len(r.unsent), pieceBytes, int(s.conn.MaxPayload())/2)
	piece := r.unsent[:n]
	r.unsent, r.awaited = r.unsent[n:], r.sequence
	isLast := r.stop == nil && len(piece) == 0
	if isLast {
		s.end(r)
	}
	return s.send(r, piece, isLast)
}

func (s *Server) send(r *recording, piece []byte, isLast bool) error {
	header := nats.Header{workerHeader: {r.worker}, sequenceHeader: {strconv.Itoa(r.sequence)}}
	header.Set(lastHeader, strconv.FormatBool(isLast))
	r.sequence++
	return s.conn.PublishMsg(&nats.Msg{Subject: r.inbox, Reply: s.acks.Subject, Data: piece, Header: header})
}

func (s *Server) recordingFor(inbox string) (r *recording, err error) {
	if s.current != nil && s.current.inbox != inbox {
		return nil, errors.New("another recording is under way")
	}
	if s.current != nil {
		return s.current, nil
	}
	r = &recording{inbox: inbox, worker: wire.NewID(), awaited: -1}
	r.stop, err = s.source(&r.buffer)
	if err != nil {
		return nil, err
	}
	r.expiry = time.AfterFunc(silenceTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.end(r)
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

func (b *buffer) take() ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	text := b.text
	b.text = nil
	return text, b.err
}
