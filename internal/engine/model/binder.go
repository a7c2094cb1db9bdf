package model

import (
	"cmp"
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

// binder finds a model's tensors by llama.cpp's names, and checks their shapes and types.
type binder struct {
	*Model
	file            *gguf.File
	tensors, unused map[string]gguf.Tensor
	firstError

	layer       int
	prefix      string            // of the layer's names
	rowOrder    func(row int) int // if not nil, tensors are read through pickedRows
	lastIndexer *indexer
}

func (m *Model) bind(file *gguf.File, tensors []gguf.Tensor) error {
	b := &binder{Model: m, file: file, tensors: map[string]gguf.Tensor{}}
	for _, t := range tensors {
		b.tensors[t.Name] = t
	}
	b.unused = maps.Clone(b.tensors)
	rows := m.Vocab // A family may leave out the last.
	if t := b.tensors["token_embd.weight"]; len(t.Shape) == 2 {
		m.Vocab = cmp.Or(m.Vocab, t.Shape[1])
		rows = max(m.Vocab, t.Shape[1])
	}
	m.embedding = b.pick(b.takeMatrix("token_embd", m.Hidden, rows), m.Vocab, nil)
	m.start, m.isJoined = m.residual.bindStart(b), make([]bool, m.Layers)
	m.ExpertShape = experts.Shape{Experts: m.Experts, TopK: m.TopK, Loop: m.Loop, Layers: make([][]experts.Matrix, m.Layers)}
	for i := range m.Layers {
		b.layer, b.prefix = i, fmt.Sprintf("blk.%d.", i)
		m.layers = append(m.layers, b.bindLayer(m.mixers[i], m.feedForwards[i]))
	}
	b.layer, b.prefix = 0, ""
	m.headLink, m.outputNorm = m.residual.bindLink(b, toHead), b.norm(m.outputNormName)
	if m.outputNorm != nil {
		m.outputNorm.scale = m.logitScale // the head is linear, so this scales the logits
	}
	m.head = m.embedding
	if b.has("output.weight") {
		m.head = b.pick(b.takeMatrix("output", m.Hidden, rows), m.Vocab, nil)
	}
	// A tensor that nothing reads, such as a bias, is a feature that the output would silently lack.
	for _, t := range tensors {
		if _, ok := b.unused[t.Name]; ok && !m.isInDraftLayer(t.Name) {
			b.fail("tensor %q belongs to a feature that is not supported", t.Name)
		}
	}
	if b.err == nil && m.draftSpec != nil {
		m.fileHead, m.fileHeadErr = bindPredictionHead(*b)
	}
	return b.err
}

func (b *binder) bindLayer(mixer mixerSpec, feedForward feedForwardSpec) *layer {
	l := &layer{}
	if mixer != nil {
		l.mixerLink, l.mixerNorm = b.residual.bindLink(b, toMixer), b.norm(b.mixerNormName)
		l.mixer = mixer.bind(b)
		l.at = b.remember(l.mixer)
		if b.hasOutputNorms {
			l.mixerOutputNorm = b.norm("post_attention_norm")
		}
	}
	if feedForward != nil {
		memories := len(b.memories)
		l.feedForwardLink, l.feedForward = b.residual.bindLink(b, toFeedForward), feedForward.bind(b)
		l.needsAllRows = len(b.memories) > memories
		if b.hasOutputNorms {
			l.feedForwardOutputNorm = b.norm("post_ffw_norm")
		}
	}
	return l
}

// norm returns the weights of a norm of the hidden states, or nil for an empty name.
func (b *binder) norm(name string) *vector {
	if name == "" {
		return nil
	}
	return b.vector(name+".weight", b.Hidden)
}

func (c *Config) isInDraftLayer(name string) bool {
	var layer int
	_, err := fmt.Sscanf(name, "blk.%d.", &layer)
	return err == nil && layer >= c.Layers && layer < c.Layers+c.draftLayers
}

// outsideLayers makes names those of the whole model, until its result is called.
func (b *binder) outsideLayers() (restore func()) {
	prefix := b.prefix
	b.prefix = ""
	return func() { b.prefix = prefix }
}

// ignore lets the layer have tensors whose names start so, and that nothing reads.
func (b *binder) ignore(start string) {
	maps.DeleteFunc(b.unused, func(name string, _ gguf.Tensor) bool { return strings.HasPrefix(name, b.prefix+start) })
}

// part is some rows of a fused tensor.
type part struct {
	name string
	rows int
}

// unfuse makes the rows of a tensor, if the layer has it, known by the names of its parts. All names end in suffix.
func (b *binder) unfuse(name, suffix string, rowShape []int, parts ...part) {
	if !b.has(name + suffix) {
		return
	}
	shape, rows := func(rows int) []int { return slices.Concat(rowShape, []int{rows}) }, 0
	for _, one := range parts {
		rows += one.rows
	}
	t := b.take(name+suffix, shape(rows)...)
	rowBytes := t.Bytes / int64(rows)
	for _, one := range parts {
		t.Shape, t.Bytes = shape(one.rows), int64(one.rows)*rowBytes
		b.tensors[b.prefix+one.name+suffix] = t
		t.Offset += t.Bytes
	}
}

func (b *binder) has(name string) bool {
	_, ok := b.tensors[b.prefix+name]
	return ok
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
	b.bound = append(b.bound, boundTensor{t, b.layer})
	return t
}

// fileMatrix is a tensor that kernels can multiply.
type fileMatrix struct {
	gguf.Tensor
	format     *kernels.Format
	cols, rows int
}

func (b *binder) formatOf(t gguf.Tensor) *kernels.Format {
	format, isSupported := kernels.FormatOf(uint32(t.Type))
	if !isSupported {
		b.fail("tensor %s has weight type %s, which is not supported; choose another quantization, "+
			"such as Q4_K_M: one made of %s", t.Name, t.Type, strings.Join(kernels.FormatNames(), ", "))
	}
	return format
}

func (b *binder) takeMatrix(name string, shape ...int) fileMatrix {
	t := b.take(name+".weight", shape...)
	format := b.formatOf(t)
	if shape[0]%kernels.ColsMultiple != 0 {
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
	file := b.reader(t.Tensor, t.rows, order)
	source := device.Source{File: file, Offset: t.Offset, Format: t.format, Rows: rows, Cols: t.cols}
	m := &matrix{source: source, layer: b.layer, scale: b.scaleOf(t.Name, 1)}
	b.matrices, b.inputCols = append(b.matrices, m), max(b.inputCols, t.cols)
	return m
}

func (b *binder) matrix(name string, rows, cols int, hasBias bool) *matrix {
	m := b.pick(b.takeMatrix(name, cols, rows), rows, b.rowOrder)
	if hasBias {
		m.bias = b.vector(name+".bias", rows)
	}
	return m
}

func (b *binder) takeFloats(name string, shape ...int) floats {
	t := b.take(name, shape...)
	if len(shape) == 2 && shape[0]%kernels.ColsMultiple == 0 && t.Type.BlockValues() > 1 {
		b.formatOf(t)
	} else if t.Type != gguf.F32 && t.Type != gguf.F16 && t.Type != gguf.BF16 {
		b.fail("tensor %s has weight type %s, and must have F32, F16 or BF16", t.Name, t.Type)
	}
	return floats{file: b.reader(t, shape[0], b.rowOrder), tensor: t}
}

func (b *binder) vector(name string, shape ...int) *vector {
	return b.addVector(b.takeFloats(name, shape...), shape[0])
}

// flatVector is a vector of one row, which a file may give two axes.
func (b *binder) flatVector(name string, count int) *vector {
	shape := []int{count}
	if t := b.tensors[b.prefix+name]; len(t.Shape) == 2 && t.Values() == count {
		shape = t.Shape
	}
	return b.addVector(b.takeFloats(name, shape...), count)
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
	b.onHost, b.bound = append(b.onHost, n), append(b.bound, boundTensor{n.tensor, everyLayer})
	return n
}
