package orchestrator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

// location is where the pieces of a large result are kept. It starts their Ref's name.
type location string

const (
	inDirectBucket location = "outputs"        // an object store, for an hour
	inQueuedBucket location = "queued-outputs" // an object store, for as long as queued results
	inMemory       location = "memory"         // this process, for a direct job whose result JetStream cannot take
)

const (
	directTTL = time.Hour
	// An object store is made with room for bucketBytes, or for less where the server cannot promise that.
	bucketBytes, leastBucketBytes = 1 << 30, 4 << 20
	// The results that are kept in memory may take 1/memoryDivisor of the allowance.
	memoryDivisor = 4
	// fetchTime is how long a result in memory is safe from eviction while nobody has fetched it.
	fetchTime     = 30 * time.Second
	refPieceBytes = 512 << 10
	// headerRoomBytes is left in a message for the headers with which a result is stored.
	headerRoomBytes = 4 << 10
	storeTimeout    = time.Minute
	pieceTimeout    = 10 * time.Second
	cleanupTimeout  = 5 * time.Second
)

// encode returns a result as JSON that fits in a message. The bulk of a larger one is stored, and a Ref takes its place.
func (s *resultStore) encode(ctx context.Context, result client.Result, where location) ([]byte, error) {
	whole, err := result.MarshalJSON()
	if err != nil || len(whole) <= payloadBytes-headerRoomBytes {
		return whole, err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	result.Ref, err = s.put(ctx, where, whole)
	if err != nil && where == inDirectBucket {
		result.Ref, err = s.keep(whole, err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot store a result of %d bytes: %w", len(whole), err)
	}
	outputs.SetResult(&result, client.Output{})
	return result.MarshalJSON()
}

// resultStore keeps results that are too large for a message. Each piece is an object of its own, because
// an object can only be read from its start.
type resultStore struct {
	js        jetstream.JetStream
	prefix    wire.Prefix
	ttl       time.Duration // of queued results
	allowance *allowance.Allowance

	// One piece at a time is written, and one is read, since JetStream makes several copies of each.
	writing, reading sync.Mutex

	mu    sync.Mutex
	kept  []keptResult     // oldest first
	claim *allowance.Claim // for those
}

type keptResult struct {
	name      string
	whole     []byte
	stored    time.Time
	isFetched bool
}

func newRef(where location, sizeBytes int) *client.Ref {
	pieces := (sizeBytes + refPieceBytes - 1) / refPieceBytes
	return &client.Ref{Name: string(where) + "_" + wire.NewID(), Pieces: pieces, SizeBytes: sizeBytes}
}

func (s *resultStore) put(ctx context.Context, where location, whole []byte) (*client.Ref, error) {
	objects, err := s.create(ctx, where)
	if err != nil {
		return nil, err
	}
	ref := newRef(where, len(whole))
	for i, piece := range slices.Collect(slices.Chunk(whole, refPieceBytes)) {
		if err := s.putPiece(ctx, objects, objectName(ref.Name, i), piece); err != nil {
			cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout) // ctx may be the cause
			for stored := range i {
				_ = objects.Delete(cleanup, objectName(ref.Name, stored)) // or else it expires
			}
			cancel()
			return nil, err
		}
	}
	return ref, nil
}

func (s *resultStore) putPiece(ctx context.Context, objects jetstream.ObjectStore, name string, piece []byte) (err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, pieceTimeout)
	defer cancel()
	_ = wait.Retry(ctx, func() bool { // err is more useful than the context's error
		_, err = objects.PutBytes(ctx, name, piece)
		return !jserror.Is(err, jserror.TooManyRequests) // other orchestrators write too
	})
	return err
}

func objectName(ref string, piece int) string { return ref + "." + strconv.Itoa(piece) }

func (s *resultStore) create(ctx context.Context, where location) (jetstream.ObjectStore, error) {
	config := jetstream.ObjectStoreConfig{Bucket: s.prefix.Bucket(string(where)), TTL: directTTL, MaxBytes: bucketBytes}
	// A store that exists is left as it is, so that an operator can give it more room.
	if objects, err := s.js.ObjectStore(ctx, config.Bucket); !errors.Is(err, jetstream.ErrBucketNotFound) {
		return objects, err
	}
	if where == inQueuedBucket {
		config.TTL = s.ttl
	}
	config.Replicas = s.replicas(ctx)
	for {
		objects, err := s.js.CreateObjectStore(ctx, config)
		if errors.Is(err, jetstream.ErrBucketExists) { // made just now, with another size
			return s.js.ObjectStore(ctx, config.Bucket)
		}
		config.MaxBytes /= 2
		if !jserror.Is(err, jserror.CannotReserve) || config.MaxBytes < leastBucketBytes {
			return objects, err
		}
	}
}

// replicas is as many as the queue has. The server's cluster name is no guide, since a lone leaf node has one too.
func (s *resultStore) replicas(ctx context.Context) int {
	results, err := s.js.Stream(ctx, "KV_"+s.prefix.Bucket("results"))
	if err != nil {
		return 1
	}
	return results.CachedInfo().Config.Replicas
}

// keep holds a result in memory after JetStream refused it with cause. To make room it evicts the oldest results that have been
// fetched, or that are older than fetchTime.
func (s *resultStore) keep(whole []byte, cause error) (*client.Ref, error) {
	_, limitBytes := s.allowance.Bytes()
	limitBytes /= memoryDivisor
	s.mu.Lock()
	defer s.mu.Unlock()
	isFull := func() bool { return s.claim.Bytes()+int64(len(whole)) > limitBytes }
	s.kept = slices.DeleteFunc(s.kept, func(kept keptResult) bool {
		age := time.Since(kept.stored)
		isEvicted := age > directTTL || isFull() && (kept.isFetched || age > fetchTime)
		if isEvicted {
			s.claim.Adjust(-int64(len(kept.whole)))
		}
		return isEvicted
	})
	if isFull() {
		return nil, fmt.Errorf("only %d bytes of results may be kept in memory, and JetStream failed: %w", limitBytes, cause)
	}
	ref := newRef(inMemory, len(whole))
	s.claim.Adjust(int64(len(whole)))
	s.kept = append(s.kept, keptResult{name: ref.Name, whole: bytes.Clone(whole), stored: time.Now()}) // trims spare capacity
	return ref, nil
}

func (s *resultStore) get(ctx context.Context, ref string, piece int) ([]byte, error) {
	where, _, _ := strings.Cut(ref, "_")
	switch location(where) {
	case inMemory:
		s.mu.Lock()
		defer s.mu.Unlock()
		for i, kept := range s.kept {
			lastPiece := (len(kept.whole) - 1) / refPieceBytes
			if kept.name == ref && piece >= 0 && piece <= lastPiece {
				s.kept[i].isFetched = kept.isFetched || piece == lastPiece
				return kept.whole[piece*refPieceBytes : min(len(kept.whole), (piece+1)*refPieceBytes)], nil
			}
		}
	case inDirectBucket, inQueuedBucket:
		data, err := s.getObject(ctx, s.prefix.Bucket(where), objectName(ref, piece))
		isMissing := errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrBucketNotFound)
		if !isMissing && !jserror.IsDisabled(err) {
			return data, err
		}
	}
	return nil, (&client.Error{Code: wire.StatusNotFound}).Withf("piece %d of %s does not exist, or has expired", piece, ref)
}

func (s *resultStore) getObject(ctx context.Context, bucket, name string) ([]byte, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	ctx, cancel := context.WithTimeout(ctx, pieceTimeout)
	defer cancel()
	objects, err := s.js.ObjectStore(ctx, bucket)
	if err != nil {
		return nil, err
	}
	return objects.GetBytes(ctx, name)
}
