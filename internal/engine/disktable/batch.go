package disktable

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/experts/store"
)

// Batch is the rows of one forward pass. It can be used again and again.
type Batch struct {
	table *Table

	lookups   []lookup // sorted, so that those of a row are neighbours, and the disk is read from front to back
	unread    []lookup // the end of lookups, which no reader has taken
	data      []byte   // by place, as in the file
	tokens    []int32  // that the pass still has
	isDropped []bool   // by token

	started uint64 // how often; a read for an earlier start is ignored
	reading int    // reads under way for this start
	err     error
}

// lookup has a row of the table in its high half, and in its low half the place that wants it: token × Shape.RowsPerToken + i.
type lookup uint64

func (l lookup) row() int   { return int(l >> 32) }
func (l lookup) place() int { return int(uint32(l)) }

// read is a run of rows, and the look-ups that it serves.
type read struct {
	firstRow, rows int
	lookups        []lookup
	started        uint64
}

// NewBatch returns a batch with room for so many tokens.
func (t *Table) NewBatch(tokens int) *Batch {
	b := &Batch{
		table: t, lookups: make([]lookup, 0, tokens*t.shape.RowsPerToken), data: make([]byte, tokens*t.shape.tokenBytes()),
		tokens: make([]int32, 0, tokens), isDropped: make([]bool, tokens),
	}
	if count := tokens * t.shape.TokenCols(); count > len(t.values) {
		t.values = make([]float32, count)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.batches = append(t.batches, b)
	return b
}

// Start begins to read rows, which has Shape.RowsPerToken for each token, and gives up what the batch was reading before.
func (b *Batch) Start(rows []int32) {
	t := b.table
	t.mu.Lock()
	defer t.mu.Unlock()
	b.started++
	b.lookups, b.tokens, b.reading, b.err = b.lookups[:0], b.tokens[:0], 0, t.hung
	clear(b.isDropped)
	for token := range len(rows) / t.shape.RowsPerToken {
		b.tokens = append(b.tokens, int32(token))
	}
	for place, row := range rows {
		if row < 0 || int(row) >= t.shape.Tensor.Shape[1] {
			b.err = fmt.Errorf("tensor %s has no row %d", t.shape.Tensor.Name, row)
		}
		b.lookups = append(b.lookups, lookup(row)<<32|lookup(place))
	}
	slices.Sort(b.lookups)
	b.unread = b.lookups
	if b.err != nil {
		b.unread = nil
	}
	t.work.Broadcast()
}

// Keep drops all tokens but those at the given ascending indexes. Rows that only the others need are not read any more.
func (b *Batch) Keep(kept []int32) {
	b.table.mu.Lock()
	defer b.table.mu.Unlock()
	for _, token := range b.tokens {
		b.isDropped[token] = true
	}
	for i, index := range kept {
		b.tokens[i] = b.tokens[index]
		b.isDropped[b.tokens[i]] = false
	}
	b.tokens = b.tokens[:len(kept)]
}

// Wait returns Shape.TokenCols values for each token, and how long it stood idle for them. They are valid until the next Wait of any
// batch of the table.
func (b *Batch) Wait() (values []float32, waited time.Duration, err error) {
	t := b.table
	t.mu.Lock()
	if !b.isDone() {
		t.waitingSince = time.Now()
		b.fail(t.await(b.isDone))
		waited, t.waitingSince = time.Since(t.waitingSince), time.Time{}
	}
	err = b.err
	t.mu.Unlock()
	if err != nil {
		return nil, waited, err
	}
	return t.decode(b.data, b.tokens), waited, nil // No reader writes to a batch that is done.
}

// Waiting returns how long a Wait that is under way has stood idle. It may be called beside the engine's loop.
func (t *Table) Waiting() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waitingSince.IsZero() {
		return 0
	}
	return time.Since(t.waitingSince)
}

func (b *Batch) isDone() bool { return b.err != nil || len(b.unread) == 0 && b.reading == 0 }

func (b *Batch) fail(err error) {
	if err != nil {
		b.err, b.unread = cmp.Or(b.err, err), nil
	}
}

func (b *Batch) isWanted(l lookup) bool { return !b.isDropped[l.place()/b.table.shape.RowsPerToken] }

// nextRead takes the next row that is still wanted, with all that lie in the same blocks of the file.
func (b *Batch) nextRead() (r read, ok bool) {
	first := slices.IndexFunc(b.unread, b.isWanted)
	if first < 0 {
		b.unread = nil
		return r, false
	}
	shape, rest := b.table.shape, b.unread[first:]
	endOf := func(l lookup) int64 { return shape.Tensor.Offset + int64(l.row()+1)*int64(shape.rowBytes()) }
	count := 1
	for end := store.BlockEnd(endOf(rest[0])); count < len(rest) && endOf(rest[count]) <= end; {
		count++
	}
	b.unread = rest[count:]
	b.reading++
	return read{rest[0].row(), rest[count-1].row() - rest[0].row() + 1, rest[:count], b.started}, true
}

func (b *Batch) readEnded(r read, data []byte, err error) {
	if r.started != b.started {
		return
	}
	b.reading--
	if err != nil {
		if slices.ContainsFunc(r.lookups, b.isWanted) {
			b.fail(err)
		}
		return
	}
	rowBytes := b.table.shape.rowBytes()
	for _, l := range r.lookups {
		copy(b.data[l.place()*rowBytes:][:rowBytes], data[(l.row()-r.firstRow)*rowBytes:])
	}
}
