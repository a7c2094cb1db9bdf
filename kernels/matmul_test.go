package kernels

import (
	"bytes"
	"embed"
	"flag"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/kernels/internal/layout"
)

const canary = -12345.5

var onlyISA = flag.String("isa", "", "compare only this instruction set with the twins in the long tests, as emulators are slow")

// vectorCores has one for each instruction set. A test uses them again and again, since a core's scratch takes long to allocate.
func vectorCores() (cores []*Core) {
	for _, isa := range Supported()[1:] {
		if *onlyISA == "" || *onlyISA == string(isa) {
			cores = append(cores, NewCore(isa))
		}
	}
	return cores
}

func randomFloats(rng *rand.Rand, n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(rng.NormFloat64())
	}
	return x
}

func eachFormat(t *testing.T, test func(t *testing.T, f *Format)) {
	for _, typ := range layout.Types() {
		f, _ := FormatOf(typ.ID)
		t.Run(typ.Name, func(t *testing.T) { test(t, f) })
	}
}

// randomWeights returns a matrix as a file holds it. Every bit is drawn by fill, but for the exponents
// of floats, which must be finite.
func randomWeights(rng *rand.Rand, f *Format, rows, cols int, fill func() byte) []byte {
	raw := make([]byte, rows*f.rowBytes(cols))
	if !f.isQuantized() {
		size := f.t.BlockBytes / f.t.BlockCols
		for i := range raw {
			raw[i] = fill()
			if f.t.Float == layout.E4M3 && raw[i]&0x7f == layout.E4M3NaN {
				raw[i]--
			} else if size > 1 && i%size == size-1 {
				raw[i] = raw[i]&0x81 | 0x3c
			}
		}
		return raw
	}
	for i := range raw {
		raw[i] = fill()
		switch offset := i % f.t.BlockBytes; {
		case f.t.Factor != nil:
			if !f.t.GroupD && offset == f.t.BlockBytes-1 {
				raw[i] = raw[i]&0x8f | 0x20
			}
		case f.t.ExponentD && offset == f.t.D:
			raw[i] = raw[i]&7 | 120
		case !f.t.ExponentD && (offset == f.t.D+1 || f.t.HasMin() && offset == f.t.DMin+1):
			raw[i] = raw[i]&0x83 | 0x20
		}
	}
	return raw
}

func pack(f *Format, raw []byte, rows, cols int) Matrix {
	m := Matrix{f, rows, cols, bytes.Repeat([]byte{0xff}, f.PackedBytes(rows, cols))}
	f.Pack(m.Data, raw, rows, cols)
	return m
}

func indexes(n int) []int32 {
	index := make([]int32, n)
	for i := range index {
		index[i] = int32(i)
	}
	return index
}

func prepare(c *Core, f *Format, x []float32, cols int) Rows[byte] {
	in := Rows[byte]{Stride: c.InputBytes(f, cols), Index: indexes(len(x) / cols)}
	in.Data = make([]byte, len(in.Index)*in.Stride)
	c.Prepare(f, in.Data, x)
	return in
}

// product multiplies into shuffled rows with a canary behind each, and returns them in order.
func product(t *testing.T, c *Core, w Matrix, x []float32) (result []float32) {
	in := prepare(c, w.Format, x, w.Cols)
	out := Rows[float32]{Stride: tiles(w.Rows)*TileRows + 1, Index: indexes(len(in.Index))}
	slices.Reverse(out.Index)
	out.Data = slices.Repeat([]float32{canary}, len(out.Index)*out.Stride)
	c.MatMul(out, w, in)
	for i := range out.Index {
		if out.row(i)[out.Stride-1] != canary {
			t.Fatalf("%s wrote past row %d", c.isa, i)
		}
		result = append(result, out.row(i)[:w.Rows]...)
	}
	return result
}

func requireSameBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			t.Fatalf("%s: value %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

//go:embed testdata/*.bin
var fixtures embed.FS

func TestRowsAreThoseOfTheGGUFPackage(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *Format) {
		const rows, cols = 2, 512
		fixture, err := fixtures.ReadFile("testdata/" + f.String() + ".bin")
		if err != nil {
			t.Fatalf("%v; add the type to testdata/generate.py", err)
		}
		// Repeated to a whole tile, which is packed by other code than a partial one.
		raw, want := bytes.Repeat(fixture[:rows*f.rowBytes(cols)], 9), fixture[rows*f.rowBytes(cols):]
		w, got := pack(f, raw, 9*rows, cols), make([]float32, cols)
		for row := range w.Rows {
			w.Row(got, row)
			for col, v := range got {
				if expected := getFloat(want[4*(row%rows*cols+col):]); v != expected {
					t.Fatalf("row %d has %v in column %d, want %v", row, v, col, expected)
				}
			}
		}
	})
}

func TestMatMulAgreesWithDequantizedWeights(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *Format) {
		const rows, cols = 37, 512
		rng := rand.New(rand.NewPCG(1, 1))
		raw := randomWeights(rng, f, rows, cols, func() byte { return byte(rng.Uint32()) })
		// Integers up to 127, with one of 127 in each run, lose nothing as 8-bit activations.
		x := make([]float32, cols)
		for i := range x {
			x[i] = float32(rng.IntN(255) - 127)
			x[i-i%layout.PieceCols] = 127
		}
		w := pack(f, raw, rows, cols)
		got := product(t, NewCore(Plain), w, x)
		row := make([]float32, cols)
		for r := range rows {
			w.Row(row, r)
			var want, size float64
			for i, v := range row {
				want += float64(v) * float64(x[i])
				size += math.Abs(float64(v) * float64(x[i]))
			}
			if math.Abs(float64(got[r])-want) > 1e-6*size {
				t.Errorf("row %d gives %v, want %v", r, got[r], want)
			}
		}
	})
}

// An activation is off by at most half a step, and a step is 1/127 of the largest one that it is prepared with.
func TestRoundingOfActivationsStaysWithinItsBlock(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *Format) {
		const rows, cols = 16, 3 * MaxInputCols
		rng := rand.New(rand.NewPCG(6, 6))
		raw := randomWeights(rng, f, rows, cols, func() byte { return byte(rng.Uint32()) })
		// The first block has huge activations and no weights, so it must not disturb the others.
		for row := range rows {
			clear(raw[row*f.rowBytes(cols):][:f.rowBytes(f.InputCols())])
		}
		w, x := pack(f, raw, rows, cols), randomFloats(rng, cols)
		x[0] = 1e6
		got, weights := product(t, fastestCore(), w, x), make([]float32, cols)
		var halfSteps []float64
		for block := range slices.Chunk(x, f.InputCols()) {
			halfSteps = append(halfSteps, float64(max(slices.Max(block), -slices.Min(block)))/254)
		}
		for row := range rows {
			w.Row(weights, row)
			var want, bound float64
			for col, weight := range weights {
				want += float64(weight) * float64(x[col])
				bound += math.Abs(float64(weight)) * halfSteps[col/f.InputCols()]
			}
			if math.Abs(float64(got[row])-want) > bound {
				t.Errorf("row %d gives %v, want %v within %v", row, got[row], want, bound)
			}
		}
	})
}

func TestEveryISAAndBatchSizeGivesTheTwinsBits(t *testing.T) {
	twin, cores := NewCore(Plain), vectorCores()
	for _, c := range cores {
		t.Log("instruction set under test:", c.isa)
	}
	eachFormat(t, func(t *testing.T, f *Format) {
		rng := rand.New(rand.NewPCG(2, 2))
		for _, shape := range [][2]int{{176, 256}, {3, layout.PanelCols + 256}} {
			rows, cols := shape[0], shape[1]
			w := pack(f, randomWeights(rng, f, rows, cols, func() byte { return byte(rng.Uint32()) }), rows, cols)
			x := randomFloats(rng, 19*cols)
			clear(x[cols : cols+f.InputCols()])
			want := product(t, twin, w, x)
			x, want = slices.Repeat(x, 6), slices.Repeat(want, 6) // the twin is slow
			for _, c := range cores {
				for _, tokens := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 14, 19, 26, PanelTokens + 7} {
					for _, lead := range []int{-1, 1} {
						tuner := readTuner{lead: lead, products: 2} // past a trial
						c.tuners = [2]readTuner{tuner, tuner}
						got := product(t, c, w, x[:tokens*cols])
						requireSameBits(t, fmt.Sprint(c.isa, " with ", tokens, " tokens and a lead of ", lead), got,
							want[:tokens*rows])
					}
				}
			}
		}
	})
}

// withLargestEntries returns a format whose codebook, if it has one, holds only its largest value.
func withLargestEntries(f *Format) *Format {
	if f.t.Codebook == nil {
		return f
	}
	extreme, book := *f, *f.t.Codebook
	book.Entries = bytes.Repeat([]byte{slices.Max(book.Entries)}, len(book.Entries))
	extreme.t.Codebook = &book
	return &extreme
}

func TestExtremeQuantsDoNotOverflow(t *testing.T) {
	twin, cores := NewCore(Plain), vectorCores()
	eachFormat(t, func(t *testing.T, f *Format) {
		const rows, cols, tokens = 16, 256, 25
		f = withLargestEntries(f)
		x := slices.Repeat(append(slices.Repeat([]float32{1}, cols), slices.Repeat([]float32{-1}, cols)...), tokens)[:tokens*cols]
		for _, fill := range []byte{0x00, 0x7f, 0x80, 0xff} {
			w := pack(f, randomWeights(rand.New(rand.NewPCG(3, 3)), f, rows, cols, func() byte { return fill }), rows, cols)
			want := product(t, twin, w, x)
			for _, c := range cores {
				for _, n := range []int{1, 2, tokens} { // without a panel, and with one
					requireSameBits(t, fmt.Sprint(c.isa, " on bytes ", fill), product(t, c, w, x[:n*cols]), want[:n*rows])
				}
			}
		}
	})
}

func TestNaNInputReachesTheOutput(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *Format) {
		rng := rand.New(rand.NewPCG(4, 4))
		w := pack(f, randomWeights(rng, f, 16, 256, func() byte { return byte(rng.Uint32()) }), 16, 256)
		x := randomFloats(rng, 256)
		x[77] = float32(math.NaN())
		for _, isa := range Supported() {
			if got := product(t, NewCore(isa), w, x)[0]; !math.IsNaN(float64(got)) {
				t.Errorf("%s gives %v", isa, got)
			}
		}
	})
}

func TestEveryE4M3HasItsValue(t *testing.T) {
	f, _ := FormatOf(43)
	// Each row has one weight, and all 256 of E4M3 occur, in even and in odd columns.
	const rows, cols = 512, 32
	raw := make([]byte, rows*cols)
	for row := range rows {
		raw[row*cols+row/256] = byte(row)
	}
	w := pack(f, raw, rows, cols)
	for _, isa := range Supported() {
		for row, got := range product(t, NewCore(isa), w, slices.Repeat([]float32{1}, cols)) {
			exponent, mantissa := row>>3&15, float64(row&7)
			want := math.Ldexp(float64(min(exponent, 1))+mantissa/8, max(exponent, 1)-7) * float64(1-row>>6&2)
			if isNaN := row&0x7f == 0x7f; isNaN != math.IsNaN(float64(got)) || !isNaN && float64(got) != want {
				t.Errorf("%s makes %v of %#x", isa, got, byte(row))
			}
		}
	}
}

func TestPackWithoutVectorsGivesTheSameBytes(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *Format) {
		rng := rand.New(rand.NewPCG(5, 5))
		raw := randomWeights(rng, f, 40, 512, func() byte { return byte(rng.Uint32()) })
		plain := *f
		plain.hasVector = false
		want := pack(&plain, raw, 40, 512).Data
		for _, offset := range []int{0, 1, 16, 32} { // The vector stores depend on alignment.
			got := make([]byte, offset+len(want)+32)
			f.Pack(got[offset:], raw, 40, 512)
			if !bytes.Equal(got, slices.Concat(make([]byte, offset), want, make([]byte, 32))) {
				t.Errorf("the matrix at offset %d differs", offset)
			}
		}
	})
}

func TestMatMulRefusesRowsOutOfRange(t *testing.T) {
	f, _ := FormatOf(8)
	c := NewCore(Plain)
	defer func() {
		if got := recover(); got != "kernels: row is out of range" {
			t.Errorf("recovered %v", got)
		}
	}()
	out := Rows[float32]{make([]float32, 31), 16, []int32{1}}
	c.MatMul(out, Matrix{f, 16, 32, make([]byte, f.PackedBytes(16, 32))}, prepare(c, f, make([]float32, 32), 32))
}

func TestFMARoundsOnce(t *testing.T) {
	// The product is a tie, and the addend is too small for float64 to keep.
	const a, b = 1 + 1.0/(1<<12), 1 + 1.0/(1<<12)
	for _, c := range []float32{1e-30, -1e-30, 0} {
		exact := new(big.Float).SetPrec(300).SetFloat64(a * b)
		want, _ := exact.Add(exact, big.NewFloat(float64(c))).Float32()
		if got := fma(a, b, c); got != want {
			t.Errorf("fma with addend %g is %v, want %v", c, got, want)
		}
	}
}

// A pointer just behind an object stops the program when the collector meets it.
func TestMatMulLeavesNoPointerBehindTheWeights(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *Format) {
		w := Matrix{f, 32, 256, make([]byte, f.PackedBytes(32, 256))}
		for _, isa := range Supported()[1:] {
			c := NewCore(isa)
			product(t, c, w, make([]float32, w.Cols))
			if c.call.weights != &w.Data[0] && c.call.weights != &w.Data[len(w.Data)/2] { // the two tiles
				t.Errorf("%s moved the pointer to the weights", isa)
			}
		}
	})
}
