package model

import (
	"io"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
)

// fileCopy is a model file in memory, for a test to change.
type fileCopy struct {
	gguf.Header
	data map[string][]byte // by tensor
}

// changedCopy returns the path of a copy of a file, after a change.
func changedCopy(t *testing.T, path string, change func(*fileCopy)) string {
	file, _ := describe(t, path)
	c := &fileCopy{gguf.Header{Metadata: file.Metadata, Tensors: slices.Clone(file.Tensors)}, map[string][]byte{}}
	for _, tensor := range file.Tensors {
		c.data[tensor.Name] = must(io.ReadAll(io.NewSectionReader(file, tensor.Offset, tensor.Bytes)))
	}
	change(c)
	path = filepath.Join(t.TempDir(), "changed.gguf")
	check(gguf.WriteFile(path, &c.Header, func(w *gguf.Writer) error {
		for _, tensor := range c.Tensors {
			must(w.Write(c.data[tensor.Name]))
		}
		return nil
	}))
	return path
}

func (c *fileCopy) floats(name string) (values []float32, shape []int) {
	tensor, _ := c.Tensor(name)
	values = make([]float32, tensor.Values())
	check(quant.Dequantize(tensor.Type, values, c.data[name]))
	return values, tensor.Shape
}

func (c *fileCopy) add(name string, kind gguf.Type, values []float32, shape ...int) {
	c.Tensors, c.data[name] = append(c.Tensors, gguf.Tensor{Name: name, Type: kind, Shape: shape}), encode(kind, values)
}

func encode(kind gguf.Type, values []float32) []byte {
	data := make([]byte, kind.RowBytes(len(values)))
	check(quant.Quantize(kind, data, values))
	return data
}
