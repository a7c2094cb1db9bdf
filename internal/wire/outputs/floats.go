package outputs

import (
	"encoding/binary"
	"math"
)

// AppendFloats appends values as they travel in an output's Data: float32, little-endian.
func AppendFloats(data []byte, values []float32) []byte {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value))
	}
	return data
}

// ReadFloats reverses AppendFloats. data must have four bytes for each value.
func ReadFloats(values []float32, data []byte) {
	for i := range values {
		values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
}
