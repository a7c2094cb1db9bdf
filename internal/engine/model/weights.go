package model

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// weights are the tensors that every token needs. Each is known from the header first, and loaded later.
type weights struct {
	embedding, head *matrix // the same where the model ties them
	start           func(p *Pass, embedded device.Buffer)
	headLink        link
	outputNorm      *vector
	layers          []*layer

	// What the layers asked for as they were bound.
	bound          []boundTensor
	matrices       []*matrix
	vectors        []*vector
	onHost         []*numbers
	rotations      []*rotation
	buffers        []bufferRequest // their rows are per token
	carriedBuffers []bufferKey     // each pass has its own
	memories       []*placedMemory
	routedLayers   []*routed
	table          *diskTable // nil if there is none
	isJoined       []bool     // by layer: a split cannot cut before it

	inputCols, mlpCols, expertCols int // the widest input of a mixer's or a link's matrix, and the widest networks
	sparseBytes                    int // see device.Limits
}

// layer has a mixer, a feed-forward half, or both.
type layer struct {
	mixer                      mixer
	mixerNorm, mixerOutputNorm *vector
	mixerLink                  link
	at                         place // of the mixer

	feedForward           feedForward
	feedForwardOutputNorm *vector
	feedForwardLink       link
	needsAllRows          bool // in its second half too, which has a memory
}

type matrix struct {
	source device.Source
	layer  int // 0 for the embedding and the head too
	bias   *vector
	scale  *numbers // see scaleOf
	factor float32  // a further one on its products; 0 stands for 1
	loaded device.Matrix
}

func (m *matrix) into(out device.Buffer) device.Product {
	return device.Product{Out: out, Weights: m.loaded, Scale: m.scale.at(0) * cmp.Or(m.factor, 1)}
}

func (m *matrix) bytes() int64 {
	return int64(m.source.Format.PackedBytes(m.source.Rows, m.source.Cols))
}

// floats is a small tensor that is read as float32.
type floats struct {
	file      io.ReaderAt // if nil, all are 1
	tensor    gguf.Tensor
	following []floats // are read as its further rows
}

func (f floats) count() int { return f.tensor.Values() * (1 + len(f.following)) }

func (f floats) read() (values []float32, err error) {
	for _, one := range append([]floats{f}, f.following...) {
		own := slices.Repeat([]float32{1}, one.tensor.Values())
		if one.file != nil {
			raw := make([]byte, one.tensor.Bytes)
			if _, err = one.file.ReadAt(raw, one.tensor.Offset); err == nil {
				err = decode(own, raw, one.tensor)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("read tensor %s: %w", one.tensor.Name, err)
		}
		values = append(values, own...)
	}
	return values, nil
}

// decode takes any type that the kernels have, since a quantizer treats a tensor of two axes as a matrix.
func decode(values []float32, raw []byte, t gguf.Tensor) error {
	if t.Type.BlockValues() == 1 {
		return quant.Dequantize(t.Type, values, raw)
	}
	format, _ := kernels.FormatOf(uint32(t.Type))
	cols := t.Shape[0]
	format.Decode(values, make([]byte, format.PackedBytes(len(values)/cols, cols)), raw, cols)
	return nil
}

// vector is floats on the device, in rows of cols.
type vector struct {
	floats
	layer, cols int
	scale       float32             // applied as it is loaded
	arrange     func(row []float32) // likewise, if not nil
	loaded      device.Buffer
}

// buffer is nil for a vector that the model lacks.
func (v *vector) buffer() device.Buffer {
	if v == nil {
		return nil
	}
	return v.loaded
}

func (v *vector) bytes() int64 { return 4 * int64(v.count()) }

func (v *vector) load(d device.Device) error {
	values, err := v.read()
	if err != nil {
		return err
	}
	for i := range values {
		values[i] *= v.scale
	}
	for from := 0; v.arrange != nil && from < len(values); from += v.cols {
		v.arrange(values[from:][:v.cols])
	}
	v.loaded, err = d.NewBuffer(len(values)/v.cols, v.cols)
	if err != nil {
		return err
	}
	d.Write(v.loaded, values)
	return nil
}

// numbers is factors that stay on the host.
type numbers struct {
	floats
	loaded []float32
}

// at is 1 for numbers that the model lacks.
func (n *numbers) at(i int) float32 {
	if n == nil {
		return 1
	}
	return n.loaded[i]
}

// all is nil for numbers that the model lacks.
func (n *numbers) all() []float32 {
	if n == nil {
		return nil
	}
	return n.loaded
}

// pickedRows reads a tensor as if its row i were row source(i) of the file's. Reads must cover whole rows.
type pickedRows struct {
	file     io.ReaderAt
	start    int64 // of the tensor
	rowBytes int
	source   func(row int) int
}

func (r pickedRows) ReadAt(p []byte, offset int64) (n int, err error) {
	for row := int(offset-r.start) / r.rowBytes; n < len(p); {
		first, count := r.source(row), 1 // of the rows that are neighbours in the file too
		for n+count*r.rowBytes < len(p) && r.source(row+count) == first+count {
			count++
		}
		if _, err := r.file.ReadAt(p[n:][:count*r.rowBytes], r.start+int64(first)*int64(r.rowBytes)); err != nil {
			return n, err
		}
		row, n = row+count, n+count*r.rowBytes
	}
	return n, nil
}

// WeightBytes is the size of the weights that every token needs.
func (m *Model) WeightBytes() (total int64) {
	for _, w := range m.matrices {
		total += w.bytes()
	}
	for _, v := range m.vectors {
		total += v.bytes()
	}
	if h := m.PredictionHead; h != nil {
		total += h.layer.WeightBytes()
	}
	return total
}

func (w *weights) load(ctx context.Context, d device.Device) (err error) {
	for _, n := range w.onHost {
		n.loaded, err = n.read()
		if err != nil {
			return err
		}
	}
	for _, r := range w.routedLayers {
		if table := r.expertTable(); table != nil {
			if err := table.load(); err != nil {
				return err
			}
		}
	}
	for _, r := range w.rotations {
		if err := r.computeFrequencies(); err != nil {
			return err
		}
	}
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
		if err := v.load(d); err != nil {
			return err
		}
	}
	return nil
}
