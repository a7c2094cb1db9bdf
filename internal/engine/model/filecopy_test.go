package model

import (
	"io"
	"path/filepath"
	"slices"
	"strings"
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

// setting changes one of the architecture's.
func setting(key string, value any) func(*fileCopy) {
	return func(c *fileCopy) {
		architecture, _ := c.Metadata.Text("general.architecture")
		c.Metadata[architecture+"."+key] = value
	}
}

// filled gives one value to all tensors whose names contain part.
func filled(part string, value float32) func(*fileCopy) {
	return func(c *fileCopy) {
		for _, tensor := range c.Tensors {
			if strings.Contains(tensor.Name, part) {
				c.data[tensor.Name] = encode(tensor.Type, slices.Repeat([]float32{value}, tensor.Values()))
			}
		}
	}
}

// cut replaces the matrix with a name, in each layer that has it, with matrices of its rows.
func (c *fileCopy) cut(name string, parts ...part) {
	for _, tensor := range slices.Clone(c.Tensors) {
		prefix, ok := strings.CutSuffix(tensor.Name, name+".weight")
		if !ok {
			continue
		}
		values, shape := c.floats(tensor.Name)
		c.Tensors = slices.DeleteFunc(c.Tensors, func(t gguf.Tensor) bool { return t.Name == tensor.Name })
		for _, one := range parts {
			c.add(prefix+one.name+".weight", tensor.Type, values[:one.rows*shape[0]], shape[0], one.rows)
			values = values[one.rows*shape[0]:]
		}
	}
}
