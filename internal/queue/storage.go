package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
)

const (
	storageVersion = "1" // in each stream's metadata
	versionKey     = "sluice.version"
	requestTimeout = 5 * time.Second
	sideBytes      = 32 << 20 // of the poison queue, and of the crash counts
)

// storage is the queue's state in JetStream.
type storage struct {
	jobs     jetstream.Stream
	consumer jetstream.Consumer
	results  jetstream.Stream // behind the bucket of results
	crashes  jetstream.KeyValue
}

var errNoStorage = wire.ErrOverloaded.Withf("the queue is not ready: NATS needs JetStream (see the orchestrator's log)")

// prepareStorage makes what is missing, and brings the limits up to date.
func (q *Queue) prepareStorage(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	s := &storage{}
	// The bucket is made as a stream, to leave out direct reads: a follower may answer those, and
	// a result that it has not seen yet would let a job run again.
	s.results, err = q.makeStream(ctx, jetstream.StreamConfig{
		Name: "KV_" + q.prefix.Bucket("results"), Subjects: []string{q.resultSubject(">")},
		MaxMsgsPerSubject: 1, MaxBytes: q.config.ResultBytes, MaxAge: q.config.ResultTTL,
		Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
	})
	if err != nil {
		return err
	}
	s.jobs, err = q.makeStream(ctx, jetstream.StreamConfig{
		Name: q.prefix.Bucket("queue"), Subjects: []string{q.prefix.Queue()},
		Retention: jetstream.WorkQueuePolicy, MaxBytes: q.config.QueueBytes, Discard: jetstream.DiscardNew,
		RePublish: &jetstream.RePublish{Source: q.prefix.Queue(), Destination: q.echoSubject()},
	})
	if err != nil {
		return err
	}
	if _, err = q.makeStream(ctx, jetstream.StreamConfig{
		Name: q.prefix.Bucket("poison"), Subjects: []string{q.poisonSubject()},
		MaxBytes: sideBytes, MaxAge: q.config.ResultTTL, Discard: jetstream.DiscardOld,
	}); err != nil {
		return err
	}
	if s.crashes, err = q.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: q.prefix.Bucket("crashes"), MaxBytes: sideBytes, TTL: 24 * time.Hour, Replicas: q.replicas(),
	}); err != nil {
		return err
	}
	// No MaxDeliver: it would strand a job in the stream with no result.
	if s.consumer, err = s.jobs.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "orchestrators", AckPolicy: jetstream.AckExplicitPolicy, AckWait: q.config.AckWait, MaxAckPending: 1 << 16,
	}); err != nil {
		return err
	}
	q.storage.Store(s)
	return nil
}

func (q *Queue) makeStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Replicas = q.replicas()
	config.Metadata = map[string]string{versionKey: storageVersion}
	// JetStream acks and drops a message whose Nats-Msg-Id it has seen, whatever its body. This is
	// the shortest memory that it allows.
	config.Duplicates = 100 * time.Millisecond
	if old, err := q.js.Stream(ctx, config.Name); err == nil {
		if version := old.CachedInfo().Config.Metadata[versionKey]; version != storageVersion {
			return nil, fmt.Errorf("the stream %s has format %q, not %q: choose another --prefix", config.Name, version, storageVersion)
		}
	}
	stream, err := q.js.CreateOrUpdateStream(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("make the stream %s of %d MiB and %d replicas: %w", config.Name, config.MaxBytes>>20, config.Replicas, err)
	}
	return stream, nil
}

func (q *Queue) replicas() int {
	switch {
	case q.config.Replicas > 0:
		return q.config.Replicas
	case q.conn.ConnectedClusterName() != "":
		return 3
	}
	return 1
}

func (q *Queue) resultSubject(id string) string {
	return "$KV." + q.prefix.Bucket("results") + "." + id
}

// echoSubject carries each job once it is stored, with its sequence.
func (q *Queue) echoSubject() string { return q.prefix.Internal("queued") }

func (q *Queue) poisonSubject() string { return q.prefix.Internal("poison") }
