// Package disktable reads rows of a table that is too large for memory, and of which a token needs only a few, such as a table of
// n-grams. Nothing is cached. Instead the rows of a whole batch are asked for as soon as they are known, and read beside the
// computation.
//
// One goroutine, the engine loop, calls the methods of [Table] and [Batch]. Err is safe from any goroutine.
package disktable

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels"
)

// Readers is the number of reads under way at once. Each is of one block, so it is their number that makes a disk fast. Like those of
// the expert cache, they need room in GOMAXPROCS.
const Readers = 16

var errHung = errors.New("a read of the n-gram table hangs")

// Shape locates a table in the model file.
type Shape struct {
	Tensor       gguf.Tensor // of columns and rows
	Format       *kernels.Format
	RowsPerToken int
}

// TokenCols is the number of values in a token's rows together. It must be a multiple of kernels.ColsMultiple.
func (s Shape) TokenCols() int { return s.RowsPerToken * s.Tensor.Shape[0] }

func (s Shape) rowBytes() int   { return s.Tensor.Type.RowBytes(s.Tensor.Shape[0]) }
func (s Shape) tokenBytes() int { return s.RowsPerToken * s.rowBytes() }

// BufferBytes is the most memory that a table holds, if its batches have room for so many tokens in all.
func (s Shape) BufferBytes(tokens int) int64 {
	const lookupBytes, valueBytes, indexBytes = 8, 4, 4 + 1
	perToken := s.tokenBytes() + s.RowsPerToken*lookupBytes + s.TokenCols()*valueBytes + indexBytes
	fixed := Readers*store.SpanBufferBytes(s.rowBytes()) + memory.HugePageBytes + 2*kernels.TileRows*s.tokenBytes()
	return int64(tokens)*int64(perToken) + int64(fixed)
}

// Table is an open table and its readers.
type Table struct {
	shape   Shape
	path    string // of the shard that has it
	log     *slog.Logger
	readers *store.Readers
	running sync.WaitGroup

	// Only the engine loop uses these.
	ticker      *time.Ticker
	raw, packed []byte // a tile of tokens
	values      []float32

	progress chan struct{} // has a value once a wait may be over

	mu        sync.Mutex // guards the fields below, and those of each Batch. It is not held during a read.
	work      sync.Cond
	batches   []*Batch
	reading   int    // reads under way
	ended     uint64 // reads so far
	fault     error  // see Err
	hung      error  // likewise
	isStopped bool
	// waitingSince is zero unless a batch holds up compute now.
	waitingSince time.Time
}

// Open starts the readers of a table, and reads none of it. wrap may be nil.
func Open(file *gguf.File, shape Shape, wrap store.Wrap, log *slog.Logger) (*Table, error) {
	opened, err := store.SpanSource(file, shape.rowBytes()).NewReaders(Readers, wrap)
	if err != nil {
		return nil, fmt.Errorf("open the n-gram table: %w", err)
	}
	tileBytes := kernels.TileRows * shape.tokenBytes()
	t := &Table{
		shape: shape, path: file.Shards[gguf.ShardAt(file.Shards, shape.Tensor.Offset)].Path, log: log, readers: opened,
		ticker: time.NewTicker(store.WatchTick), raw: make([]byte, 0, tileBytes), packed: make([]byte, tileBytes),
		progress: make(chan struct{}, 1),
	}
	t.work.L = &t.mu
	for _, reader := range opened.All {
		t.running.Go(func() { t.runReader(reader) })
	}
	return t, nil
}

// Err returns the first read that found the file overwritten or damaged, which only a restart repairs, or else a read that
// hangs, for as long as it does.
func (t *Table) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return cmp.Or(t.fault, t.hung)
}

// Close waits for the reads under way. If one hangs it says so, and leaves the buffers mapped, since the read may yet write to one.
func (t *Table) Close() error {
	t.mu.Lock()
	defer t.ticker.Stop()
	t.isStopped = true
	t.work.Broadcast()
	err := t.await(func() bool { return t.reading == 0 })
	t.mu.Unlock()
	if err != nil {
		return err
	}
	t.running.Wait()
	return t.readers.Close()
}

func (t *Table) runReader(reader *store.Reader) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for !t.isStopped {
		b := t.nextBatch()
		if b == nil {
			t.work.Wait()
			continue
		}
		if r, ok := b.nextRead(); ok {
			t.read(reader, b, r)
		}
		if t.reading == 0 || b.isDone() {
			select {
			case t.progress <- struct{}{}:
			default:
			}
		}
	}
}

// nextBatch returns the batch with the fewest rows left to ask for, so that a decode step overtakes a prompt, or nil.
func (t *Table) nextBatch() (next *Batch) {
	for _, b := range t.batches {
		if left := len(b.unread); left > 0 && (next == nil || left < len(next.unread)) {
			next = b
		}
	}
	return next
}

// read gives up the lock while it waits for the disk. It reads into the reader's own buffer, so a batch can start anew meanwhile.
func (t *Table) read(reader *store.Reader, b *Batch, r read) {
	t.reading++
	t.mu.Unlock()
	rowBytes := t.shape.rowBytes()
	data, err := reader.ReadSpan(t.shape.Tensor.Offset+int64(r.firstRow)*int64(rowBytes), r.rows*rowBytes)
	if err != nil {
		err = fmt.Errorf("read row %d of the n-gram table from %w", r.firstRow, err)
	}
	t.mu.Lock()
	t.reading--
	t.ended++
	b.readEnded(r, data, err)
	if errors.Is(err, checksum.ErrDamaged) || errors.Is(err, store.ErrChanged) {
		t.fault = cmp.Or(t.fault, err)
	}
	if t.hung != nil && t.reading == 0 {
		t.hung = nil
		t.log.Info("reads of the n-gram table answer again")
	}
}

// await gives up the lock until isOver, or until no read has ended for store.ReadTimeout. A read cannot be interrupted, so one
// that hangs keeps its reader.
func (t *Table) await(isOver func() bool) error {
	ended, stalled := t.ended, time.Duration(0)
	t.ticker.Reset(store.WatchTick)
	for t.hung == nil && !isOver() {
		t.mu.Unlock()
		select {
		case <-t.progress:
		case <-t.ticker.C:
			stalled += store.WatchTick
		}
		t.mu.Lock()
		if t.ended != ended {
			ended, stalled = t.ended, 0
		}
		if stalled >= store.ReadTimeout && t.reading > 0 {
			t.hung = fmt.Errorf("%w: %s has not answered for %v; check its disk or mount", errHung, t.path, store.ReadTimeout)
			t.log.Error("no job can run here until a read returns", "error", t.hung)
		}
	}
	return t.hung
}

// decode returns the values of some tokens of data. They are valid until its next call.
func (t *Table) decode(data []byte, tokens []int32) []float32 {
	cols, tokenBytes := t.shape.TokenCols(), t.shape.tokenBytes()
	values := t.values[:0]
	for tile := range slices.Chunk(tokens, kernels.TileRows) {
		t.raw = t.raw[:0]
		for _, token := range tile {
			t.raw = append(t.raw, data[int(token)*tokenBytes:][:tokenBytes]...)
		}
		start := len(values)
		values = values[:start+len(tile)*cols]
		t.shape.Format.Decode(values[start:], t.packed, t.raw, cols)
	}
	return values
}
