package quant

import "encoding/binary"

// A Q5_0 block is an f16 scale, the fifth bits of its 32 values, and their low nibbles as Q4_0 has
// them. Each value is stored plus 16.

func decodeQ5_0(dst []float32, src []byte) {
	scale, fifth := half(src), binary.LittleEndian.Uint32(src[2:])
	for i := range dst {
		nibble := src[6+i%16] >> (i / 16 * 4) & 15
		dst[i] = scale * float32(int(nibble)+int(fifth>>i&1)<<4-16)
	}
}

func encodeQ5_0(dst []byte, src []float32) {
	scale := extreme(src) / -16 // the negative side has one level more
	clear(dst)
	putHalf(dst, scale)
	perUnit := inverse(scale)
	for i, v := range src {
		q := byte(min(31, truncate(float32(v*perUnit)+16.5)))
		dst[2+i/8] |= q >> 4 << (i % 8)
		dst[6+i%16] |= q & 15 << (i / 16 * 4)
	}
}
