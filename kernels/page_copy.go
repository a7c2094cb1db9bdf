package kernels

// CopySlots copies count positions of a head's page, from slot from on, to the slots of another from to on. Where KVQ8 keeps values, all
// three numbers must be even.
func CopySlots(dst []byte, to int, src []byte, from, count int, dims HeadDims) {
	require(dims.storedValue() == 0 || dims.Type == KVF16 || (to|from|count)%2 == 0, "slots share their rows with others")
	for count > 0 {
		inTile := min(count, TileRows-to%TileRows, TileRows-from%TileRows)
		target, source := dims.slot(dst, to), dims.slot(src, from)
		copyLanes(target.key, TileRows, source.key, TileRows, dims.keyRows(), inTile)
		for i := 0; i < dims.storedValue(); i += TileRows {
			copy(target.valueTile(i), source.valueTile(i)[:dims.valueTileBytes(inTile)])
		}
		to, from, count = to+inTile, from+inTile, count-inTile
	}
}

// copyLanes copies the first count numbers of so many rows, which lie a stride apart.
func copyLanes(dst []uint16, dstStride int, src []uint16, srcStride, rows, count int) {
	const block = 4 // the positions that published indexers choose together
	switch {
	case count == dstStride && count == srcStride:
		copy(dst[:rows*count], src)
	case count == 1:
		for row := range rows {
			dst[row*dstStride] = src[row*srcStride]
		}
	case count == block:
		for row := range rows {
			*(*[block]uint16)(dst[row*dstStride:]) = [block]uint16(src[row*srcStride:])
		}
	default:
		for row := range rows {
			copy(dst[row*dstStride:][:count], src[row*srcStride:])
		}
	}
}
