package quant

import "math"

// A Q8_0 block is an f16 scale, then 32 signed bytes.

func decodeQ8_0(dst []float32, src []byte) {
	scale := half(src)
	for i, q := range src[2:] {
		dst[i] = scale * float32(int8(q))
	}
}

func encodeQ8_0(dst []byte, src []float32) {
	scale := abs(extreme(src)) / 127
	putHalf(dst, scale)
	perUnit := inverse(scale)
	if perUnit > math.MaxFloat32 { // Go leaves the integer of an infinity to the processor
		perUnit = 0
	}
	for i, v := range src {
		// Halves round away from zero. The sum is exact in float64, and has no branch to mispredict.
		q := float64(float32(v * perUnit))
		dst[2+i] = byte(int32(q + math.Copysign(0.5, q)))
	}
}
