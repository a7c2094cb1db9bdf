package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/wire"
)

const (
	// maxJobs of a pass are with the pipeline at once, which is well below the limit of its queue.
	maxJobs = 256
	// maxTransfers of KV run at once. The worker holds a second copy of each stream that is being replaced.
	maxTransfers = 4
)

// Batch holds streams by id. A stream is one sequence that stays on a worker from one pass to the next.
//
// A pass runs the chosen streams concurrently. Its error joins those of the streams that failed, each with its id.
// Those are as they were before the pass, and the others have gone on. A Batch is safe for concurrent use, but runs
// one method at a time. So a function that is given to a pass must not call the batch.
type Batch struct {
	client    *Client
	lifetime  context.Context // ends when nothing refers to the batch, so that its leases expire
	transfers *semaphore.Weighted

	mu      sync.Mutex
	ids     []string // in the order of Add
	streams map[string]*stream
}

// stream is the state behind a Stream. During a pass, one goroutine owns it.
type stream struct {
	Stream
	job     Job
	lease   *lease // nil before Prefill
	seed    *int64
	decoded bool
}

// Stream is a copy of a stream's state, from [Batch.Stream].
type Stream struct {
	ID string
	// Text and Tokens are the output of Prefill and of every Decode since. Logprobs are those that were asked for.
	Text         string
	Tokens       []int32
	Logprobs     []Logprob
	FinishReason string
	// Positions is how many tokens have KV: all but those that edits dropped, and the last one sampled.
	Positions int
	// Lossy names whatever may have made the tokens differ from a plain job's, such as "kv_edited".
	Lossy []string
	// Last is the result of the stream's last pass, with its usage and stats, or its error.
	Last Result
}

// Selection chooses the streams of a pass. Its zero value chooses none.
type Selection struct {
	all bool
	ids []string
}

// All chooses every stream.
func All() Selection { return Selection{all: true} }

// Only chooses the streams with these ids.
func Only(ids ...string) Selection { return Selection{ids: slices.Clone(ids)} }

// NewBatch returns an empty batch. Close it, or its streams hold their workers' memory until the batch is garbage
// or the connection is closed, and a minute more.
func (c *Client) NewBatch() *Batch {
	lifetime, abandon := context.WithCancel(context.Background())
	b := &Batch{client: c, lifetime: lifetime, transfers: semaphore.NewWeighted(maxTransfers), streams: map[string]*stream{}}
	runtime.AddCleanup(b, func(abandon context.CancelFunc) { abandon() }, abandon)
	return b
}

// Add adds a stream, and sends nothing. The job gives the prompt or the messages, and the sampling settings that a
// pass leaves open. An id that the batch has already is ErrIDConflict.
func (b *Batch) Add(id string, job Job) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.streams[id] != nil {
		return ErrIDConflict.Withf("the batch has a stream %q already", id)
	}
	job.ID = "" // each pass is a job of its own
	prefillJob := Sampling{}.prefillJob(job)
	if err := cmp.Or(job.Validate(), prefillJob.Validate()); err != nil {
		return fmt.Errorf("stream %q: %w", id, err)
	}
	b.ids, b.streams[id] = append(b.ids, id), &stream{Stream: Stream{ID: id}, job: job}
	return nil
}

// Stream returns a stream's output and figures.
func (b *Batch) Stream(id string) (Stream, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	chosen, err := b.choose(Only(id))
	if err != nil {
		return Stream{}, err
	}
	s := chosen[0].Stream
	s.Tokens, s.Logprobs, s.Lossy = slices.Clone(s.Tokens), slices.Clone(s.Logprobs), slices.Clone(s.Lossy)
	return s, nil
}

// Close frees the KV of all streams. Their output can still be read.
func (b *Batch) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	var closing sync.WaitGroup
	for _, s := range b.streams {
		closing.Go(s.close)
	}
	closing.Wait()
}

func (s *stream) close() {
	if s.lease != nil {
		s.lease.close()
	}
	s.lease, s.Positions = nil, 0
}

func (b *Batch) choose(selection Selection) (chosen []*stream, _ error) {
	if selection.all {
		selection.ids = b.ids
	}
	seen := map[string]bool{}
	for _, id := range selection.ids {
		if b.streams[id] == nil {
			return nil, fmt.Errorf("%w: %q", ErrUnknownStream, id)
		}
		if !seen[id] {
			chosen, seen[id] = append(chosen, b.streams[id]), true
		}
	}
	return chosen, nil
}

func (b *Batch) run(ctx context.Context, pass string, selection Selection, each func(*stream) (Result, error)) (Report, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	chosen, err := b.choose(selection)
	if err != nil {
		return Report{Pass: pass}, err
	}
	start, errs, slots := time.Now(), make([]error, len(chosen)), make(chan struct{}, maxJobs)
	var running sync.WaitGroup
	for i, s := range chosen {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			var err error = ErrNotPrefilled
			if s.lease != nil || pass == wire.PassPrefill {
				s.Last, err = each(s)
			}
			if err != nil {
				s.Last = unanswered(ctx, "", err)
				errs[i] = fmt.Errorf("stream %q: %w", s.ID, err)
			}
			for _, reason := range s.Last.Lossy {
				if !slices.Contains(s.Lossy, reason) {
					s.Lossy = append(s.Lossy, reason)
				}
			}
		})
	}
	running.Wait()
	return newReport(pass, chosen, time.Since(start)), errors.Join(errs...)
}
