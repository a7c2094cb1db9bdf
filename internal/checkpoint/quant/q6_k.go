package quant

// A Q6_K block holds 16 groups of 16 values, each value being scale*(level - 32):
//
//	128 bytes  the levels' low 4 bits
//	64 bytes   their high 2 bits
//	16 bytes   a signed scale for each group
//	2 bytes    f16 unit of the scales

// q6Place returns the byte and the shift of the low and of the high bits of value i.
func q6Place(i uint) (low, lowShift, high, highShift uint) {
	return i/128*64 + i%64, i % 128 / 64 * 4, 128 + i/128*32 + i%32, i % 128 / 32 * 2
}

func decodeQ6K(dst []float32, src []byte) {
	unit := half(src[208:])
	for i := range uint(256) {
		low, lowShift, high, highShift := q6Place(i)
		q := src[low]>>lowShift&15 | src[high]>>highShift&3<<4
		dst[i] = unit * float32(int8(src[192+i/16])) * float32(int(q)-32)
	}
}

func encodeQ6K(dst []byte, src []float32) {
	var scales [16]float32
	for g := range scales {
		scales[g] = searchQ6Scale(src[g*16:][:16])
	}
	clear(dst)
	putUnit(dst[208:], extreme(scales[:])/-128)
	unit := half(dst[208:])
	for g := range uint(16) {
		s := level(float32(scales[g]*inverse(unit))+128, 255) - 128
		dst[192+g] = byte(s)
		perUnit := inverse(unit * float32(s))
		for i := g * 16; i < g*16+16; i++ {
			q := byte(level(float32(src[i]*perUnit)+32, 63))
			low, lowShift, high, highShift := q6Place(i)
			dst[low] |= q & 15 << lowShift
			dst[high] |= q >> 4 << highShift
		}
	}
}

// searchQ6Scale puts the extreme value at levels around -32, fits a scale to each rounding by
// least squares weighted by the values' magnitude, and keeps the best.
func searchQ6Scale(values []float32) (scale float32) {
	perExtreme := inverse(extreme(values))
	var best float32
	for quarters := 120; quarters <= 132; quarters++ {
		perUnit := float32(-quarters) / 4 * perExtreme
		var wqq, wqv float32
		for _, v := range values {
			q := float32(level(float32(v*perUnit)+32, 63) - 32)
			wq := abs(v) * q
			wqq += float32(wq * q)
			wqv += float32(wq * v)
		}
		s := wqv * inverse(wqq)
		if gain := s * wqv; gain > best { // by how much the fit lowers the squared error
			best, scale = gain, s
		}
	}
	return scale
}
