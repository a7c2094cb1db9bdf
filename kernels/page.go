package kernels

import "unsafe"

// HeadDims are the sizes of a head's keys and of its values. Each is a multiple of TileRows.
type HeadDims struct{ Key, Value int }

// Bytes is the size of one head in a page: its keys and then its values. Both are packed F16 matrices, the keys
// with a row for each position, and the values with a column for each.
func (d HeadDims) Bytes() int { return 2 * PagePositions * (d.Key + d.Value) }

func (d HeadDims) require(head []byte) {
	require(d.Key > 0 && d.Value > 0 && (d.Key|d.Value)%TileRows == 0 && len(head) >= d.Bytes(), "head has a wrong size")
}

// slot returns a head's page from the first number of a slot's key, and from that of its value. Number i of the
// key is keys[i*TileRows]. The value lies in runs of TileRows, and the run from number i on at values[i*PagePositions].
func (d HeadDims) slot(head []byte, slot int) (keys, values []uint16) {
	d.require(head)
	require(slot >= 0 && slot < PagePositions, "slot is out of range")
	halves := unsafe.Slice((*uint16)(unsafe.Pointer(&head[0])), d.Bytes()/2)
	return halves[slot/TileRows*TileRows*d.Key+slot%TileRows:], halves[PagePositions*d.Key+slot*TileRows:]
}

// StoreKV puts a position's key and value into slot of a head's page.
func (c *Core) StoreKV(head []byte, slot int, key, value []float32) {
	keys, values := HeadDims{len(key), len(value)}.slot(head, slot)
	var rounded [TileRows]uint16
	for i := 0; i < len(key); i += TileRows {
		c.halves(rounded[:], key[i:i+TileRows])
		for j, half := range rounded {
			keys[(i+j)*TileRows] = half
		}
	}
	for i := 0; i < len(value); i += TileRows {
		c.halves(values[i*PagePositions:][:TileRows], value[i:i+TileRows])
	}
}

// ClearKV zeroes the slots of a head's page from first on.
func ClearKV(head []byte, first int, dims HeadDims) {
	require(first >= 0 && first <= PagePositions, "slot is out of range")
	keys, values := dims.slot(head, 0)
	for row := first / TileRows * dims.Key; row < PagePositions/TileRows*dims.Key; row++ {
		clear(keys[row*TileRows:][max(0, first-row/dims.Key*TileRows):TileRows])
	}
	for i := 0; i < dims.Value; i += TileRows {
		clear(values[i*PagePositions:][first*TileRows : PagePositions*TileRows])
	}
}

// ReadSlot copies the key and then the value in a slot of a head's page to row, as half-precision bits.
// The two must have one size.
func ReadSlot(row []uint16, head []byte, slot int) {
	dim := len(row) / 2
	keys, values := HeadDims{dim, dim}.slot(head, slot)
	for i := range dim {
		row[i] = keys[i*TileRows]
	}
	for i := 0; i < dim; i += TileRows {
		copy(row[dim+i:][:TileRows], values[i*PagePositions:])
	}
}

// WriteSlot is the reverse of ReadSlot.
func WriteSlot(head []byte, slot int, row []uint16) {
	dim := len(row) / 2
	keys, values := HeadDims{dim, dim}.slot(head, slot)
	for i := range dim {
		keys[i*TileRows] = row[i]
	}
	for i := 0; i < dim; i += TileRows {
		copy(values[i*PagePositions:], row[dim+i:][:TileRows])
	}
}
