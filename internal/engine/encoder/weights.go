package encoder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	cacheLineBytes = 64
	// loadPieceBytes is about what one goroutine reads at a time.
	loadPieceBytes = 256 << 10
	maxLoaders     = 8

	// Limits on a header, which keep a damaged one from exhausting memory.
	maxLayers = 1 << 10
	maxWidth  = 1 << 16
)

// weights matches a file's header with what a spec asks for, and later loads that into one mapping. It keeps the first
// mismatch in err, so that a spec needs no checks of its own.
type weights struct {
	file   *gguf.File
	prefix string // of the settings' keys
	unused map[string]bool
	err    error

	parts   []part
	bytes   int
	mapping []byte // nil unless loaded
}

// part is one vector or matrix.
type part struct {
	offset, bytes int // in the mapping
	load          func(dst []byte) error
}

// vector has values only while the weights are loaded. A nil one is absent from the file.
type vector struct{ values []float32 }

// linear is a matrix, with its bias and bounds if it has any. Its columns are padded with zeros to what the kernels need.
type linear struct {
	kernels.Matrix
	inCols        int // without the padding
	bias          *vector
	firstBias     int // where its own values start in a bias that it shares
	input, output *bounds
}

// bounds clamp values.
type bounds struct{ low, high *vector }

func (b *bounds) clamp(core *kernels.Core, x []float32) {
	core.Clamp(x, b.low.values[0], b.high.values[0])
}

func newWeights(file *gguf.File, prefix string) *weights {
	w := &weights{file: file, prefix: prefix, unused: map[string]bool{}}
	for _, t := range file.Tensors {
		w.unused[t.Name] = true
	}
	return w
}

func (w *weights) fail(format string, args ...any) {
	w.err = cmp.Or(w.err, fmt.Errorf(format, args...))
}

// size reads a setting that must be from 1 to limit. If it is absent, it is fallback.
func (w *weights) size(key string, fallback, limit int) int {
	value, ok := w.file.Metadata.Int(w.prefix + key)
	if !ok {
		value = fallback
	}
	if value < 1 || value > limit {
		w.fail("%s%s is missing, or not from 1 to %d", w.prefix, key, limit)
		return 1
	}
	return value
}

func (w *weights) epsilon() float32 {
	const key = "attention.layer_norm_epsilon"
	value, _ := w.file.Metadata.Float(w.prefix + key)
	if !(value > 0 && value < 1) {
		w.fail("%s%s is missing, or not between 0 and 1", w.prefix, key)
	}
	return float32(value)
}

func (w *weights) has(name string) bool {
	_, ok := w.file.Tensor(name)
	return ok
}

// dimension returns a tensor's size along an axis, in ggml's order. It is 1 for one that the file lacks.
func (w *weights) dimension(name string, axis int) int {
	if t, _ := w.file.Tensor(name); axis < len(t.Shape) {
		return t.Shape[axis]
	}
	return 1
}

// take returns a tensor that must have a shape, in ggml's order. Trailing ones do not count.
func (w *weights) take(name string, shape ...int) (t gguf.Tensor, ok bool) {
	trimmed := func(shape []int) []int {
		for len(shape) > 1 && shape[len(shape)-1] == 1 {
			shape = shape[:len(shape)-1]
		}
		return shape
	}
	t, ok = w.file.Tensor(name)
	delete(w.unused, name)
	if !ok {
		w.fail("tensor %s is missing", name)
	} else if !slices.Equal(trimmed(t.Shape), trimmed(shape)) {
		w.fail("tensor %s has the shape %v, but the settings imply %v", name, t.Shape, shape)
	}
	return t, w.err == nil
}

// finish returns the first mismatch. A tensor of the encoder that its spec did not take is one.
func (w *weights) finish(isOurs func(name string) bool) error {
	for _, t := range w.file.Tensors {
		if w.unused[t.Name] && isOurs(t.Name) {
			w.fail("tensor %.80s is no part of a supported encoder", t.Name)
		}
	}
	if w.err != nil {
		return fmt.Errorf("%s: %w", w.file.Path, w.err)
	}
	return nil
}

func (w *weights) add(bytes int, load func(dst []byte) error) {
	w.parts = append(w.parts, part{w.bytes, bytes, load})
	w.bytes += round.Up(bytes, cacheLineBytes)
}

// vector takes a tensor as float32 values.
func (w *weights) vector(name string, shape ...int) *vector {
	v := &vector{}
	t, ok := w.take(name, shape...)
	if !ok {
		return v
	}
	if t.Type != gguf.F32 && t.Type != gguf.F16 && t.Type != gguf.BF16 {
		w.fail("tensor %s has the type %v, and must be F32, F16 or BF16", name, t.Type)
	}
	w.add(4*t.Values(), func(dst []byte) error {
		v.values = asFloats(dst)
		raw, offset := make([]byte, min(t.Bytes, loadPieceBytes)), t.Offset
		for piece := range slices.Chunk(v.values, loadPieceBytes/4) {
			raw = raw[:t.Type.RowBytes(len(piece))]
			if _, err := w.file.ReadAt(raw, offset); err != nil {
				return err
			}
			if err := quant.Dequantize(t.Type, piece, raw); err != nil {
				return err
			}
			offset += int64(len(raw))
		}
		return nil
	})
	return v
}

// matrix takes some rows of a tensor, whose last axis numbers them.
func (w *weights) matrix(name string, firstRow, rows int, shape ...int) *linear {
	t, ok := w.take(name, shape...)
	if !ok {
		return &linear{}
	}
	format, ok := kernels.FormatOf(uint32(t.Type))
	if !ok {
		w.fail("tensor %s has the type %v, which is not supported; use one of %s", name, t.Type, strings.Join(kernels.FormatNames(), ", "))
		return &linear{}
	}
	cols := t.Values() / shape[len(shape)-1]
	l := &linear{Matrix: kernels.Matrix{Format: format, Rows: rows, Cols: round.Up(cols, format.InputCols())}, inCols: cols}
	w.add(format.PackedBytes(rows, l.Cols), func(dst []byte) error {
		l.Data = dst
		return w.pack(l, t.Offset+int64(firstRow*t.Type.RowBytes(cols)), t.Type.RowBytes(cols))
	})
	return l
}

// pack reads a matrix whose rows have so many bytes in the file.
func (w *weights) pack(l *linear, offset int64, rowBytes int) error {
	paddedBytes := len(l.Data) / round.Up(l.Rows, kernels.TileRows)
	step := round.Up(min(l.Rows, round.Pieces(loadPieceBytes, paddedBytes)), kernels.TileRows)
	raw := make([]byte, step*paddedBytes)
	for first := 0; first < l.Rows; first += step {
		rows := min(step, l.Rows-first)
		if _, err := w.file.ReadAt(raw[:rows*rowBytes], offset+int64(first)*int64(rowBytes)); err != nil {
			return err
		}
		for row := rows - 1; row >= 0 && paddedBytes > rowBytes; row-- {
			copy(raw[row*paddedBytes:], raw[row*rowBytes:][:rowBytes])
			clear(raw[row*paddedBytes:][rowBytes:paddedBytes])
		}
		l.Format.Pack(l.Data[first*paddedBytes:], raw, rows, l.Cols)
	}
	return nil
}

// linear takes a matrix with whatever the file has of its bias and bounds.
func (w *weights) linear(name string, cols, rows int) *linear {
	l := w.matrix(name+".weight", 0, rows, cols, rows)
	if w.has(name + ".bias") {
		l.bias = w.vector(name+".bias", rows)
	}
	l.input, l.output = w.bounds(name+".input"), w.bounds(name+".output")
	return l
}

func (w *weights) bounds(name string) *bounds {
	if !w.has(name + "_min") {
		return nil
	}
	return &bounds{w.vector(name+"_min", 1), w.vector(name+"_max", 1)}
}

func (w *weights) layerNorm(name string, size int) *norm {
	return &norm{w.vector(name+".weight", size), w.vector(name+".bias", size)}
}

func (w *weights) rmsNorm(name string, size int) *norm {
	return &norm{weights: w.vector(name+".weight", size)}
}

func (w *weights) load(ctx context.Context) error {
	if w.mapping != nil {
		return nil
	}
	mapping, err := memory.Map(w.bytes)
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxLoaders))
	for _, p := range w.parts {
		group.Go(func() error {
			if err := groupCtx.Err(); err != nil {
				return err
			}
			return p.load(mapping[p.offset:][:p.bytes])
		})
	}
	if err := group.Wait(); err != nil {
		return errors.Join(fmt.Errorf("read the encoder's weights: %w", err), memory.Unmap(mapping))
	}
	w.mapping = mapping
	return nil
}

func (w *weights) unload() error {
	mapping := w.mapping
	w.mapping = nil
	return memory.Unmap(mapping)
}

func asFloats(b []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/4)
}

// checkFinite refuses a result that damaged weights have spoiled.
func checkFinite(values []float32) error {
	if !floats.AreFinite(values) {
		return errors.New("the encoder computed a number that is not finite; its file may be damaged")
	}
	return nil
}
