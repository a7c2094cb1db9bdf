package kernels

import (
	"slices"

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
	hasVector bool

	quants       [][]layout.Run // by step
	scales, mins [][]layout.Run // by group
}

// FormatOf returns the format of a ggml type number, if there are kernels for it.
func FormatOf(ggmlType uint32) (*Format, bool) {
	types := layout.Types()
	index := slices.IndexFunc(types, func(t layout.Type) bool { return t.ID == ggmlType })
	if index < 0 {
		return nil, false
	}
	f := &Format{t: types[index], index: index, units: unitsOf(&types[index]), hasVector: canPackVectors()}
	for col := 0; f.isQuantized() && col < f.t.BlockCols; col += layout.StepCols {
		f.quants = append(f.quants, f.t.ByteRuns(f.t.Quant, col))
		if col%f.t.GroupCols == 0 {
			f.scales, f.mins = append(f.scales, f.t.Runs(f.t.Scale, col)), append(f.mins, f.t.Runs(f.t.Min, col))
		}
	}
	return f, true
}

// Formats lists the formats that FormatOf knows.
func Formats() (formats []*Format) {
	for _, t := range layout.Types() {
		f, _ := FormatOf(t.ID)
		formats = append(formats, f)
	}
	return formats
}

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
