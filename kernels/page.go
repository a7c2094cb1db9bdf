package kernels

import (
	"slices"
	"unsafe"
)

// HeadDims are the sizes of a head's keys and of its values. Each is a multiple of TileRows.
type HeadDims struct{ Key, Value int }

// Bytes is the size of one head in a page: its keys and then its values. Both are packed F16 matrices, the keys
// with a row for each position, and the values with a column for each.
//
// A narrow head has room for only its page's first positions, a multiple of
// TileRows. It is shorter in proportion, and that length is how the kernels know it.
func (d HeadDims) Bytes() int { return 2 * PagePositions * (d.Key + d.Value) }

// Runs returns the sizes of the parts of a head, in their order. Each part holds its positions in order, so a narrow head is
// the same share of each, from its start.
func (d HeadDims) Runs() []int {
	return append([]int{2 * PagePositions * d.Key}, slices.Repeat([]int{2 * PagePositions * TileRows}, d.Value/TileRows)...)
}

// width returns how many positions a head has room for, which must be at least so many.
func (d HeadDims) width(head []byte, least int) int {
	require(d.Key > 0 && d.Value > 0 && (d.Key|d.Value)%TileRows == 0, "head has a wrong size")
	if len(head) >= d.Bytes() {
		return PagePositions
	}
	tileBytes := 2 * TileRows * (d.Key + d.Value)
	width := len(head) / tileBytes * TileRows
	require(len(head)%tileBytes == 0 && width >= least, "head has a wrong size")
	return width
}

// slot returns a head's page from the first number of a slot's key, and from that of its value. Number i of the
// key is keys[i*TileRows]. The value lies in runs of TileRows, and the run from number i on at values[i*width].
func (d HeadDims) slot(head []byte, slot int) (keys, values []uint16, width int) {
	require(slot >= 0 && slot < PagePositions, "slot is out of range")
	width = d.width(head, slot+1)
	halves := unsafe.Slice((*uint16)(unsafe.Pointer(&head[0])), width*(d.Key+d.Value))
	return halves[slot/TileRows*TileRows*d.Key+slot%TileRows:], halves[width*d.Key+slot*TileRows:], width
}

// StoreKV puts a position's key and value into slot of a head's page.
func (c *Core) StoreKV(head []byte, slot int, key, value []float32) {
	keys, values, width := HeadDims{len(key), len(value)}.slot(head, slot)
	var rounded [TileRows]uint16
	for i := 0; i < len(key); i += TileRows {
		c.halves(rounded[:], key[i:i+TileRows])
		for j, half := range rounded {
			keys[(i+j)*TileRows] = half
		}
	}
	for i := 0; i < len(value); i += TileRows {
		c.halves(values[i*width:][:TileRows], value[i:i+TileRows])
	}
}

// ClearKV zeroes the slots of a head's page from first on.
func ClearKV(head []byte, first int, dims HeadDims) {
	require(first >= 0 && first <= PagePositions, "slot is out of range")
	keys, values, width := dims.slot(head, 0)
	for row := first / TileRows * dims.Key; row < width/TileRows*dims.Key; row++ {
		clear(keys[row*TileRows:][max(0, first-row/dims.Key*TileRows):TileRows])
	}
	for i := 0; i < dims.Value; i += TileRows {
		clear(values[i*width:][min(first, width)*TileRows : width*TileRows])
	}
}

// ReadSlot copies the key and then the value in a slot of a head's page to row, as half-precision bits.
// The two must have one size.
func ReadSlot(row []uint16, head []byte, slot int) {
	dim := len(row) / 2
	keys, values, width := HeadDims{dim, dim}.slot(head, slot)
	for i := range dim {
		row[i] = keys[i*TileRows]
	}
	for i := 0; i < dim; i += TileRows {
		copy(row[dim+i:][:TileRows], values[i*width:])
	}
}

// WriteSlot is the reverse of ReadSlot.
func WriteSlot(head []byte, slot int, row []uint16) {
	dim := len(row) / 2
	keys, values, width := HeadDims{dim, dim}.slot(head, slot)
	for i := range dim {
		keys[i*TileRows] = row[i]
	}
	for i := 0; i < dim; i += TileRows {
		copy(values[i*width:], row[dim+i:][:TileRows])
	}
}
