package kernels

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"unsafe"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// PagePositions is the number of positions whose keys and values lie together.
const PagePositions = 64

// KVType is the form in which pages hold keys and values.
type KVType int

const (
	// KVF16 is half precision.
	KVF16 KVType = iota
	// KVQ8 is a byte for each number, in 127ths of a half-precision magnitude. A key has one magnitude for every 32
	// numbers, and a value has one in all.
	KVQ8
	kvTypes
)

func (t KVType) String() string { return [...]string{KVF16: "f16", KVQ8: "q8_0"}[t] }

// ParseKVType is the reverse of String.
func ParseKVType(name string) (KVType, error) {
	for t := range kvTypes {
		if strings.EqualFold(name, t.String()) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("use %s or %s", KVF16, KVQ8)
}

// numberBytes is the size of one number of a key or value.
func (t KVType) numberBytes() int { return [...]int{KVF16: 2, KVQ8: 1}[t] }

// HeadDims are the sizes of a head's keys and of its values, each a multiple of TileRows, and their type.
type HeadDims struct {
	Key, Value int
	Type       KVType
	// IsLatent says that a value is the first numbers of its key, a multiple of 32. A page then holds only the keys.
	IsLatent bool
}

// storedValue is the size of a value that lies apart from its key.
func (d HeadDims) storedValue() int {
	if d.IsLatent {
		return 0
	}
	return d.Value
}

// Bytes is the size of one head in a page: its keys and then its values. Both lie in tiles, whose rows have 16 lanes of two
// bytes. In a tile of keys a lane is a position. In a tile of values a lane is one of 16 numbers, and the rows are the positions.
//
// In KVQ8, a lane has two neighbouring numbers of a key, or one number of two neighbouring positions' values. Each group of a
// key comes after its magnitude, and the value's magnitude after the last group.
//
// A narrow head has room for only its page's first positions, a multiple of
// TileRows. It is shorter in proportion, and that length is how the kernels know it.
func (d HeadDims) Bytes() int { return PagePositions * d.positionBytes() }

func (d HeadDims) positionBytes() int { return 2*d.keyRows() + d.storedValue()*d.Type.numberBytes() }

// keyRows is the number of rows in a tile of keys.
func (d HeadDims) keyRows() int {
	if d.Type == KVF16 {
		return d.Key
	}
	rows := d.Key/2 + round.Pieces(d.Key, layout.KeyGroup)
	if !d.IsLatent {
		rows++ // for the value's magnitude
	}
	return rows
}

// Runs returns the sizes of the parts of a head, in their order. Each part holds its positions in order, so a narrow head is
// the same share of each, from its start.
func (d HeadDims) Runs() []int {
	values := slices.Repeat([]int{d.valueTileBytes(PagePositions)}, d.storedValue()/TileRows)
	return append([]int{2 * PagePositions * d.keyRows()}, values...)
}

func (d HeadDims) valueTileBytes(width int) int { return width * TileRows * d.Type.numberBytes() }

// Halves yields the ranges of a head's bytes that hold half-precision numbers. Any other byte is valid as it is.
func (d HeadDims) Halves() iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		if d.Type == KVF16 {
			yield(0, d.Bytes())
			return
		}
		rows := d.keyRows()
		for row := range PagePositions / TileRows * rows {
			isMagnitude := row%rows%groupRows == 0 || row%rows == rows-1 && !d.IsLatent
			if isMagnitude && !yield(row*layout.StepBytes, (row+1)*layout.StepBytes) {
				return
			}
		}
	}
}

// width returns how many positions a head has room for, which must be at least so many.
func (d HeadDims) width(head []byte, least int) int {
	require(d.Key > 0 && d.Value > 0 && (d.Key|d.Value)%TileRows == 0, "head has a wrong size")
	if len(head) >= d.Bytes() {
		return PagePositions
	}
	tileBytes := TileRows * d.positionBytes()
	width := len(head) / tileBytes * TileRows
	require(len(head)%tileBytes == 0 && width >= least, "head has a wrong size")
	return width
}

// slot is one position in a head's page.
type slot struct {
	key       []uint16 // row i of its lane is key[i*TileRows]
	value     []byte   // from its first number on; numbers of one tile are two bytes apart
	tileBytes int      // of the values
}

func (d HeadDims) slot(head []byte, index int) slot {
	require(index >= 0 && index < PagePositions, "slot is out of range")
	width, perRow := d.width(head, index+1), 2/d.Type.numberBytes()
	keys, values := head[:2*width*d.keyRows()], head[2*width*d.keyRows():width*d.positionBytes()]
	s := slot{key: asHalves(keys)[index/TileRows*TileRows*d.keyRows()+index%TileRows:]}
	if !d.IsLatent {
		s.value, s.tileBytes = values[index/perRow*layout.StepBytes+index%perRow:], d.valueTileBytes(width)
	}
	return s
}

// valueTile returns the slot's value from number i on, which starts a tile.
func (s slot) valueTile(i int) []byte { return s.value[i/TileRows*s.tileBytes:] }

// StoreKV puts a position's key and value into a slot of a head's page. The bytes depend on no other position.
// A latent head takes no value.
func (c *Core) StoreKV(head []byte, index int, dims HeadDims, key, value []float32) {
	require(len(key) == dims.Key && len(value) == dims.storedValue(), "key or value has a wrong size")
	s := dims.slot(head, index)
	if dims.Type == KVQ8 {
		s.quantize(key, value)
		return
	}
	var rounded [TileRows]uint16
	for i := 0; i < len(key); i += TileRows {
		c.halves(rounded[:], key[i:i+TileRows])
		for j, half := range rounded {
			s.key[(i+j)*TileRows] = half
		}
	}
	for i := 0; i < len(value); i += TileRows {
		c.halves(asHalves(s.valueTile(i))[:TileRows], value[i:i+TileRows])
	}
}

// ClearKV zeroes the slots of a head's page from first on.
func ClearKV(head []byte, first int, dims HeadDims) {
	require(first >= 0 && first <= PagePositions, "slot is out of range")
	s, width, rows := dims.slot(head, 0), dims.width(head, 1), dims.keyRows()
	for row := first / TileRows * rows; row < width/TileRows*rows; row++ {
		clear(s.key[row*TileRows:][max(0, first-row/rows*TileRows):TileRows])
	}
	wholeRows := round.Up(min(first, width), 2/dims.Type.numberBytes())
	for i := 0; i < dims.storedValue(); i += TileRows {
		tile := s.valueTile(i)[:s.tileBytes]
		clear(tile[dims.valueTileBytes(wholeRows):])
		for lane := 0; first < wholeRows && lane < TileRows; lane++ { // first shares its row with the position before it
			tile[first/2*layout.StepBytes+2*lane+1] = 0
		}
	}
}

// ReadSlot copies the key and then the value in a slot of a head's page to row, as half-precision bits.
// The two must have one size.
func ReadSlot(row []uint16, head []byte, index int, t KVType) {
	dim := len(row) / 2
	s := HeadDims{Key: dim, Value: dim, Type: t}.slot(head, index)
	if t == KVQ8 {
		s.dequantize(row[:dim], row[dim:])
		return
	}
	for i := range dim {
		row[i] = s.key[i*TileRows]
	}
	for i := 0; i < dim; i += TileRows {
		copy(row[dim+i:][:TileRows], asHalves(s.valueTile(i)))
	}
}

// WriteSlot is the reverse of ReadSlot. A row that was read is stored as it was before.
func WriteSlot(head []byte, index int, t KVType, row []uint16) {
	dim := len(row) / 2
	s := HeadDims{Key: dim, Value: dim, Type: t}.slot(head, index)
	if t == KVQ8 {
		var floats [2 * MaxHeadDim]float32
		for i, half := range row {
			floats[i] = fromHalf(half)
		}
		s.quantize(floats[:dim], floats[dim:2*dim])
		return
	}
	for i := range dim {
		s.key[i*TileRows] = row[i]
	}
	for i := 0; i < dim; i += TileRows {
		copy(asHalves(s.valueTile(i)), row[dim+i:][:TileRows])
	}
}

func asHalves(b []byte) []uint16 {
	return unsafe.Slice((*uint16)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/2)
}
