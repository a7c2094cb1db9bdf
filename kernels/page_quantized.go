package kernels

import (
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	// largestQuant stands for a whole magnitude in KVQ8.
	largestQuant = 127
	// leastMagnitude is the smallest normal half. Below it, a magnitude would be too coarse to give the same quants again.
	leastMagnitude = 1.0 / (1 << 14)
	// groupRows is what a group of a key takes in its tile: a row for the magnitude, and one for each pair of numbers.
	groupRows = 1 + layout.KeyGroup/2
)

// quantize stores a key and a value as KVQ8. It has no assembly, since it runs once for a position and attention many times.
func (s slot) quantize(key, value []float32) {
	row := 0
	for group := range slices.Chunk(key, layout.KeyGroup) {
		magnitude, factor := quantMagnitude(group)
		s.key[row*TileRows] = magnitude
		for i := 0; i < len(group); i += 2 {
			row++
			s.key[row*TileRows] = uint16(toQuant(group[i], factor)) | uint16(toQuant(group[i+1], factor))<<8
		}
		row++
	}
	if len(value) == 0 {
		return
	}
	magnitude, factor := quantMagnitude(value)
	s.key[row*TileRows] = magnitude
	for i := 0; i < len(value); i += TileRows {
		tile := s.valueTile(i)
		for lane, v := range value[i : i+TileRows] {
			tile[2*lane] = toQuant(v, factor)
		}
	}
}

// dequantize is the reverse of quantize, in half precision.
func (s slot) dequantize(key, value []uint16) {
	number := func(quant byte, magnitude uint16) uint16 {
		return float16.Fromfloat32(float32(int8(quant)) * fromHalf(magnitude) / largestQuant).Bits()
	}
	row := 0
	for group := range slices.Chunk(key, layout.KeyGroup) {
		magnitude := s.key[row*TileRows]
		for i := 0; i < len(group); i += 2 {
			row++
			pair := s.key[row*TileRows]
			group[i], group[i+1] = number(byte(pair), magnitude), number(byte(pair>>8), magnitude)
		}
		row++
	}
	for i := range value {
		value[i] = number(s.valueTile(i)[i%TileRows*2], s.key[row*TileRows])
	}
}

// quantMagnitude returns the half that is nearest to the largest size in x, and the factor that turns x into quants of it.
// Like Core.halves it saturates, and keeps a NaN.
func quantMagnitude(x []float32) (half uint16, factor float32) {
	half = float16.Fromfloat32(min(largestSize(x, leastMagnitude), largestHalf)).Bits()
	return half, largestQuant / fromHalf(half)
}

// largestSize compares sizes as integers, which puts a NaN above all numbers.
func largestSize(x []float32, least float32) float32 {
	largest := math.Float32bits(least)
	for _, v := range x {
		largest = max(largest, math.Float32bits(v)&math.MaxInt32)
	}
	return math.Float32frombits(largest)
}

func toQuant(v, factor float32) byte {
	return byte(max(-largestQuant, min(largestQuant, nearest(v*factor))))
}

// nearest rounds to an integer, and ties to even: adding 1.5 * 2^23 leaves that integer in a float's low bits.
// For a size above 2^22, the result has the right sign and is at least that large.
func nearest(v float32) int64 {
	const shifter = 3 << 22
	shifted := float32(v) + shifter // the conversion keeps a compiler from fusing this with the caller's product
	return int64(int32(math.Float32bits(shifted))) - int64(math.Float32bits(shifter))
}

func fromHalf(bits uint16) float32 { return float16.Frombits(bits).Float32() }
