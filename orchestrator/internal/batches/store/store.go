// Package store keeps small records and the contents of files in two JetStream streams, which all orchestrators share.
// The streams are made by the first write, so a server that has no room for them still runs the queue.
package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	version, versionKey = "1", "sluice.version" // in each stream's metadata
	requestTimeout      = 5 * time.Second

	records, contents = "records", "files" // the streams
	// A stream is made with the most room, or with less where the server cannot promise that.
	mostRecordsBytes, mostContentsBytes, leastBytes = 64 << 20, 4 << 30, 4 << 20
)

// The errors that callers tell apart.
var (
	ErrNotFound = errors.New("there is no such record")
	ErrChanged  = errors.New("the record was changed by someone else")
	ErrFull     = errors.New("the storage for files and batches is full")
	ErrLost     = errors.New("NATS has lost a part of the file, or the file was deleted meanwhile")
)

// Store is safe for concurrent use.
type Store struct {
	js     jetstream.JetStream
	prefix wire.Prefix
	// opened has a handle for each stream that was seen, which spares a request with each read.
	opened map[string]*atomic.Pointer[jetstream.Stream]
}

// New makes no request.
func New(conn *nats.Conn, prefix wire.Prefix) *Store {
	js, _ := jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout)) // only a wrong option can make it fail
	return &Store{js: js, prefix: prefix, opened: map[string]*atomic.Pointer[jetstream.Stream]{records: {}, contents: {}}}
}

// open returns a new handle, whose CachedInfo is up to date.
func (s *Store) open(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := s.js.Stream(ctx, s.prefix.Bucket(name))
	if err != nil {
		return nil, err
	}
	if found := stream.CachedInfo().Config.Metadata[versionKey]; found != version {
		return nil, fmt.Errorf("the stream %s has format %q, not %q: choose another --prefix", s.prefix.Bucket(name), found, version)
	}
	return stream, nil
}

// handle returns a shared one, on which Info must not be called: that writes to it.
func (s *Store) handle(ctx context.Context, name string) (jetstream.Stream, error) {
	if stream := s.opened[name].Load(); stream != nil {
		return *stream, nil
	}
	stream, err := s.open(ctx, name)
	if err == nil {
		s.opened[name].Store(&stream)
	}
	return stream, err
}

// prepare makes a stream that is missing. One that exists is left as it is, so that an operator can give it more room.
func (s *Store) prepare(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := s.open(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = s.create(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

func (s *Store) create(ctx context.Context, name string) (jetstream.Stream, error) {
	queue, err := s.js.Stream(ctx, s.prefix.Bucket("queue")) // which must have had its room first
	if err != nil {
		return nil, fmt.Errorf("the durable queue is not ready: %w", err)
	}
	config := jetstream.StreamConfig{
		Name: s.prefix.Bucket(name), Subjects: []string{s.subject(name, ">")}, Metadata: map[string]string{versionKey: version},
		Replicas: queue.CachedInfo().Config.Replicas, Discard: jetstream.DiscardNew, MaxBytes: mostContentsBytes,
	}
	if name == records {
		config.MaxBytes, config.MaxMsgsPerSubject = mostRecordsBytes, 1
	}
	for ; ; config.MaxBytes /= 2 {
		stream, err := s.js.CreateStream(ctx, config)
		switch {
		case err == nil:
			return stream, nil
		case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse): // another orchestrator was first
			return s.open(ctx, name)
		case !jserror.Is(err, jserror.CannotReserve) || config.MaxBytes <= leastBytes:
			return nil, fmt.Errorf("make the stream %s of %d MiB: %w", config.Name, config.MaxBytes>>20, err)
		}
	}
}

func (s *Store) subject(stream, rest string) string { return s.prefix.Internal(stream + "." + rest) }

// publish stores a message if the last one on its subject has that sequence, and returns its own.
func (s *Store) publish(ctx context.Context, subject string, body []byte, last uint64) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	var ack *jetstream.PubAck
	var err error
	stopped := wait.Retry(ctx, func() bool {
		ack, err = s.js.Publish(ctx, subject, body, jetstream.WithExpectLastSequencePerSubject(last))
		return !jserror.Is(err, jserror.TooManyRequests)
	})
	switch {
	case jserror.Is(err, jetstream.JSErrCodeStreamWrongLastSequence, jserror.WrongLastInGroup):
		return 0, ErrChanged
	case jserror.Is(err, jserror.StreamFull, jserror.DiskFull):
		return 0, ErrFull
	case err != nil || stopped != nil:
		return 0, errors.Join(err, stopped)
	}
	return ack.Sequence, nil
}

// subjects counts the messages on each subject that matches.
func (s *Store) subjects(ctx context.Context, name, pattern string) (map[string]uint64, error) {
	stream, err := s.open(ctx, name)
	if isMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(s.subject(name, pattern)))
	if err != nil {
		return nil, err
	}
	return info.State.Subjects, nil
}

func (s *Store) purge(ctx context.Context, name, rest string) error {
	stream, err := s.handle(ctx, name)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(s.subject(name, rest)))
}

func isMissing(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound)
}
