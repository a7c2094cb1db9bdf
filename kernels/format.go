package kernels

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	// TileRows is the number of rows that a packed matrix interleaves.
	TileRows = layout.TileRows
	// ColsMultiple divides the number of columns of every matrix.
	ColsMultiple = layout.PieceCols
	// MaxInputCols is the largest Format.InputCols.
	MaxInputCols = 256
	// LayoutVersion changes whenever Pack's output does, so that stored copies can be told apart.
	LayoutVersion = 1
)

// Format is a weight type that the kernels compute with.
type Format struct {
	t         layout.Type
	index     int // in layout.Types
	units     []unit
	exchanges []exchange
	hasVector bool

	// Where the fields lie, by step, by group or by entry of the codebook.
	quants                  [][]layout.Run
	factors, scales, mins   [][]layout.Run
	indices, signs, lowered [][]layout.Run
	impliesSign             bool
}

// formats are made once, so that all matrices of a type share one codebook in the caches.
var formats = sync.OnceValue(func() (all []*Format) {
	for index, t := range layout.Types() {
		all = append(all, newFormat(t, index))
	}
	return all
})

func newFormat(t layout.Type, index int) *Format {
	f := &Format{t: t, index: index, units: unitsOf(&t), exchanges: exchangesFor(t.Transposed.Width), hasVector: canPackVectors()}
	every := func(cols int, runs func(func(int) layout.Field, int) []layout.Run, field func(int) layout.Field) (all [][]layout.Run) {
		for col := 0; field != nil && col < t.BlockCols; col += cols {
			all = append(all, runs(field, col))
		}
		return all
	}
	f.quants, f.factors = every(layout.StepCols, t.ByteRuns, t.Quant), every(t.DCols(), t.Runs, t.Factor)
	f.scales, f.mins = every(t.GroupCols, t.Runs, t.Scale), every(t.GroupCols, t.Runs, t.Min)
	if book := t.Codebook; book != nil {
		f.indices, f.lowered = every(book.Cols, t.Runs, book.Index), every(book.Cols, t.Runs, book.Lowered)
		f.signs, f.impliesSign = every(layout.SignCols, t.Runs, book.Signs), book.ImpliesSign()
	}
	return f
}

// FormatOf returns the format of a ggml type number, if there are kernels for it.
func FormatOf(ggmlType uint32) (*Format, bool) {
	index := slices.IndexFunc(formats(), func(f *Format) bool { return f.t.ID == ggmlType })
	if index < 0 {
		return nil, false
	}
	return formats()[index], true
}

// Formats lists the formats that FormatOf knows.
func Formats() []*Format { return slices.Clone(formats()) }

// FormatNames lists the names of Formats.
func FormatNames() (names []string) {
	for _, f := range Formats() {
		names = append(names, f.String())
	}
	return names
}

// String returns the type's name in GGUF.
func (f *Format) String() string { return f.t.Name }

// SameInput reports whether input that was prepared for f serves other too.
func (f *Format) SameInput(other *Format) bool {
	return f.index == other.index || !f.isQuantized() && !other.isQuantized()
}

// InputCols is the number of activations that are prepared together. It divides the columns of every matrix
// of this format.
func (f *Format) InputCols() int { return max(f.t.BlockCols, ColsMultiple) }

func (f *Format) isQuantized() bool { return f.t.Float == layout.Quantized }

func (f *Format) rowBytes(cols int) int { return cols / f.t.BlockCols * f.t.BlockBytes }

func (f *Format) requireCols(cols int) {
	require(cols > 0 && cols%ColsMultiple == 0 && cols%f.t.BlockCols == 0, "columns are not whole blocks")
}

func tiles(rows int) int { return round.Pieces(rows, TileRows) }

// PackedBytes is the size of a packed matrix: that in the file, with the rows rounded up to whole tiles.
func (f *Format) PackedBytes(rows, cols int) int { return tiles(rows) * TileRows * f.rowBytes(cols) }
