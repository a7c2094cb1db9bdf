package quant

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

func half(b []byte) float32 { return float16.Frombits(binary.LittleEndian.Uint16(b)).Float32() }

func putHalf(b []byte, v float32) { binary.LittleEndian.PutUint16(b, float16.Fromfloat32(v).Bits()) }

// putUnit stores the unit of a block's scales. A subnormal f16 is coarse, so there it rounds away from zero: the nearest
// could be too small for the largest scale, or be 0 and erase the block.
func putUnit(b []byte, v float32) {
	const smallestNormal, subnormalStep = 0x1p-14, 0x1p-24
	if abs(v) < smallestNormal {
		v = float32(math.Copysign(math.Ceil(float64(abs(v))/subnormalStep)*subnormalStep, float64(v)))
	}
	putHalf(b, v)
}

func abs(v float32) float32 { return math.Float32frombits(math.Float32bits(v) &^ (1 << 31)) }

// inverse returns 1/v, or 0 for 0, so that a block of zeros stays zeros.
func inverse(v float32) float32 {
	if v == 0 {
		return 0
	}
	return 1 / v
}

// extreme returns the first value of the largest magnitude, with its sign.
func extreme(values []float32) float32 {
	var found, magnitude float32
	for _, v := range values {
		if abs(v) > magnitude {
			found, magnitude = v, abs(v)
		}
	}
	return found
}

// truncate is int32(v), with amd64's result where Go leaves that to the processor. It comes to this in a block so small that
// its scale has no finite inverse.
func truncate(v float32) int32 {
	if abs(v) < 1<<31 {
		return int32(v)
	}
	return math.MinInt32
}

// level rounds v to the nearest integer from 0 to top.
func level(v float32, top int32) int32 { return min(max(truncate(v+0.5), 0), top) }

func decodeF32(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
	}
}

func encodeF32(dst []byte, src []float32) {
	for i, v := range src {
		binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(v))
	}
}

func decodeF16(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = half(src[2*i:])
	}
}

func encodeF16(dst []byte, src []float32) {
	for i, v := range src {
		putHalf(dst[2*i:], v)
	}
}

func decodeBF16(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
	}
}

func encodeBF16(dst []byte, src []float32) {
	for i, v := range src {
		bits := math.Float32bits(v)
		if math.IsNaN(float64(v)) {
			bits |= 1 << 22 // or dropping the low half could leave an infinity
		} else {
			bits += 0x7fff + bits>>16&1 // to nearest, ties to even
		}
		binary.LittleEndian.PutUint16(dst[2*i:], uint16(bits>>16))
	}
}
