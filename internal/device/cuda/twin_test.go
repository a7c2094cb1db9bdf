//go:build cuda

package cuda

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
	"github.com/sluice/sluice/kernels"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testLimits() device.Limits {
	return device.Limits{InputRows: 80, InputCols: 1280, ExpertRows: 200, ExpertCols: 256, SparseBytes: 1 << 20}
}

// newGPU fails the test if the device does.
func newGPU(t *testing.T, limits device.Limits) *Device {
	d := must(newDevice(cudatest.Open(t), limits))
	t.Cleanup(func() {
		if err := d.Close(); err != nil || d.Err() != nil {
			t.Errorf("closed with %v, and failed with %v", err, d.Err())
		}
	})
	return d
}

func newCPU(t *testing.T, isa kernels.ISA, limits device.Limits) *cpu.Device {
	d := must(cpu.New(isa, 1, limits))
	t.Cleanup(func() { d.Close() })
	return d
}

// bench makes things with random contents on a device, and remembers them.
type bench struct {
	device.Device
	t       *testing.T
	random  *rand.Rand
	buffers []device.Buffer
	rows    []int // by buffer
	pages   []device.Page
	sizes   []int // by page
}

func newBench(t *testing.T, d device.Device) *bench {
	return &bench{Device: d, t: t, random: rand.New(rand.NewPCG(1, 2))}
}

func (b *bench) floats(count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(b.random.NormFloat64())
	}
	return values
}

// buffer has a further row, as a canary.
func (b *bench) buffer(rows, cols int) device.Buffer {
	made := must(b.NewBuffer(rows+1, cols))
	b.Write(made, b.floats((rows+1)*cols))
	b.buffers, b.rows = append(b.buffers, made), append(b.rows, rows+1)
	return made
}

// input is a buffer that has no canary, and is not compared.
func (b *bench) input(rows, cols int) device.Buffer {
	made := must(b.NewBuffer(rows, cols))
	b.Write(made, b.floats(rows*cols))
	return made
}

// page holds small finite numbers, be they read as halves or as floats.
func (b *bench) page(bytes int) device.Page {
	made, halves := must(b.NewPage(bytes)), make([]uint16, bytes/2)
	for i := range halves {
		halves[i] = uint16(b.random.Uint32())&0x87ff | 0x3800
	}
	made.Write(0, viewAs[byte](halves))
	b.t.Cleanup(made.Free)
	b.pages, b.sizes = append(b.pages, made), append(b.sizes, bytes)
	return made
}

func formatNamed(name string) *kernels.Format {
	all := kernels.Formats()
	return all[slices.IndexFunc(all, func(f *kernels.Format) bool { return f.String() == name })]
}

// matrix has random bits, but for those that would make a weight huge.
func (b *bench) matrix(format *kernels.Format, rows, cols int) device.Matrix {
	blockCols := format.InputCols()
	block := make([]byte, format.PackedBytes(1, blockCols)/kernels.TileRows)
	packed := kernels.Matrix{Format: format, Rows: 1, Cols: blockCols, Data: make([]byte, kernels.TileRows*len(block))}
	weights, blocks := make([]float32, blockCols), [][]byte{}
	for len(blocks) < 61 {
		for i := range block {
			block[i] = byte(b.random.Uint32())
			if format.String() == "F8_E4M3" {
				block[i] &^= 0x40 // the exponent
			} else if format.SameInput(formatNamed("F32")) && i%2 == 1 {
				block[i] = block[i]&0x83 | 0x3c
			}
		}
		format.Pack(packed.Data, block, 1, blockCols)
		packed.Row(weights, 0)
		if largest := max(slices.Max(weights), -slices.Min(weights)); largest < 4 && largest > 0.01 {
			blocks = append(blocks, slices.Clone(block))
		}
	}
	var file []byte
	for range rows * cols / blockCols {
		file = append(file, blocks[b.random.IntN(len(blocks))]...)
	}
	return must(b.Load(b.t.Context(), []device.Source{{File: bytes.NewReader(file), Format: format, Rows: rows, Cols: cols}}))[0]
}

func (b *bench) read(buffer device.Buffer, from, to int) (values []float32) {
	for row := from; row < to; row++ {
		values = append(values, b.Read(buffer, row)...)
	}
	return values
}

func (b *bench) readPage(i int) []byte {
	content := make([]byte, b.sizes[i])
	b.pages[i].Read(content, 0)
	return content
}

// twins runs work on the GPU and on the plain Go kernels. Then all pages must hold the same bytes, and all
// buffers the same bits.
func twins(t *testing.T, work func(b *bench)) {
	t.Helper()
	got, want := newBench(t, newGPU(t, testLimits())), newBench(t, newCPU(t, kernels.Plain, testLimits()))
	work(got)
	work(want)
	for i, rows := range want.rows {
		if at := differs(got.read(got.buffers[i], 0, rows), want.read(want.buffers[i], 0, rows)); at >= 0 {
			row, col := at/want.buffers[i].Cols(), at%want.buffers[i].Cols()
			t.Errorf("buffer %d has %g in row %d, column %d, want %g",
				i, got.Read(got.buffers[i], row)[col], row, col, want.Read(want.buffers[i], row)[col])
		}
	}
	for i := range want.pages {
		if !bytes.Equal(got.readPage(i), want.readPage(i)) {
			t.Errorf("page %d differs", i)
		}
	}
}

// differs returns the first index at which the bits differ or the values are not finite, or -1.
func differs(got, want []float32) int {
	for i, expected := range want {
		if got[i]-expected != 0 || math.Float32bits(got[i]) != math.Float32bits(expected) {
			return i
		}
	}
	return -1
}
