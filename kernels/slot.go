package kernels

import "unsafe"

// ReadSlot copies the key and then the value in a slot of a head's page to row, as half-precision bits.
func ReadSlot(row []uint16, head []byte, slot int) {
	dim := len(row) / 2
	keys, values := slotOf(head, slot, dim)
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
	keys, values := slotOf(head, slot, dim)
	for i := range dim {
		keys[i*TileRows] = row[i]
	}
	for i := 0; i < dim; i += TileRows {
		copy(values[i*PagePositions:], row[dim+i:][:TileRows])
	}
}

// slotOf returns a head's page from the first number of a slot's key, and from that of its value.
func slotOf(head []byte, slot, dim int) (keys, values []uint16) {
	requireHead(head, dim)
	require(slot >= 0 && slot < PagePositions, "slot is out of range")
	halves := unsafe.Slice((*uint16)(unsafe.Pointer(&head[0])), HeadBytes(dim)/2)
	return halves[slot/TileRows*TileRows*dim+slot%TileRows:], halves[PagePositions*dim+slot*TileRows:]
}
