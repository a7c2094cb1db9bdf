// Package gguf reads and writes GGUF, the model file format of ggml and llama.cpp.
//
// Reading yields metadata and the place of each tensor, never the tensors themselves. A header
// that was read without error describes tensors that lie whole inside the file and do not overlap.
package gguf

import (
	"errors"
	"fmt"
	"math/bits"
)

const (
	magic            = "GGUF"
	version          = 3
	defaultAlignment = 32
)

// Limits on a header, far above any published model's.
const (
	maxHeaderBytes = 256 << 20
	maxKeys        = 1 << 16
	maxArrayLength = 1 << 24
	maxTensors     = 1 << 18
	maxNameBytes   = 1 << 10
	maxDimensions  = 4
	maxValues      = 1 << 48 // in one tensor
	maxAlignment   = 1 << 24
	maxShards      = 1 << 8 // each reader of experts opens them all
)

// The causes for which a file is refused.
var (
	errNotGGUF   = errors.New("not a GGUF file")
	errTruncated = errors.New("the file is cut off")
	errCorrupt   = errors.New("the file is corrupt")
)

// Tensor says where a tensor's bytes are and how to read them.
type Tensor struct {
	Name          string
	Shape         []int // in ggml's order: columns first
	Type          Type
	Offset, Bytes int64 // for [File.ReadAt]
}

func (t Tensor) Values() int {
	n := 1
	for _, size := range t.Shape {
		n *= size
	}
	return n
}

// setBytes computes Bytes from Shape and Type, and refuses a shape that cannot be stored.
func (t *Tensor) setBytes() error {
	if len(t.Shape) == 0 || len(t.Shape) > maxDimensions {
		return fmt.Errorf("tensor %q has %d dimensions", t.Name, len(t.Shape))
	}
	values := uint64(1)
	for _, size := range t.Shape {
		var overflow uint64
		overflow, values = bits.Mul64(values, uint64(size))
		if size <= 0 || overflow != 0 || values > maxValues {
			return fmt.Errorf("tensor %q has the impossible shape %v", t.Name, t.Shape)
		}
	}
	per := t.Type.BlockValues()
	if per == 0 {
		return fmt.Errorf("tensor %q has the unknown %v", t.Name, t.Type)
	}
	if t.Shape[0]%per != 0 {
		return fmt.Errorf("tensor %q has rows of %d values, but %v needs a multiple of %d", t.Name, t.Shape[0], t.Type, per)
	}
	t.Bytes = int64(t.Type.RowBytes(int(values)))
	return nil
}

// Header is all of a file but the tensors' bytes.
type Header struct {
	Metadata Metadata
	Tensors  []Tensor
}

func (h *Header) Tensor(name string) (Tensor, bool) {
	for i := range h.Tensors {
		if h.Tensors[i].Name == name {
			return h.Tensors[i], true
		}
	}
	return Tensor{}, false
}
