package queue

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	pageEntries = 1024
	// journalPause lets jobs gather, so that they share one synced write.
	journalPause = 20 * time.Millisecond
)

// journal is a stream that lists the keys of waiting jobs, in pages. It is how a job that has
// vanished from a damaged file can still be named. It lags a little behind the jobs' acks.
type journal struct {
	mu    sync.Mutex
	pages []page // that this process has written or read, oldest first
}

type page struct {
	sequence uint64 // in the journal
	lastJob  uint64
}

type journalEntry struct {
	Sequence uint64   `json:"seq"`
	Key      wire.Key `json:"id"`
}

// writeJournal records new jobs, until the queue closes.
func (q *Queue) writeJournal() {
	for wait.Sleep(q.ctx, journalPause) == nil {
		entries, err := q.index.awaitUnrecorded(q.ctx, pageEntries)
		if err == nil {
			_ = q.retry(q.ctx, "record its jobs' ids", func(ctx context.Context) error { return q.writePage(ctx, entries) })
		}
	}
}

// flushJournal records the jobs that came just before the queue closed.
func (q *Queue) flushJournal(ctx context.Context) {
	for {
		entries := q.index.pick(pageEntries, isUnrecorded)
		if len(entries) == 0 || q.writePage(ctx, entries) != nil {
			return
		}
	}
}

func (q *Queue) writePage(ctx context.Context, entries []entry) error {
	jobs := make([]journalEntry, len(entries))
	for i, e := range entries {
		jobs[i] = journalEntry{e.sequence, e.key}
	}
	body, _ := json.Marshal(jobs) // numbers and strings cannot fail
	ack, err := q.publishAgain(ctx, q.journalSubject(), body)
	if err == nil {
		q.notePage(ack.Sequence, jobs)
	}
	return err
}

func (q *Queue) notePage(sequence uint64, jobs []journalEntry) {
	q.index.record(jobs)
	q.journal.mu.Lock()
	defer q.journal.mu.Unlock()
	q.journal.pages = append(q.journal.pages, page{sequence, jobs[len(jobs)-1].Sequence})
}

// readJournal tells the index which jobs the stream should have.
func (q *Queue) readJournal(ctx context.Context, stream jetstream.Stream) error {
	q.journal.mu.Lock()
	q.journal.pages = nil
	q.journal.mu.Unlock()
	for next := uint64(1); ; {
		readCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		msg, err := stream.GetMsg(readCtx, next, jetstream.WithGetMsgSubject(q.journalSubject()))
		cancel()
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		var jobs []journalEntry
		if json.Unmarshal(msg.Data, &jobs) == nil && len(jobs) > 0 && !slices.ContainsFunc(jobs, journalEntry.isInvalid) {
			q.notePage(msg.Sequence, jobs)
		}
		next = msg.Sequence + 1
	}
}

func (e journalEntry) isInvalid() bool { return !e.Key.IsValid() }

// trimJournal drops the pages whose jobs all have results.
func (q *Queue) trimJournal(ctx context.Context) error {
	q.journal.mu.Lock()
	left, lowest := q.index.sweep()
	pages := q.journal.pages
	done := 0
	for done < len(pages) && (left == 0 || pages[done].lastJob < lowest) {
		done++
	}
	q.journal.pages = pages[done:]
	q.journal.mu.Unlock()
	if done == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return q.storage.Load().journal.Purge(ctx, jetstream.WithPurgeSequence(pages[done-1].sequence+1))
}
