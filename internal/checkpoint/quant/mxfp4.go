package quant

import "math"

// An MXFP4 block is an exponent, then nibbles as Q4_0 has them. A nibble is a sign and one of eight levels.

var mxfp4Levels = [16]float32{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

func mxfp4Scale(exponent byte) float32 { return float32(math.Ldexp(1, int(exponent)-128)) }

func decodeMXFP4(dst []float32, src []byte) {
	scale := mxfp4Scale(src[0])
	for i, q := range src[1:] {
		dst[i], dst[i+16] = scale*mxfp4Levels[q&15], scale*mxfp4Levels[q>>4]
	}
}

func encodeMXFP4(dst []byte, src []float32) {
	clear(dst)
	if largest := abs(extreme(src)); largest > 0 {
		dst[0] = byte(max(0, min(255, math.Ilogb(float64(largest))+125))) // which puts it between 8 and 16
	}
	scale := mxfp4Scale(dst[0])
	for i, v := range src {
		miss := func(q int) float32 { return abs(float32(scale*mxfp4Levels[q]) - v) }
		nearest := 0
		for q := range mxfp4Levels {
			if miss(q) < miss(nearest) {
				nearest = q
			}
		}
		dst[1+i%16] |= byte(nearest) << (i / 16 * 4)
	}
}
