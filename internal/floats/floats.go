// Package floats packs and checks the float32 vectors that pass between processes.
package floats

import (
	"encoding/binary"
	"math"
	"slices"
)

// Append appends values in little-endian order.
func Append(data []byte, values []float32) []byte {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value))
	}
	return data
}

// Read reverses Append. data must have four bytes for each value.
func Read(values []float32, data []byte) {
	for i := range values {
		values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
}

// AreFinite reports whether no value is infinite or NaN.
func AreFinite(values []float32) bool {
	return !slices.ContainsFunc(values, func(v float32) bool { return !(math.Abs(float64(v)) <= math.MaxFloat32) })
}
