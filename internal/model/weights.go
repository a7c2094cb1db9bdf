package model

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/experts"
	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/quant"
	"github.com/sluice/sluice/kernels"
)

// weights are the tensors that every token needs. They stay on the device.
type weights struct {
	embedding, head *matrix // the same where the model ties them
	outputNorm      *vector
	layers          []layer

	matrices []*matrix
	vectors  []*vector
}

type layer struct {
	attentionNorm, feedForwardNorm *vector
	query, key, value, output      *matrix
	router                         *matrix // nil in a dense layer,
	gate, up, down                 *matrix // and these are nil in a layer of experts
}

// A matrix or vector is known from the header first, and loaded later.
type (
	matrix struct {
		source device.Source
		loaded device.Matrix
	}
	vector struct {
		tensor gguf.Tensor
		scale  float32 // applied as it is loaded
		loaded device.Buffer
	}
)

// binder finds a model's tensors, and checks their shapes and types. It keeps the first error.
type binder struct {
	weights
	file   *gguf.File
	unused map[string]gguf.Tensor
	err    error
}

func bind(file *gguf.File, c *Config) (weights, experts.Shape, error) {
	b := &binder{file: file, unused: map[string]gguf.Tensor{}}
	for _, t := range file.Tensors {
		b.unused[t.Name] = t
	}
	if t := b.unused["token_embd.weight"]; len(t.Shape) == 2 {
		c.Vocab = t.Shape[1]
	}
	b.embedding = b.matrix("token_embd", c.Vocab, c.Hidden)
	shape := experts.Shape{Experts: c.Experts, TopK: c.TopK, Layers: make([][]experts.Matrix, c.Layers)}
	for i := range c.Layers {
		name := fmt.Sprintf("blk.%d.", i)
		l := layer{
			attentionNorm:   b.vector(name+"attn_norm", c.Hidden),
			query:           b.matrix(name+"attn_q", c.Heads*c.HeadDim, c.Hidden),
			key:             b.matrix(name+"attn_k", c.KVHeads*c.HeadDim, c.Hidden),
			value:           b.matrix(name+"attn_v", c.KVHeads*c.HeadDim, c.Hidden),
			output:          b.matrix(name+"attn_output", c.Hidden, c.Heads*c.HeadDim),
			feedForwardNorm: b.vector(name+"ffn_norm", c.Hidden),
		}
		if c.Experts == 0 {
			l.gate = b.matrix(name+"ffn_gate", c.FeedForward, c.Hidden)
			l.up = b.matrix(name+"ffn_up", c.FeedForward, c.Hidden)
			l.down = b.matrix(name+"ffn_down", c.Hidden, c.FeedForward)
		} else {
			l.router = b.matrix(name+"ffn_gate_inp", c.Experts, c.Hidden)
			shape.Layers[i] = []experts.Matrix{
				b.experts(name+"ffn_gate_exps", c.Experts, c.FeedForward, c.Hidden),
				b.experts(name+"ffn_up_exps", c.Experts, c.FeedForward, c.Hidden),
				b.experts(name+"ffn_down_exps", c.Experts, c.Hidden, c.FeedForward),
			}
		}
		b.layers = append(b.layers, l)
	}
	b.outputNorm, b.head = b.vector("output_norm", c.Hidden), b.embedding
	b.outputNorm.scale = c.LogitScale // the head is linear, so this scales the logits
	if _, ok := b.unused["output.weight"]; ok {
		b.head = b.matrix("output", c.Vocab, c.Hidden)
	}
	// A tensor that nothing reads, such as a bias, is a feature that the output would silently lack.
	for _, t := range file.Tensors {
		if _, ok := b.unused[t.Name]; ok {
			b.fail("tensor %q belongs to a feature that is not supported", t.Name)
		}
	}
	return b.weights, shape, b.err
}

func (b *binder) fail(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// take returns a tensor whose shape, columns first, is as given.
func (b *binder) take(name string, shape ...int) (gguf.Tensor, *kernels.Format) {
	name += ".weight"
	t, isPresent := b.unused[name]
	delete(b.unused, name)
	format, isSupported := kernels.FormatOf(uint32(t.Type))
	switch {
	case !isPresent:
		b.fail("tensor %s is missing", name)
	case !slices.Equal(t.Shape, shape):
		b.fail("tensor %s has shape %v, but the model's settings call for %v", name, t.Shape, shape)
	case !isSupported:
		b.fail("tensor %s has weight type %s, which is not supported; choose a file made of %s",
			name, t.Type, strings.Join(kernels.FormatNames(), ", "))
	case shape[0]%kernels.ColsMultiple != 0:
		b.fail("tensor %s has %d columns, and only multiples of %d are supported", name, shape[0], kernels.ColsMultiple)
	}
	return t, format
}

func (b *binder) matrix(name string, rows, cols int) *matrix {
	t, format := b.take(name, cols, rows)
	m := &matrix{source: device.Source{File: b.file, Offset: t.Offset, Format: format, Rows: rows, Cols: cols}}
	b.matrices = append(b.matrices, m)
	return m
}

func (b *binder) vector(name string, size int) *vector {
	t, _ := b.take(name, size)
	v := &vector{tensor: t, scale: 1}
	b.vectors = append(b.vectors, v)
	return v
}

func (b *binder) experts(name string, count, rows, cols int) experts.Matrix {
	t, format := b.take(name, cols, rows, count)
	return experts.Matrix{Offset: t.Offset, Bytes: int(t.Bytes / int64(count)), Format: format, Rows: rows, Cols: cols}
}

func (w *weights) bytes() (total int64) {
	for _, m := range w.matrices {
		total += int64(m.source.Format.PackedBytes(m.source.Rows, m.source.Cols))
	}
	for _, v := range w.vectors {
		total += 4 * int64(v.tensor.Values())
	}
	return total
}

func (w *weights) load(ctx context.Context, file *gguf.File, d device.Device) error {
	sources := make([]device.Source, len(w.matrices))
	for i, m := range w.matrices {
		sources[i] = m.source
	}
	loaded, err := d.Load(ctx, sources)
	if err != nil {
		return err
	}
	for i, m := range w.matrices {
		m.loaded = loaded[i]
	}
	for _, v := range w.vectors {
		if err := v.load(file, d); err != nil {
			return fmt.Errorf("read tensor %s: %w", v.tensor.Name, err)
		}
	}
	return nil
}

func (v *vector) load(file *gguf.File, d device.Device) (err error) {
	raw, values := make([]byte, v.tensor.Bytes), make([]float32, v.tensor.Values())
	if _, err := file.ReadAt(raw, v.tensor.Offset); err != nil {
		return err
	}
	if err := quant.Dequantize(v.tensor.Type, values, raw); err != nil {
		return err
	}
	if v.loaded, err = d.NewBuffer(1, len(values)); err != nil {
		return err
	}
	for i := range values {
		values[i] *= v.scale
	}
	d.Write(v.loaded, values)
	return nil
}
