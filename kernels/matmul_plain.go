package kernels

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/x448/float16"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// plainInput is the twin's record. Of its fields, the twin needs only the quants and the scale.
func (f *Format) plainInput() layout.Input { return f.t.Input(layout.Quads) }

func preparePlain(f *Format, dst []byte, x []float32) {
	in := f.plainInput()
	for ; len(x) > 0; x, dst = x[f.t.BlockCols:], dst[in.Bytes:] {
		magnitude := largestSize(x[:f.t.BlockCols], layout.LeastMagnitude)
		putFloat(dst[in.Scale:], magnitude*(1.0/127))
		for col, v := range x[:f.t.BlockCols] {
			dst[in.Piece(col)+col%layout.PieceCols] = byte(int8(math.RoundToEven(float64(v * (127 / magnitude)))))
		}
	}
}

func multiplyPlain(out Rows[float32], w Matrix, in Rows[byte]) {
	for row := range tiles(w.Rows) * TileRows {
		for token := range in.Index {
			out.row(token)[row] = 0
		}
		if tile := w.tile(row / TileRows); w.Format.isQuantized() {
			addQuantizedRow(out, w.Format, tile, row, w.Cols, in)
		} else {
			addFloatRow(out, w.Format, tile, row, w.Cols, in)
		}
	}
}

func addFloatRow(out Rows[float32], f *Format, tile []byte, row, cols int, in Rows[byte]) {
	var weights [64]float32
	for from := 0; from < cols; from += len(weights) {
		weights := weights[:min(len(weights), cols-from)]
		for i := range weights {
			weights[i] = f.float(tile, row%TileRows, from+i)
		}
		for token := range in.Index {
			x, total := in.row(token)[4*from:], out.row(token)[row]
			for i, w := range weights {
				total = fma(w, getFloat(x[4*i:]), total)
			}
			out.row(token)[row] = total
		}
	}
}

func addQuantizedRow(out Rows[float32], f *Format, tile []byte, row, cols int, in Rows[byte]) {
	form, groupCols := f.plainInput(), f.t.GroupCols
	var b block
	for index := range cols / f.t.BlockCols {
		f.loadBlock(&b, tile, row%TileRows, index)
		for token := range in.Index {
			record := in.row(token)[index*form.Bytes:]
			var scaled, mins int32
			for group, col := 0, 0; col < f.t.BlockCols; group, col = group+1, col+groupCols {
				var sum, inputSum int32
				inputs := record[form.Piece(col)+col%layout.PieceCols:][:groupCols]
				for i, quant := range b.quants[col:][:groupCols] {
					sum += int32(quant) * int32(int8(inputs[i]))
					inputSum += int32(int8(inputs[i]))
				}
				scaled += b.scales[group] * sum
				mins += b.mins[group] * inputSum
			}
			term := float32(scaled) * b.d
			if f.t.HasMin() {
				term = fma(float32(scaled), b.d, -b.dMin*float32(mins))
			}
			total := &out.row(token)[row]
			*total = fma(term, getFloat(record[form.Scale:]), *total)
		}
	}
}

// block is a block of one row, unpacked. A weight is d*scale*quant - dMin*min.
type block struct {
	quants       [MaxInputCols]int8
	scales, mins [MaxInputCols / 16]int32 // by group
	d, dMin      float32
}

func (f *Format) loadBlock(b *block, tile []byte, row, index int) {
	t := &f.t
	packed := tile[index*TileRows*t.BlockBytes:]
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
	for group := range f.scales {
		b.scales[group], b.mins[group] = 1, 1
		if t.Scale != nil {
			b.scales[group] = int32(int8(gather(f.scales[group], packed, row))) - int32(t.ScaleZero)
		}
		if t.Min != nil {
			b.mins[group] = int32(gather(f.mins[group], packed, row))
		}
	}
	if t.ExponentD {
		b.d = math.Float32frombits(uint32(packed[t.D*TileRows+row])<<23) * 0.5
	} else {
		b.d = getHalf(packed[t.D*TileRows+2*row:])
	}
	if t.HasMin() {
		b.dMin = getHalf(packed[t.DMin*TileRows+2*row:])
	}
	if t.AddsMin {
		b.dMin = -b.dMin
	}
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
		for group := range f.scales {
			scale, offset := b.d*float32(b.scales[group]), float32(b.dMin*float32(b.mins[group]))
			for col := group * f.t.GroupCols; col < (group+1)*f.t.GroupCols; col++ {
				dst[first+col] = float32(scale*float32(b.quants[col])) - offset
			}
		}
	}
}

func getHalf(b []byte) float32     { return float16.Frombits(binary.LittleEndian.Uint16(b)).Float32() }
func getFloat(b []byte) float32    { return math.Float32frombits(binary.LittleEndian.Uint32(b)) }
func putFloat(b []byte, v float32) { binary.LittleEndian.PutUint32(b, math.Float32bits(v)) }

// fma returns a*b + c rounded once, as the processor's instruction does. The product is exact in
// float64. Rounding the sum twice can only go wrong when it lands on a tie, so there the error of the
// first rounding decides.
func fma(a, b, c float32) float32 {
	product, addend := float64(a)*float64(b), float64(c)
	sum := product + addend
	if sumBits := math.Float64bits(sum); sumBits&(1<<28-1) == 0 {
		part := sum - product
		if lost := (product - (sum - part)) + (addend - part); lost > 0 || lost < 0 {
			sum = math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
		}
	}
	return float32(sum)
}
