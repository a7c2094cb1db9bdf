package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/floats"
)

// A prompt may have spans whose input rows are given, and are not the embeddings of its tokens. The engine asks for a span's rows only
// when it is about to compute them, so not after a prefix hit, and again if their KV was lost. Meanwhile the call sits out.

var (
	// ErrSpans says that this engine cannot take a prompt's spans, and that trying again will not help.
	ErrSpans = errors.New("the prompt's pictures cannot be computed")
	// ErrNoRowSource says that the KV of a span must be computed, and that the sequence has no RowSource.
	ErrNoRowSource = errors.New("a picture must be computed, and this worker has no way to get its rows")
)

// Span is a run of a prompt's positions whose rows come from a RowSource. Its tokens may be any of the vocabulary.
type Span struct {
	model.Span
	// Hash is part of the prefix key. It must cover all that the rows depend on: the picture, the tile and the encoder.
	Hash paging.SpanHash
}

// RowSource returns the rows of a sequence's span with that index, of HiddenSize values each, and the same bits every time. The
// engine does not change them. It runs on a goroutine of its own, for one span at a time, and must return once ctx ends.
type RowSource func(ctx context.Context, span int) ([]float32, error)

// HiddenSize is the number of values in a given row, and in what Embed returns.
func (e *Engine) HiddenSize() int { return e.model.Hidden }

// SetSpans gives an empty sequence the spans of the prompt that its first call brings, in order. A hand-off carries them.
func (s *Sequence) SetSpans(spans []Span) error {
	var bounds []model.Span
	var hashes []paging.SpanHash
	for _, span := range spans {
		bounds, hashes = append(bounds, span.Span), append(hashes, span.Hash)
	}
	return s.whileIdle(func() error { return s.setSpans(bounds, hashes) })
}

func (s *Sequence) setSpans(spans []model.Span, hashes []paging.SpanHash) error {
	m := s.engine.model
	if len(s.table.Tokens()) > 0 {
		return errors.New("the sequence is not empty")
	}
	if err := m.CheckSpans(spans); err != nil {
		return fmt.Errorf("%w: %w", ErrSpans, err)
	}
	for _, span := range spans {
		switch {
		case s.ticket.Owner.IsLease || s.table.IsPrivate():
			return fmt.Errorf("%w: the KV of a stream may be edited, and so cannot hold pictures", ErrSpans)
		case m.IsBidirectional && span.Rows > model.MaxBidirectionalRows:
			return fmt.Errorf("%w: one has %d rows, and the most is %d", ErrSpans, span.Rows, model.MaxBidirectionalRows)
		case m.IsBidirectional && span.Rows > s.engine.mostChunkRows():
			return fmt.Errorf("%w: %s computes a picture in one chunk, so --prefill-chunk must be at least %d, and it is %d",
				ErrSpans, m.Architecture, span.Rows, s.engine.mostChunkRows())
		}
	}
	s.table.SetSpans(spans, hashes)
	return nil
}

// mostChunkRows is the room in a chunk. A split model normally uses less.
func (e *Engine) mostChunkRows() int {
	return e.partFor(e.info.Budget).Within(e.split.parts, true).PrefillRows
}

// Spans returns those of SetSpans, or of the hand-off.
func (s *Sequence) Spans() (spans []Span) {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for i, span := range s.table.Spans() {
		spans = append(spans, Span{span, s.table.SpanHashes()[i]})
	}
	return spans
}

// SetRowSource says where later calls get the rows of spans. Call it between calls. Without one, a call that needs rows
// fails with ErrNoRowSource, as after its KV was lost to preemption or on the way from another worker.
func (s *Sequence) SetRowSource(source RowSource) { s.rowSource = source }

// givenRows are the rows that a call has fetched. The engine's lock guards them.
type givenRows struct {
	bySpan       [][]float32
	err          error
	waitingSince time.Time // zero unless the call lacks nothing but rows

	isFetching bool
	cancel     context.CancelFunc // of the last fetcher
	fetchers   sync.WaitGroup
	release    func() // of Pictures.Hold; only the fetcher uses it, until the call has ended
}

// fetchedChunks is for how many chunks a call holds rows, so that the next are encoded while one is computed.
const fetchedChunks = 2

// missingSpan returns the first span without rows in the call's next so many chunks, or -1.
func (c *call) missingSpan(chunks int) int {
	from := c.table.Reached()
	for i, span := range c.table.Spans() {
		if c.given.bySpan[i] == nil && span.Overlaps(from, from+chunks*c.sequence.engine.chunkRows) {
			return i
		}
	}
	return -1
}

// awaitsRows reports whether a call that has its pages lacks rows for its next chunk. It has them fetched, and drops those that are done.
func (c *call) awaitsRows() bool {
	g, t := &c.given, c.table
	if len(t.Spans()) == 0 {
		return false
	}
	if g.bySpan == nil {
		g.bySpan = make([][]float32, len(t.Spans()))
	}
	for i, span := range t.Spans() {
		if !span.Overlaps(t.Reached(), t.Reached()+fetchedChunks*c.sequence.engine.chunkRows) {
			g.bySpan[i] = nil
		}
	}
	if !g.isFetching && g.err == nil && c.missingSpan(fetchedChunks) >= 0 {
		ctx, cancel := context.WithCancel(c.ctx)
		g.isFetching, g.cancel = true, cancel
		g.fetchers.Go(func() {
			defer cancel()
			c.fetchRows(ctx)
		})
	}
	return c.timeRowWait()
}

// timeRowWait reports whether rows are missing for the next chunk, and charges the time since they were last found to be.
func (c *call) timeRowWait() (isWaiting bool) {
	c.stopRowWait()
	isWaiting = c.missingSpan(1) >= 0
	if isWaiting && c.table.InPasses() == 0 {
		c.given.waitingSince = time.Now()
	}
	return isWaiting
}

func (c *call) stopRowWait() {
	if since := c.given.waitingSince; !since.IsZero() {
		c.usage.RowWait += time.Since(since)
		c.given.waitingSince = time.Time{}
	}
}

// stopFetching runs when the call ends.
func (c *call) stopFetching() {
	c.stopRowWait()
	if c.given.cancel != nil {
		c.given.cancel()
	}
}

// fetchRows fetches spans until none is missing, one fails, or ctx ends. The loop's next sweep ends a call that has failed.
func (c *call) fetchRows(ctx context.Context) {
	e, g := c.sequence.engine, &c.given
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := c.missingSpan(fetchedChunks); i >= 0 && g.err == nil && ctx.Err() == nil; i = c.missingSpan(fetchedChunks) {
		var rows []float32
		var err error
		values := c.table.Spans()[i].Rows * e.model.Hidden
		e.unlocked(func() {
			if err = c.holdForRows(ctx); err == nil {
				rows, err = c.sequence.rowSource.fetch(ctx, i, values)
			}
		})
		if ctx.Err() != nil {
			break
		}
		g.bySpan[i], g.err = rows, err
		c.timeRowWait()
		e.wake()
	}
	g.isFetching = false
}

// fetch checks the rows, since their KV goes into the prefix cache.
func (source RowSource) fetch(ctx context.Context, span, values int) ([]float32, error) {
	if source == nil {
		return nil, ErrNoRowSource
	}
	rows, err := source(ctx, span)
	switch {
	case err != nil:
		return nil, err
	case len(rows) != values:
		return nil, fmt.Errorf("%w: span %d needs %d values, and its encoder gave %d", ErrSpans, span, values, len(rows))
	case !floats.AreFinite(rows):
		return nil, fmt.Errorf("%w: the encoder gave span %d a value that is not finite", ErrSpans, span)
	}
	return rows, nil
}
