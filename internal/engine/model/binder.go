package model

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/kernels"
)

// binder finds a model's tensors, and checks their shapes and types. It keeps the first error.
type binder struct {
	weights
	file            *gguf.File
	tensors, unused map[string]gguf.Tensor
	err             error

	layer    int
	prefix   string            // of the names
	rowOrder func(row int) int // if not nil, tensors are read through pickedRows
}

func bind(file *gguf.File, tensors []gguf.Tensor, c *Config) (weights, experts.Shape, error) {
	b := &binder{file: file, tensors: map[string]gguf.Tensor{}}
	for _, t := range tensors {
		b.tensors[t.Name] = t
	}
	b.unused = maps.Clone(b.tensors)
	if t := b.tensors["token_embd.weight"]; len(t.Shape) == 2 {
		c.Vocab = t.Shape[1]
	}
	b.embedding = b.matrix("token_embd", c.Vocab, c.Hidden, false)
	shape := experts.Shape{Experts: c.Experts, TopK: c.TopK}
	for i := range c.Layers {
		l, routed := b.bindLayer(c, i)
		b.layers, shape.Layers = append(b.layers, l), append(shape.Layers, routed)
	}
	b.outputNorm, b.head = b.vector("output_norm.weight", c.Hidden), b.embedding
	b.outputNorm.scale = c.LogitScale // the head is linear, so this scales the logits
	if b.has("output.weight") {
		b.head = b.matrix("output", c.Vocab, c.Hidden, false)
	}
	// A tensor that nothing reads, such as a bias, is a feature that the output would silently lack.
	for _, t := range tensors {
		if _, ok := b.unused[t.Name]; ok && !c.isInDraftLayer(t.Name) {
			b.fail("tensor %q belongs to a feature that is not supported", t.Name)
		}
	}
	return b.weights, shape, b.err
}

func (c *Config) isInDraftLayer(name string) bool {
	var layer int
	_, err := fmt.Sscanf(name, "blk.%d.", &layer)
	return err == nil && layer >= c.Layers && layer < c.Layers+c.DraftLayers
}

func (b *binder) has(name string) bool {
	_, ok := b.tensors[b.prefix+name]
	return ok
}

func (b *binder) fail(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// take returns a tensor whose shape, columns first, is as given. Files may leave out a last size of 1.
func (b *binder) take(name string, shape ...int) gguf.Tensor {
	name = b.prefix + name
	t, isPresent := b.tensors[name]
	delete(b.unused, name)
	if !isPresent {
		b.fail("tensor %s is missing", name)
	} else if !slices.Equal(t.Shape, shape) && !slices.Equal(append(slices.Clip(t.Shape), 1), shape) {
		b.fail("tensor %s has shape %v, but the model's settings call for %v", name, t.Shape, shape)
	}
	return t
}

// fileMatrix is a tensor that kernels can multiply.
type fileMatrix struct {
	gguf.Tensor
	format     *kernels.Format
	cols, rows int
}

func (b *binder) takeMatrix(name string, shape ...int) fileMatrix {
	t := b.take(name+".weight", shape...)
	format, isSupported := kernels.FormatOf(uint32(t.Type))
	if !isSupported {
		b.fail("tensor %s has weight type %s, which is not supported; choose another quantization, such as Q4_K_M: one made of %s",
			t.Name, t.Type, strings.Join(kernels.FormatNames(), ", "))
	} else if shape[0]%kernels.ColsMultiple != 0 {
		b.fail("tensor %s has %d columns, and only multiples of %d are supported", t.Name, shape[0], kernels.ColsMultiple)
	}
	return fileMatrix{t, format, shape[0], shape[1]}
}

func (b *binder) reader(t gguf.Tensor, rows int, order func(row int) int) io.ReaderAt {
	if order == nil || b.err != nil {
		return b.file
	}
	return pickedRows{b.file, t.Offset, int(t.Bytes) / rows, order}
}

// pick makes a matrix of some rows of t: its row i is row order(i), or row i if order is nil.
func (b *binder) pick(t fileMatrix, rows int, order func(row int) int) *matrix {
	source := device.Source{File: b.reader(t.Tensor, t.rows, order), Offset: t.Offset, Format: t.format, Rows: rows, Cols: t.cols}
	m := &matrix{source: source, layer: b.layer}
	b.matrices = append(b.matrices, m)
	return m
}

func (b *binder) matrix(name string, rows, cols int, hasBias bool) *matrix {
	m := b.pick(b.takeMatrix(name, cols, rows), rows, b.rowOrder)
	if hasBias {
		m.bias = b.vector(name+".bias", rows)
	}
	return m
}

func (b *binder) experts(name string, count, rows, cols int) experts.Matrix {
	t := b.takeMatrix(name, cols, rows, count)
	return experts.Matrix{Offset: t.Offset, Bytes: int(t.Bytes / int64(count)), Format: t.format, Rows: rows, Cols: cols}
}

func (b *binder) takeFloats(name string, shape ...int) floats {
	t := b.take(name, shape...)
	if t.Type != gguf.F32 && t.Type != gguf.F16 && t.Type != gguf.BF16 {
		b.fail("tensor %s has weight type %s, and must have F32, F16 or BF16", t.Name, t.Type)
	}
	return floats{b.reader(t, shape[0], b.rowOrder), t}
}

func (b *binder) vector(name string, shape ...int) *vector {
	return b.addVector(b.takeFloats(name, shape...), shape[0])
}

// ones stands in for the weights of a norm that has none.
func (b *binder) ones(count int) *vector {
	return b.addVector(floats{tensor: gguf.Tensor{Shape: []int{count}}}, count)
}

func (b *binder) addVector(f floats, cols int) *vector {
	v := &vector{floats: f, layer: b.layer, cols: cols, scale: 1}
	b.vectors = append(b.vectors, v)
	return v
}

func (b *binder) numbers(name string, count int) *numbers {
	n := &numbers{floats: b.takeFloats(name, count)}
	b.onHost = append(b.onHost, n)
	return n
}
