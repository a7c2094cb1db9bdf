package history

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxStreamBytes = 64 << 20
	maxStreamPages = 4096
	// leastFreeBytes of a disk are left to the durable queue.
	leastFreeBytes = 16 << 20
	lookupTimeout  = 2 * time.Second
)

var (
	errOffline  = errors.New("NATS is out of reach")
	errDiskFull = errors.New("the disk is nearly full")
)

// stream has the pages of all orchestrators, each under a subject of its own.
type stream struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	config Config

	exists bool // as far as put knows

	// The search that is under way owns these.
	handle  jetstream.Stream
	created time.Time
	heads   map[string]*page // by name, without data. An unreadable page has no version.
	next    uint64           // the first sequence that heads may lack
}

func newStream(conn *nats.Conn, config Config) *stream {
	js, _ := jetstream.New(conn) // only options can make it fail
	return &stream{conn: conn, js: js, config: config}
}

func (s *stream) name() string { return s.config.Prefix.Bucket("history") }

func (s *stream) subject(page string) string { return s.config.Prefix.Internal("history." + page) }

func (s *stream) put(ctx context.Context, p *page) error {
	if !s.conn.IsConnected() { // or the page would take the room that results have until NATS is back
		return errOffline
	}
	if s.config.FreeBytes != nil {
		if free, known := s.config.FreeBytes(); known && free < leastFreeBytes {
			return errDiskFull
		}
	}
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	if !s.exists {
		if err := s.create(ctx); err != nil {
			return err
		}
	}
	_, err := s.js.Publish(ctx, s.subject(p.name), p.data)
	s.exists = err == nil
	return err
}

// create leaves a stream that exists as it is, so that an operator can change its limits.
func (s *stream) create(ctx context.Context) error {
	if _, err := s.js.Stream(ctx, s.name()); !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	_, err := s.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: s.name(), Subjects: []string{s.subject(">")}, Replicas: s.config.Replicas(ctx), AllowDirect: true,
		MaxMsgsPerSubject: 1, MaxMsgs: maxStreamPages, MaxBytes: maxStreamBytes, MaxAge: maxAge, Discard: jetstream.DiscardOld,
	})
	return err
}

// list returns the stored pages without their data. It reads only those that are new to it, and after an error has some.
func (s *stream) list(ctx context.Context) (_ []*page, err error) {
	if !s.conn.IsConnected() {
		return nil, errOffline
	}
	lookup, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	s.handle, err = s.js.Stream(lookup, s.name())
	if errors.Is(err, jetstream.ErrStreamNotFound) { // no job has ended yet
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	info := s.handle.CachedInfo()
	if s.heads == nil || !info.Created.Equal(s.created) {
		s.created, s.heads, s.next = info.Created, map[string]*page{}, 1
	}
	maps.DeleteFunc(s.heads, func(_ string, p *page) bool { return p.sequence < info.State.FirstSeq })
	err = s.readHeads(ctx, info.State.LastSeq)
	return slices.Collect(maps.Values(s.heads)), err
}

func (s *stream) readHeads(ctx context.Context, last uint64) error {
	for s.next <= last {
		message, err := s.handle.GetMsg(ctx, s.next, jetstream.WithGetMsgSubject(s.subject(">")))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		p := &page{name: strings.Clone(strings.TrimPrefix(message.Subject, s.subject(""))), sequence: message.Sequence}
		p.head, _, _ = splitPage(message.Data) // a search reports a head that has no version
		s.heads[p.name], s.next = p, message.Sequence+1
	}
	return nil
}

// get returns the newest version of a page from list, or nil if it has expired since.
func (s *stream) get(ctx context.Context, name string) ([]byte, error) {
	message, err := s.handle.GetLastMsgForSubject(ctx, s.subject(name))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return message.Data, nil
}
