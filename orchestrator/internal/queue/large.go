package queue

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/wait"
)

// A job that does not fit in a message is kept in a stream of pieces, and a stub takes its place in the queue. The stub is
// written last, so the job is in the queue whole or not at all. The pieces go when the stub does, or else with the next sweep.

const (
	// storeTimeout bounds the time from a job's first piece to its stub. It is below wire.UploadSilence, for which the sender waits.
	storeTimeout = 25 * time.Second
	// orphanTime is how long pieces must have had no stub before they are swept.
	orphanTime = 2 * time.Minute
	// leastPiecesBytes holds a job of any size, with JetStream's records.
	leastPiecesBytes = wire.MaxJobBytes + 1<<20
	// maxStubBytes is more than any stub has.
	maxStubBytes = 2048
)

// stub is a large job's message in the queue. No job has a field "pieces", so it is never taken for one.
type stub struct {
	ID     string `json:"id"`
	Batch  string `json:"batch,omitempty"`
	Pieces struct {
		// Name is known to no submitter, so none can forge the stub of another's job.
		Name      string `json:"name"`
		SizeBytes int64  `json:"size_bytes"`
		JobHash   string `json:"job_hash"`
	} `json:"pieces"`
	Demand demand `json:"demand"`
}

func (s *stub) key() wire.Key { return wire.KeyOf(s.Batch, s.ID) }

// readStub returns nil if a message of the queue is no stub.
func readStub(body []byte) *stub {
	s := new(stub)
	if len(body) > maxStubBytes || !bytes.Contains(body, []byte(`"pieces"`)) || json.Unmarshal(body, s) != nil {
		return nil
	}
	if !s.key().IsValid() || !wire.ValidID(s.Pieces.Name) || !wire.ValidID(s.Pieces.JobHash) ||
		s.Pieces.SizeBytes < 1 || s.Pieces.SizeBytes > wire.MaxJobBytes {
		return nil
	}
	return s
}

func (q *Queue) piecesStream() string { return q.prefix.Bucket("pieces") }

// piecesSubject holds the pieces of one try at storing a job, in order. The key is one token of it, with a slash for its dot.
func (q *Queue) piecesSubject(key wire.Key, name string) string {
	return q.prefix.Internal("pieces." + strings.Replace(string(key), ".", "/", 1) + "." + name)
}

// EnqueueLarge checks and stores a job that came in pieces. The caller has claimed the memory to parse it.
func (q *Queue) EnqueueLarge(ctx context.Context, body []byte) (*jetstream.PubAck, error) {
	s := &stub{}
	job, err := parse.Job(body)
	if err != nil {
		return nil, err
	}
	if job.ID == "" {
		return nil, client.ErrInvalidJob.Withf("a job that is queued in pieces needs an id")
	}
	s.ID, s.Batch, s.Demand = job.ID, job.Batch, demandOf(parse.ChoiceOf(&job))
	s.Pieces.Name, s.Pieces.SizeBytes = wire.NewID()+wire.NewID(), int64(len(body))

	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := q.storePieces(ctx, s, body); err != nil {
		q.dropPieces(s)
		return nil, explainFull(err)
	}
	s.Pieces.JobHash = job.Hash() // only now, when the body's memory is free for the JSON that this makes
	encoded, _ := wire.Marshal(s) // strings and numbers cannot fail
	ack, err := q.publish(ctx, q.prefix.Queue(), encoded)
	if errors.As(err, new(*jetstream.APIError)) { // after any other error the stub may be stored
		q.dropPieces(s)
	}
	return ack, explainFull(err)
}

func explainFull(err error) error {
	if jserror.Is(err, jserror.StreamFull, jserror.DiskFull) {
		return client.ErrOverloaded.Withf("the queue is full: send the job again later")
	}
	return err
}

// publish stores a message with the trace of ctx, and waits while JetStream is behind.
func (q *Queue) publish(ctx context.Context, subject string, body []byte) (ack *jetstream.PubAck, err error) {
	stopped := wait.Retry(ctx, func() bool { // err is more useful than the context's error
		ack, err = q.js.PublishMsg(ctx, &nats.Msg{Subject: subject, Header: wire.TraceOf(ctx).Header(), Data: body})
		return !jserror.Is(err, jserror.TooManyRequests)
	})
	if ack == nil && err == nil {
		err = stopped
	}
	return ack, err
}

// storePieces stores one job at a time, since JetStream makes several copies of each piece.
func (q *Queue) storePieces(ctx context.Context, s *stub, body []byte) error {
	if err := q.storingPieces.Acquire(ctx, 1); err != nil {
		return err
	}
	defer q.storingPieces.Release(1)
	if err := q.makePiecesStream(ctx); err != nil {
		return err
	}
	for piece := range slices.Chunk(body, wire.JobPieceBytes) {
		if _, err := q.publish(ctx, q.piecesSubject(s.key(), s.Pieces.Name), piece); err != nil {
			return err
		}
	}
	return nil
}

// makePiecesStream makes the stream when it is first needed, so that a server that has no room for it still runs the queue.
// Like the queue, it takes at most half of the disk's room, and less where the server cannot promise that.
func (q *Queue) makePiecesStream(ctx context.Context) error {
	s := q.storage.Load()
	if s == nil {
		return errNoStorage
	}
	var state jetstream.StreamState
	if old, err := q.js.Stream(ctx, q.piecesStream()); err == nil {
		state = old.CachedInfo().State
	}
	for limitBytes := q.limitsFor(state, 0).bytes; ; limitBytes /= 2 {
		_, err := q.makeStream(ctx, s, jetstream.StreamConfig{
			Name: q.piecesStream(), Subjects: []string{q.piecesSubject("*", "*")},
			MaxBytes: max(limitBytes, leastPiecesBytes), Discard: jetstream.DiscardNew,
		})
		if !jserror.Is(err, jserror.CannotReserve) || limitBytes <= leastPiecesBytes {
			return err
		}
	}
}

// dropPieces removes a job's pieces. If that fails, a sweep does it.
func (q *Queue) dropPieces(s *stub) {
	if s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(q.ctx), requestTimeout/5)
	defer cancel()
	if stream, err := q.js.Stream(ctx, q.piecesStream()); err == nil {
		_ = stream.Purge(ctx, jetstream.WithPurgeSubject(q.piecesSubject(s.key(), s.Pieces.Name)))
	}
}

var errPiecesLost = client.ErrJobLost.Withf(
	"NATS acknowledged the job and then lost some of it, as when its files are damaged or its stream is purged: send it again")

// piecesReader reads a stored job. It waits out an outage of JetStream.
type piecesReader struct {
	*Queue
	ctx       context.Context
	subject   string
	leftBytes int64
	sequence  uint64 // of the last piece that was read
	unread    []byte
}

func (q *Queue) readPieces(ctx context.Context, s *stub) io.Reader {
	return &piecesReader{Queue: q, ctx: ctx, subject: q.piecesSubject(s.key(), s.Pieces.Name), leftBytes: s.Pieces.SizeBytes}
}

func (r *piecesReader) Read(into []byte) (int, error) {
	if r.leftBytes == 0 {
		return 0, io.EOF
	}
	if len(r.unread) == 0 {
		if err := r.retry(r.ctx, "read a large job", r.readNext); err != nil {
			return 0, err
		}
	}
	if len(r.unread) == 0 || int64(len(r.unread)) > r.leftBytes {
		return 0, errPiecesLost
	}
	n := copy(into, r.unread)
	r.unread, r.leftBytes = r.unread[n:], r.leftBytes-int64(n)
	return n, nil
}

// readNext leaves nothing to read if there is no further piece.
func (r *piecesReader) readNext(ctx context.Context) error {
	var msg *jetstream.RawStreamMsg
	stream, err := r.js.Stream(ctx, r.piecesStream())
	if err == nil {
		msg, err = stream.GetMsg(ctx, r.sequence+1, jetstream.WithGetMsgSubject(r.subject))
	}
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, jetstream.ErrMsgNotFound):
		return nil
	case err == nil:
		r.sequence, r.unread = msg.Sequence, msg.Data
	}
	return err
}

// sweepPieces removes the pieces whose job has not been in the queue for a while: an orchestrator died before it wrote the stub
// or after it acked it, or the stub was lost. The index must have every job that was in the queue a moment ago.
func (m *monitor) sweepPieces(ctx context.Context) error {
	stream, err := m.js.Stream(ctx, m.piecesStream())
	if err != nil {
		return err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(m.piecesSubject("*", "*")))
	if err != nil {
		return err
	}
	earlier := m.orphans
	m.orphans = map[string]time.Time{}
	for subject := range info.State.Subjects {
		token, _, _ := strings.Cut(strings.TrimPrefix(subject, m.prefix.Internal("pieces.")), ".")
		if len(m.index.of(wire.Key(strings.Replace(token, "/", ".", 1)), math.MaxUint64)) > 0 {
			continue
		}
		since, wasOrphan := earlier[subject]
		if !wasOrphan {
			since = time.Now()
		}
		m.orphans[subject] = since
		if time.Since(since) >= m.config.OrphanTime {
			if err := stream.Purge(ctx, jetstream.WithPurgeSubject(subject)); err != nil {
				return fmt.Errorf("remove the pieces of a job: %w", err)
			}
		}
	}
	return nil
}
