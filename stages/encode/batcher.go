package encode

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/stages"
)

// piece is as many of a job's next inputs as one pass takes. A job has one at a time, so a large job holds up no small one.
type piece struct {
	inputs   []encoder.Input
	tokens   int
	isQueued bool
	priority int
	made     time.Time
	began    atomic.Pointer[time.Time] // its pass; once that is done, later by the time in which others had the cores

	// These are set before done is closed.
	done               chan struct{}
	results            [][]float32
	err                error
	batchID, batchSize int
}

func newPiece(task *stages.Task, inputs []encoder.Input, mostTokens int) *piece {
	p := &piece{isQueued: task.Origin().Queued, priority: task.Job().Priority, made: time.Now(), done: make(chan struct{})}
	for i, input := range inputs {
		if i > 0 && p.tokens+len(input.Tokens) > mostTokens {
			break
		}
		p.inputs, p.tokens = inputs[:i+1], p.tokens+len(input.Tokens)
	}
	return p
}

// waited returns how long the piece has waited for its pass.
func (p *piece) waited() time.Duration {
	if began := p.began.Load(); began != nil {
		return began.Sub(p.made)
	}
	return time.Since(p.made)
}

func compareRank(a, b *piece) int {
	switch {
	case a.isQueued == b.isQueued:
		return cmp.Compare(a.priority, b.priority)
	case a.isQueued:
		return +1
	}
	return -1
}

// batcher puts the pieces of several jobs into one pass. It has no goroutine: one of the jobs that wait runs the next pass.
type batcher struct {
	model *encoder.Text
	pool  *encoder.Pool
	// Whoever has filled busy owns the model, the pool and passes.
	busy   chan struct{}
	passes int

	mu      sync.Mutex
	waiting []*piece
}

// encode returns when the piece has its results, or ctx has ended.
func (b *batcher) encode(ctx context.Context, p *piece) error {
	b.mu.Lock()
	b.waiting = append(b.waiting, p)
	b.mu.Unlock()
	for ctx.Err() == nil {
		select {
		case <-p.done:
			return p.err
		case <-ctx.Done():
		case b.busy <- struct{}{}:
			b.runPass(context.WithoutCancel(ctx), p) // a pass is brief, and others wait for it
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(other *piece) bool { return other == p })
	return context.Cause(ctx)
}

// runPass computes the best pieces, unless the caller's own is done. It empties busy.
func (b *batcher) runPass(ctx context.Context, own *piece) {
	defer func() { <-b.busy }()
	select {
	case <-own.done:
		return
	default:
	}
	batch, began := b.take(), time.Now()
	var inputs []encoder.Input
	for _, p := range batch {
		inputs = append(inputs, p.inputs...)
		p.began.Store(&began)
	}
	var results [][]float32
	waited, err := b.pool.Run(func() (err error) {
		results, err = b.model.Encode(ctx, b.pool, inputs)
		return err
	})
	b.passes++
	for _, p := range batch {
		p.began.Store(new(began.Add(waited)))
		p.err, p.batchID, p.batchSize = err, b.passes, len(batch)
		if err == nil {
			p.results, results = results[:len(p.inputs)], results[len(p.inputs):]
		}
		close(p.done)
	}
}

// take removes the pieces of the next pass, by rank and then by age.
func (b *batcher) take() []*piece {
	b.mu.Lock()
	defer b.mu.Unlock()
	slices.SortStableFunc(b.waiting, compareRank)
	count, tokens := 1, b.waiting[0].tokens
	for ; count < len(b.waiting) && tokens+b.waiting[count].tokens <= b.model.PassTokens(); count++ {
		tokens += b.waiting[count].tokens
	}
	batch := slices.Clone(b.waiting[:count])
	b.waiting = slices.Delete(b.waiting, 0, count)
	return batch
}
