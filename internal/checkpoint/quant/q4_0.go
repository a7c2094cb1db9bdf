package quant

// A Q4_0 block is an f16 scale, then 16 bytes. Their low nibbles are values 0 to 15 and their
// high nibbles values 16 to 31, each plus 8.

func decodeQ4_0(dst []float32, src []byte) {
	scale := half(src)
	for i, q := range src[2:] {
		dst[i] = scale * float32(int(q&15)-8)
		dst[i+16] = scale * float32(int(q>>4)-8)
	}
}

func encodeQ4_0(dst []byte, src []float32) {
	scale := extreme(src) / -8 // the negative side has one level more
	putHalf(dst, scale)
	perUnit := inverse(scale)
	nibble := func(v float32) byte { return byte(min(15, truncate(float32(v*perUnit)+8.5))) }
	for i := range 16 {
		dst[2+i] = nibble(src[i]) | nibble(src[i+16])<<4
	}
}
