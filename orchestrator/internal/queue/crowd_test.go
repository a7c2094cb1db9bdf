package queue

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

const roundTrip = 100 * time.Millisecond

// farResults has an answer for every key, a round trip away.
type farResults struct{ jetstream.Stream }

func (farResults) GetLastMsgForSubject(context.Context, string) (*jetstream.RawStreamMsg, error) {
	time.Sleep(roundTrip)
	return &jetstream.RawStreamMsg{Sequence: 1, Data: []byte(`{}`)}, nil
}

func TestACrowdOfCallersHoldsUpNoJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &Queue{reading: semaphore.NewWeighted(resultReads), asking: semaphore.NewWeighted(resultReads)}
		q.storage.Store(&storage{results: farResults{}})
		var callers sync.WaitGroup
		defer callers.Wait()
		for range 200 {
			callers.Go(func() { must(q.Lookup(t.Context(), "a")) })
		}
		synctest.Wait()
		began := time.Now()
		must(q.readResult(t.Context(), "b"))
		if took := time.Since(began); took > 2*roundTrip {
			t.Errorf("a job's read took %v", took)
		}
	})
}

// heldJetStream answers for an empty stream, once it may.
type heldJetStream struct {
	jetstream.JetStream
	asked *atomic.Int32
	hold  func()
}

type emptyStream struct{ jetstream.Stream }

func (emptyStream) CachedInfo() *jetstream.StreamInfo { return &jetstream.StreamInfo{} }

func (js heldJetStream) Stream(context.Context, string) (jetstream.Stream, error) {
	js.asked.Add(1)
	js.hold()
	return emptyStream{}, nil
}

func TestCallersShareARefreshThatBeganAfterThem(t *testing.T) {
	const count = 200
	var asked atomic.Int32
	var begun, callers sync.WaitGroup
	begun.Add(count)
	q := &Queue{js: heldJetStream{asked: &asked, hold: begun.Wait}}
	for range count {
		callers.Go(func() {
			begun.Done()
			must(0, q.refreshRecords(t.Context()))
		})
	}
	callers.Wait()
	together := asked.Load()
	must(0, q.refreshRecords(t.Context()))
	if together > count/4 || asked.Load() != together+1 {
		t.Errorf("%d callers asked %d times, and a later one %d times", count, together, asked.Load()-together)
	}
}
