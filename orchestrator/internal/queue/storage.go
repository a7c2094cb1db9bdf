package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
)

const (
	storageVersion   = "1" // in each stream's metadata
	versionKey       = "sluice.version"
	requestTimeout   = 5 * time.Second
	prepareTimeout   = 2 * requestTimeout // to make all streams
	smallStreamBytes = 32 << 20           // of the poison queue, and of the crash counts
	consumerName     = "orchestrators"
)

// storage is the queue's state in JetStream.
type storage struct {
	jobs     jetstream.Stream
	consumer jetstream.Consumer
	results  jetstream.Stream // behind the bucket of results
	journal  jetstream.Stream
	crashes  jetstream.KeyValue

	replicas   int
	reconnects uint64 // of the connection, when this was prepared

	// The monitor owns these.
	names      map[string]bool // of models, that this process has stored
	order      modelOrder      // that this process last read or stored
	limits     limits          // that this process last asked for
	overLimits bool            // the backlog is larger
}

var errNoStorage = client.ErrOverloaded.Withf("the queue is not ready: NATS needs JetStream (see the orchestrator's log)")

// prepareStorage makes what is missing, brings the limits up to date, and starts the index afresh.
func (q *Queue) prepareStorage(ctx context.Context) error {
	s := &storage{reconnects: q.conn.Stats().Reconnects, names: map[string]bool{}}
	err := q.makeStorage(ctx, s)
	q.noJetStream.Store(jserror.IsDisabled(err))
	if err != nil {
		return err
	}
	if err := q.refreshRecords(ctx); err != nil {
		return err
	}
	q.index.reset()
	if err := q.readJournal(ctx, s.journal); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	state, err := q.streamState(ctx, false)
	if err != nil {
		return err
	}
	if q.storage.Swap(s) == nil && s.journal.CachedInfo().State.LastSeq == 0 {
		q.reportUnnamedLosses(s.jobs.CachedInfo().State, s.consumer.CachedInfo())
	}
	q.index.miss(state.LastSeq)
	return nil
}

func (q *Queue) makeStorage(ctx context.Context, s *storage) (err error) {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	state, err := q.streamState(ctx, false)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("look for the stream %s: %w", q.jobsStream(), err)
	}
	s.limits = q.limitsFor(state, 0) // the monitor takes off what the results need
	if before := q.storage.Load(); before != nil {
		s.limits, s.overLimits = before.limits, before.overLimits
	}
	results := q.resultsConfig(s.limits)
	s.replicas = cmp.Or(q.config.Replicas, 1)
	if q.config.Replicas == 0 && q.conn.ConnectedClusterName() != "" {
		s.replicas = 3 // a lone leaf node has a cluster name too, and refuses this below
	}
	s.results, err = q.makeStream(ctx, s, results)
	if q.config.Replicas == 0 && jserror.Is(err, jserror.NotClustered) {
		s.replicas = 1
		s.results, err = q.makeStream(ctx, s, results)
	}
	if err != nil {
		return err
	}
	// A page expires before the results of its jobs do, so an expired result is not taken for a loss.
	s.journal, err = q.makeStream(ctx, s, jetstream.StreamConfig{
		Name: q.prefix.Bucket("journal"), Subjects: []string{q.journalSubject()},
		MaxBytes: q.config.journalBytes, MaxAge: q.config.ResultTTL, Discard: jetstream.DiscardOld,
	})
	if err != nil {
		return err
	}
	batches, err := q.makeStream(ctx, s, jetstream.StreamConfig{
		Name: q.batchesStream(), Subjects: []string{q.batchSubject("*")},
		MaxMsgsPerSubject: 1, MaxBytes: batchesBytes, Discard: jetstream.DiscardNew,
	})
	if err != nil {
		return err
	}
	jobs := q.jobsConfig(s.limits)
	if s.results.CachedInfo().State.LastSeq > 0 || batches.CachedInfo().State.LastSeq > 0 {
		// Results and batches name jobs by sequence, so a stream that is made again must not count from 1.
		jobs.FirstSeq = uint64(time.Now().UnixMicro())
	}
	s.jobs, err = q.makeStream(ctx, s, jobs)
	if err != nil {
		return err
	}
	if _, err = q.makeStream(ctx, s, jetstream.StreamConfig{
		Name: q.prefix.Bucket("poison"), Subjects: []string{q.poisonSubject()},
		MaxBytes: smallStreamBytes, MaxAge: q.config.ResultTTL, Discard: jetstream.DiscardOld,
	}); err != nil {
		return err
	}
	if s.crashes, err = q.makeCrashCounts(ctx, s.replicas); err != nil {
		return err
	}
	if err = q.readNames(ctx, s); err != nil {
		return err
	}
	if err = q.updateBulkTTL(ctx); err != nil {
		return err
	}
	s.consumer, err = q.makeConsumer(ctx, s.jobs)
	return err
}

// What is already as wanted is not set again. In a cluster each change needs the leader of the metadata, and the streams work
// without one. So a process that starts or reconnects during an election would otherwise stand still for longer than they do.

func (q *Queue) makeConsumer(ctx context.Context, jobs jetstream.Stream) (jetstream.Consumer, error) {
	// No MaxDeliver: it would strand a job in the stream with no result.
	config := jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: q.config.AckWait, MaxAckPending: 1 << 16,
	}
	if old, err := q.js.Consumer(ctx, q.jobsStream(), consumerName); err == nil {
		if has := old.CachedInfo().Config; has.AckWait == config.AckWait && has.MaxAckPending == config.MaxAckPending && has.MaxDeliver < 0 {
			return old, nil
		}
	}
	return resend(ctx, q.conn, func(ctx context.Context) (jetstream.Consumer, error) { return jobs.CreateOrUpdateConsumer(ctx, config) })
}

func (q *Queue) makeCrashCounts(ctx context.Context, replicas int) (jetstream.KeyValue, error) {
	config := jetstream.KeyValueConfig{Bucket: q.prefix.Bucket("crashes"), MaxBytes: smallStreamBytes, TTL: 24 * time.Hour, Replicas: replicas}
	if old, err := q.js.Stream(ctx, "KV_"+config.Bucket); err == nil && old.CachedInfo().Config.Replicas == replicas {
		return q.js.KeyValue(ctx, config.Bucket)
	}
	return resend(ctx, q.conn, func(ctx context.Context) (jetstream.KeyValue, error) { return q.js.CreateOrUpdateKeyValue(ctx, config) })
}

// isSetTo reports whether a stream has the wanted settings. JetStream adds metadata, and gives -1 for a limit that is not set.
func isSetTo(has, wanted jetstream.StreamConfig) bool {
	wanted.Metadata = has.Metadata
	wanted.MaxConsumers, wanted.MaxMsgSize = cmp.Or(wanted.MaxConsumers, -1), cmp.Or(wanted.MaxMsgSize, -1)
	wanted.MaxMsgs, wanted.MaxMsgsPerSubject = cmp.Or(wanted.MaxMsgs, -1), cmp.Or(wanted.MaxMsgsPerSubject, -1)
	return reflect.DeepEqual(has, wanted)
}

// updateBulkTTL makes the bulk of large results last as long as the results do. The orchestrator makes that
// object store when it first needs it.
func (q *Queue) updateBulkTTL(ctx context.Context) error {
	stream, err := q.js.Stream(ctx, "OBJ_"+q.prefix.Bucket("queued-outputs"))
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	if config.MaxAge != q.config.ResultTTL {
		config.MaxAge, config.Duplicates = q.config.ResultTTL, min(config.Duplicates, q.config.ResultTTL)
		_, err = q.js.UpdateStream(ctx, config)
	}
	return err
}

// resultsConfig makes the bucket as a stream, to leave out direct reads: a follower may answer those, and
// a result that it has not seen yet would let a job run again.
func (q *Queue) resultsConfig(l limits) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: q.resultsStream(), Subjects: []string{q.resultSubject(">")},
		MaxMsgsPerSubject: 1, MaxBytes: q.config.ResultBytes, MaxMsgs: l.results, MaxAge: q.config.ResultTTL,
		Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
	}
}

func (q *Queue) jobsConfig(l limits) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: q.jobsStream(), Subjects: []string{q.prefix.Queue()},
		Retention: jetstream.WorkQueuePolicy, MaxBytes: l.bytes, MaxMsgs: l.jobs, Discard: jetstream.DiscardNew,
		RePublish: &jetstream.RePublish{Source: q.prefix.Queue(), Destination: q.echoSubject()},
	}
}

func (q *Queue) makeStream(ctx context.Context, s *storage, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Replicas = s.replicas
	config.Metadata = map[string]string{versionKey: storageVersion}
	// JetStream acks and drops a message whose Nats-Msg-Id it has seen within this window, whatever its body. This is the
	// shortest window that it allows.
	config.Duplicates = 100 * time.Millisecond
	old, err := q.js.Stream(ctx, config.Name)
	if err == nil {
		if version := old.CachedInfo().Config.Metadata[versionKey]; version != storageVersion {
			return nil, fmt.Errorf("the stream %s has format %q, not %q: choose another --prefix",
				config.Name, version, storageVersion)
		}
		keepContents(&config, old.CachedInfo())
		config.FirstSeq = old.CachedInfo().Config.FirstSeq
		if isSetTo(old.CachedInfo().Config, config) {
			return old, nil
		}
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("look for the stream %s: %w", config.Name, err)
	}
	set := func(ctx context.Context) (jetstream.Stream, error) { return q.js.CreateOrUpdateStream(ctx, config) }
	var stream jetstream.Stream
	if old == nil {
		stream, err = resend(ctx, q.conn, set)
	} else {
		stream, err = set(ctx) // only once, since its limits fit what the stream held a moment ago
	}
	if err != nil {
		return nil, fmt.Errorf("make the stream %s of %d MiB and %d replicas: %w",
			config.Name, config.MaxBytes>>20, config.Replicas, err)
	}
	return stream, nil
}

func (q *Queue) jobsStream() string { return q.prefix.Bucket("queue") }

func (q *Queue) resultsStream() string { return "KV_" + q.prefix.Bucket("results") }

func (q *Queue) resultSubject(key wire.Key) string {
	return "$KV." + q.prefix.Bucket("results") + "." + string(key)
}

// echoSubject carries each job once it is stored, with its sequence.
func (q *Queue) echoSubject() string { return q.prefix.Internal("queued") }

func (q *Queue) poisonSubject() string { return q.prefix.Internal("poison") }

func (q *Queue) journalSubject() string { return q.prefix.Internal("journal") }
