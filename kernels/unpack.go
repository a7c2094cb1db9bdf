package kernels

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/x448/float16"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// block is a block of one row, unpacked. A weight is d*scale*quant - dMin*min.
type block struct {
	quants       [MaxInputCols]int8
	scales, mins [MaxInputCols / 16]int32   // by group
	d            [MaxInputCols / 16]float32 // one for each DCols columns
	dMin         float32
}

func (f *Format) loadBlock(b *block, tile []byte, row, index int) {
	t := &f.t
	packed := tile[index*TileRows*t.BlockBytes:]
	if t.Codebook != nil {
		f.lookUpQuants(b, packed, row)
	} else {
		f.loadQuants(b, packed, row)
	}
	for group := range t.BlockCols / t.GroupCols {
		b.scales[group], b.mins[group] = 1, 1
		if t.Scale != nil {
			b.scales[group] = int32(int8(gather(f.scales[group], packed, row))) - int32(t.ScaleZero)
		}
		if t.OddScale {
			b.scales[group] = 2*b.scales[group] + 1
		}
		if t.Min != nil {
			b.mins[group] = int32(gather(f.mins[group], packed, row))
		}
	}
	for i := range t.BlockCols / t.DCols() {
		b.d[i] = f.loadD(packed, row, i) * t.DFactor()
	}
	if t.HasMin() {
		b.dMin = getHalf(packed[t.DMin*TileRows+2*row:])
	}
	if t.AddsMin {
		b.dMin = -b.dMin
	}
}

func (f *Format) loadQuants(b *block, packed []byte, row int) {
	t := &f.t
	for step, runs := range f.quants {
		quants := gather(runs, packed, row)
		for i := range layout.StepCols {
			quant := int8(quants >> (8 * i))
			if t.Levels != nil {
				quant = t.Levels[quant]
			}
			if !t.SignedQuant {
				quant -= int8(t.Zero)
			}
			b.quants[step*layout.StepCols+i] = quant
		}
	}
}

func (f *Format) lookUpQuants(b *block, packed []byte, row int) {
	book := f.t.Codebook
	for entry, runs := range f.indices {
		offset := 0
		if book.Lowered != nil {
			offset = f.t.Zero + 2*int(gather(f.lowered[entry], packed, row))
		}
		for i, value := range book.Entries[int(gather(runs, packed, row))*book.Cols:][:book.Cols] {
			b.quants[entry*book.Cols+i] = int8(int(value) - offset)
		}
	}
	for i, runs := range f.signs {
		signs := gather(runs, packed, row)
		if f.impliesSign {
			signs |= uint32(bits.OnesCount32(signs)%2) << (layout.SignCols - 1)
		}
		for col := range layout.SignCols {
			b.quants[i*layout.SignCols+col] *= 1 - 2*int8(signs>>col&1)
		}
	}
}

// loadD returns a block's i-th D, as it is stored.
func (f *Format) loadD(packed []byte, row, i int) float32 {
	switch t := &f.t; {
	case t.ExponentD:
		return math.Float32frombits(uint32(packed[t.D*TileRows+row])<<23) * 0.5
	case t.Factor == nil:
		return getHalf(packed[t.D*TileRows+2*row:])
	case !t.GroupD:
		return float16.Frombits(uint16(gather(f.factors[i], packed, row))).Float32()
	}
	stored := byte(gather(f.factors[i], packed, row))
	if stored == layout.E4M3NaN {
		return 0
	}
	return e4m3Magnitude(stored)
}

// e4m3Magnitude reads the lower seven bits as those of a half, whose exponent has a bias of 8 more.
func e4m3Magnitude(b byte) float32 {
	return float16.Frombits(uint16(b&0x7f)<<7).Float32() * layout.E4M3Factor
}

func e4m3(b byte) float32 {
	switch {
	case b&0x7f == layout.E4M3NaN:
		return float32(math.NaN())
	case b&0x80 != 0:
		return -e4m3Magnitude(b)
	}
	return e4m3Magnitude(b)
}

// gather reads four bytes whatever a unit's size, since the mask hides the rest.
func gather(runs []layout.Run, block []byte, row int) (value uint32) {
	for _, run := range runs {
		value |= bits.RotateLeft32(binary.LittleEndian.Uint32(block[run.Offset+run.Size*row:]), -run.Shift) & run.Mask
	}
	return value
}

func (f *Format) float(tile []byte, row, col int) float32 {
	switch i := col*TileRows + row; f.t.Float {
	case layout.F16:
		return getHalf(tile[2*i:])
	case layout.E4M3:
		return e4m3(tile[2*(col/2*TileRows+row)+col%2])
	case layout.BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(tile[2*i:])) << 16)
	default:
		return getFloat(tile[4*i:])
	}
}

// Row writes the weights of one row to dst, as an embedding needs them.
func (m Matrix) Row(dst []float32, row int) {
	require(row >= 0 && row < m.Rows, "row is out of range")
	f := m.Format
	tile := m.tile(row / TileRows)
	if !f.isQuantized() {
		for col := range m.Cols {
			dst[col] = f.float(tile, row%TileRows, col)
		}
		return
	}
	var b block
	for first := 0; first < m.Cols; first += f.t.BlockCols {
		f.loadBlock(&b, tile, row%TileRows, first/f.t.BlockCols)
		for group := range f.t.BlockCols / f.t.GroupCols {
			scale := b.d[group*f.t.GroupCols/f.t.DCols()] * float32(b.scales[group])
			offset := float32(b.dMin * float32(b.mins[group]))
			for col := group * f.t.GroupCols; col < (group+1)*f.t.GroupCols; col++ {
				dst[first+col] = float32(scale*float32(b.quants[col])) - offset
			}
		}
	}
}

// Decode fills values with rows of cols weights, which raw has as a GGUF file does. scratch needs their PackedBytes.
func (f *Format) Decode(values []float32, scratch, raw []byte, cols int) {
	m := Matrix{Format: f, Rows: len(values) / cols, Cols: cols, Data: scratch}
	f.Pack(m.Data, raw, m.Rows, cols)
	for row := range m.Rows {
		m.Row(values[row*cols:][:cols], row)
	}
}
