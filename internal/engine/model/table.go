package model

import (
	"log/slog"
	"math"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/disktable"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/kernels"
)

// TableTensor is the one tensor that is never loaded: a table of n-grams.
const TableTensor = "per_layer_token_embd.weight"

// diskTable is a table that stays on disk. Its rows follow from the tokens, so they are read from the start of a pass.
type diskTable struct {
	// out has a token's rows side by side, for each row of the pass, while the table's layer is computed.
	out device.Buffer

	shape  disktable.Shape
	layer  int
	scale  *numbers
	pick   rowPicker
	rows   []int32 // scratch
	opened *disktable.Table
}

// rowPicker appends the numbers of the rows for a segment's nth token.
type rowPicker func(rows []int32, segment *Segment, nth int) []int32

// diskTable gives the layer being bound a table with rows of cols, at least leastRows of them. A model has at most one.
func (b *binder) diskTable(cols, leastRows, rowsPerToken int, pick rowPicker) *diskTable {
	defer b.outsideLayers()()
	rows := leastRows
	if shape := b.tensors[TableTensor].Shape; len(shape) == 2 {
		rows = max(rows, shape[1])
	}
	tensor := b.take(TableTensor, cols, rows)
	t := &diskTable{
		shape: disktable.Shape{Tensor: tensor, Format: b.formatOf(tensor), RowsPerToken: rowsPerToken},
		layer: b.layer, scale: b.scaleOf(TableTensor, 1), pick: pick,
	}
	if width := rowsPerToken * cols; width%kernels.ColsMultiple != 0 || width > maxWidth {
		b.fail("tensor %s gives a token %d values, and only multiples of %d up to %d are supported",
			tensor.Name, width, kernels.ColsMultiple, maxWidth)
	}
	if len(tensor.Shape) != 2 || rows > math.MaxInt32 {
		b.fail("tensor %s has shape %v, and must have from 2 to %d rows", tensor.Name, tensor.Shape, math.MaxInt32)
	}
	b.scratch(&t.out, "table rows", 1, rowsPerToken*cols)
	b.table = t
	return t
}

// HasTableIn reports whether the model has an n-gram table, and one of these layers reads it.
func (m *Model) HasTableIn(layers Range) bool { return m.table != nil && layers.has(m.table.layer) }

// TableWaiting returns how long a pass that now waits for rows of the n-gram table has done so.
func (m *Model) TableWaiting() time.Duration {
	if m.table == nil || m.table.opened == nil {
		return 0
	}
	return m.table.opened.Waiting()
}

func (m *Model) holdsTable() bool { return m.HasTableIn(m.Range) }

// TableBytes is the size on disk of the n-gram table, or 0 if the range has none.
func (m *Model) TableBytes() int64 {
	if !m.holdsTable() {
		return 0
	}
	return m.table.shape.Tensor.Bytes
}

// OpenTable opens the n-gram table, or returns nil if the range has none. Call it before NewPass, and close the table after the
// last pass. wrap may be nil.
func (m *Model) OpenTable(file *gguf.File, wrap store.Wrap, log *slog.Logger) (_ *disktable.Table, err error) {
	if !m.holdsTable() {
		return nil, nil
	}
	m.table.opened, err = disktable.Open(file, m.table.shape, wrap, log)
	return m.table.opened, err
}

// startTable starts to read the table's rows for a new batch.
func (p *Pass) startTable() {
	if p.tableRows == nil {
		return
	}
	t := p.model.table
	t.rows = t.rows[:0]
	for i := range p.segments {
		for nth := range p.segments[i].Tokens {
			t.rows = t.pick(t.rows, &p.segments[i], nth)
		}
	}
	p.tableRows.Start(t.rows)
}

// awaitTable fills the table's out, if the next layer is the table's.
func (p *Pass) awaitTable() (time.Duration, error) {
	t := p.model.table
	if p.tableRows == nil || p.layer != t.layer || len(p.rows) == 0 {
		return 0, nil
	}
	values, waited, err := p.tableRows.Wait()
	if err != nil {
		return waited, err
	}
	if t.scale != nil {
		for i := range values {
			values[i] *= t.scale.at(0)
		}
	}
	p.model.device.Write(t.out, values)
	return waited, nil
}
