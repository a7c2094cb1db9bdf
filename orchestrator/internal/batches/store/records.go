package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
)

// Record is a value in JSON under a key. A key is words joined by dots, and a pattern may have "*" for a word.
type Record struct {
	Key string
	// Revision grows with each write to any record.
	Revision uint64
	JSON     []byte
}

// Decode reads the value.
func (r Record) Decode(value any) error {
	if err := json.Unmarshal(r.JSON, value); err != nil {
		return fmt.Errorf("the record of revision %d is unreadable: %w", r.Revision, err)
	}
	return nil
}

// Admit fails with ErrFull unless there is room for a further record, beside fewer than most of that pattern. A quarter of
// the room is kept for the records that exist, and for those that they lead to.
func (s *Store) Admit(ctx context.Context, pattern string, most int) error {
	info, err := s.prepare(ctx, records)
	if err != nil {
		return err
	}
	if info.Config.MaxBytes > 0 && int64(info.State.Bytes) > info.Config.MaxBytes/4*3 {
		return ErrFull
	}
	if info.State.NumSubjects < uint64(most) {
		return nil
	}
	found, err := s.subjects(ctx, records, pattern)
	if len(found) >= most {
		return fmt.Errorf("%w: it has its limit of %d", ErrFull, most)
	}
	return err
}

// Put writes a record whose revision is still that one, or with 0 a new one. Otherwise it fails with ErrChanged.
func (s *Store) Put(ctx context.Context, key string, value any, revision uint64) error {
	encoded, err := wire.Marshal(value)
	if err == nil {
		_, err = s.publish(ctx, s.subject(records, key), encoded, revision)
	}
	return err
}

// Get returns the record that matches, or ErrNotFound.
func (s *Store) Get(ctx context.Context, pattern string) (Record, error) {
	stream, err := s.handle(ctx, records)
	if err != nil {
		return s.record(nil, err)
	}
	return s.record(stream.GetLastMsgForSubject(ctx, s.subject(records, pattern)))
}

// Next returns the first record that matches and was written after a revision, or ErrNotFound.
func (s *Store) Next(ctx context.Context, pattern string, after uint64) (Record, error) {
	stream, err := s.handle(ctx, records)
	if err != nil {
		return s.record(nil, err)
	}
	return s.record(stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(s.subject(records, pattern))))
}

func (s *Store) record(msg *jetstream.RawStreamMsg, err error) (Record, error) {
	if isMissing(err) {
		return Record{}, ErrNotFound
	}
	if err != nil {
		return Record{}, err
	}
	return Record{strings.TrimPrefix(msg.Subject, s.subject(records, "")), msg.Sequence, msg.Data}, nil
}

// Created returns when the stream of records was made, or ErrNotFound. In a new one, revisions count from 1 again.
func (s *Store) Created(ctx context.Context) (time.Time, error) {
	stream, err := s.open(ctx, records)
	if isMissing(err) {
		return time.Time{}, ErrNotFound
	}
	if err != nil {
		return time.Time{}, err
	}
	return stream.CachedInfo().Created, nil
}

// Keys returns those that match, in order.
func (s *Store) Keys(ctx context.Context, pattern string) (keys []string, err error) {
	found, err := s.subjects(ctx, records, pattern)
	for subject := range found {
		keys = append(keys, strings.TrimPrefix(subject, s.subject(records, "")))
	}
	slices.Sort(keys)
	return keys, err
}

// Delete removes a record.
func (s *Store) Delete(ctx context.Context, key string) error { return s.purge(ctx, records, key) }
