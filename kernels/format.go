package kernels

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	// TileRows is the number of rows that a packed matrix interleaves.
	TileRows = layout.TileRows
	// ColsMultiple divides the number of columns of every matrix.
	ColsMultiple = layout.InputCols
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

// unit is count neighbouring pieces of a block, of size bytes each, that are interleaved alike.
type unit struct{ offset, size, count int }

// FormatOf returns the format of a ggml type number, if there are kernels for it.
func FormatOf(ggmlType uint32) (*Format, bool) {
	types := layout.Types()
	index := slices.IndexFunc(types, func(t layout.Type) bool { return t.ID == ggmlType })
	if index < 0 {
		return nil, false
	}
	f := &Format{t: types[index], index: index, hasVector: canPackVectors()}
	for offset := 0; offset < f.t.BlockBytes; {
		_, size := f.t.Unit(offset)
		if last := len(f.units) - 1; last >= 0 && f.units[last].size == size {
			f.units[last].count++
		} else {
			f.units = append(f.units, unit{offset, size, 1})
		}
		offset += size
	}
	for col := 0; f.isQuantized() && col < f.t.BlockCols; col += layout.StepCols {
		f.quants = append(f.quants, f.t.StepRuns(col))
		if col%f.t.GroupCols == 0 {
			f.scales, f.mins = append(f.scales, f.t.Runs(f.t.Scale, col)), append(f.mins, f.t.Runs(f.t.Min, col))
		}
	}
	return f, true
}

// FormatNames lists the weight types that FormatOf knows.
func FormatNames() (names []string) {
	for _, t := range layout.Types() {
		names = append(names, t.Name)
	}
	return names
}

// String returns the type's name in GGUF.
func (f *Format) String() string { return f.t.Name }

// SameInput reports whether input that was prepared for f serves other too.
func (f *Format) SameInput(other *Format) bool {
	return f.index == other.index || !f.isQuantized() && !other.isQuantized()
}

func (f *Format) isQuantized() bool { return f.t.Float == layout.Quantized }

func (f *Format) rowBytes(cols int) int { return cols / f.t.BlockCols * f.t.BlockBytes }

func (f *Format) requireCols(cols int) {
	require(cols > 0 && cols%ColsMultiple == 0 && cols%f.t.BlockCols == 0, "columns are not whole blocks")
}

func tiles(rows int) int { return round.Pieces(rows, TileRows) }

// PackedBytes is the size of a packed matrix: that in the file, with the rows rounded up to whole tiles.
func (f *Format) PackedBytes(rows, cols int) int { return tiles(rows) * TileRows * f.rowBytes(cols) }

// Pack puts a matrix from a GGUF file into the kernels' layout. Any run of whole tiles can be packed on
// its own. dst and src must not overlap.
func (f *Format) Pack(dst, src []byte, rows, cols int) {
	f.requireCols(cols)
	rowBytes := f.rowBytes(cols)
	require(len(src) >= rows*rowBytes && len(dst) >= f.PackedBytes(rows, cols), "matrix is too short to pack")
	for row := 0; row < rows; row += TileRows {
		tile := dst[row*rowBytes:][:TileRows*rowBytes]
		present := min(TileRows, rows-row)
		if present < TileRows {
			clear(tile)
		}
		for _, u := range f.units {
			f.interleave(tile, src[row*rowBytes:][:present*rowBytes], rowBytes, u)
		}
		for block := 0; f.t.Transposed != 0 && block < rowBytes; block += f.t.BlockBytes {
			transposeBits(tile[(block+f.t.Transposed)*TileRows:][:4*TileRows])
		}
	}
}

// interleave moves one unit of every block of a tile.
func (f *Format) interleave(tile, rows []byte, rowBytes int, u unit) {
	blockBytes := f.t.BlockBytes
	useVectors := f.hasVector && len(rows) == len(tile)
	if useVectors && u.size == 2 && 2*u.count == blockBytes {
		interleaveHalvesVector(&tile[0], &rows[0], rowBytes)
		return
	}
	if quads := u.count / 4; useVectors && u.size == 4 && quads > 0 {
		interleaveVector(&tile[u.offset*TileRows], &rows[u.offset], rowBytes, blockBytes, rowBytes/blockBytes, quads)
		u = unit{u.offset + 16*quads, 4, u.count % 4}
	}
	switch u.size {
	case 1:
		interleavePlain[uint8](tile, rows, rowBytes, blockBytes, u)
	case 2:
		interleavePlain[uint16](tile, rows, rowBytes, blockBytes, u)
	default:
		interleavePlain[uint32](tile, rows, rowBytes, blockBytes, u)
	}
}

// transposeBits moves bit c of each 32-bit unit to bit c/4 of byte c%4, two units at a time. That is a
// rotation of the five bits of c, made of four exchanges between two of them.
func transposeBits(units []byte) {
	exchange := func(x, mask uint64, distance int) uint64 {
		differing := (x>>distance ^ x) & mask
		return x ^ differing ^ differing<<distance
	}
	for ; len(units) > 0; units = units[8:] {
		x := exchange(binary.LittleEndian.Uint64(units), 0x0a0a0a0a_0a0a0a0a, 3)
		x = exchange(x, 0x00cc00cc_00cc00cc, 6)
		x = exchange(x, 0x0000f0f0_0000f0f0, 12)
		binary.LittleEndian.PutUint64(units, exchange(x, 0x0000ff00_0000ff00, 8))
	}
}

func interleavePlain[T uint8 | uint16 | uint32](tile, rows []byte, rowBytes, blockBytes int, u unit) {
	present := len(rows) / rowBytes
	for piece := u.offset; piece < u.offset+u.count*u.size; piece += u.size {
		for offset := piece; offset < rowBytes; offset += blockBytes {
			from, to := unsafe.Pointer(&rows[offset]), (*[TileRows]T)(unsafe.Pointer(&tile[offset*TileRows]))
			for row := range to[:present] {
				to[row] = *(*T)(unsafe.Add(from, row*rowBytes))
			}
		}
	}
}
