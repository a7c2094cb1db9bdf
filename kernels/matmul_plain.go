package kernels

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/x448/float16"

	"github.com/sluice/sluice/kernels/internal/layout"
)

func preparePlain(f *Format, dst []byte, x []float32) {
	in := f.t.Input(layout.Quads)
	for ; len(x) > 0; x, dst = x[layout.InputCols:], dst[in.Bytes:] {
		largest := math.Float32bits(layout.LeastMagnitude)
		for _, v := range x[:layout.InputCols] {
			largest = max(largest, math.Float32bits(v)&math.MaxInt32)
		}
		magnitude := math.Float32frombits(largest)
		putFloat(dst[in.Scale:], magnitude*(1.0/127))
		for col := 0; col < layout.InputCols; col += f.t.GroupCols {
			sum := 0
			for i := col; i < col+f.t.GroupCols; i++ {
				q := int8(math.RoundToEven(float64(x[i] * (127 / magnitude))))
				dst[i] = byte(q)
				sum += int(q)
			}
			if to := dst[in.Sums+col/f.t.GroupCols*4:]; f.t.HasMin() {
				putFloat(to, float32(sum))
			} else {
				binary.LittleEndian.PutUint32(to, uint32(-f.t.Zero*sum))
			}
		}
	}
}

func multiplyPlain(out Rows[float32], s strip, in Rows[byte]) {
	for row := range s.tiles * TileRows {
		tile := s.data[row/TileRows*s.tileBytes:]
		for token := 0; !s.add && token < len(in.Index); token++ {
			out.row(token)[row] = 0
		}
		if s.format.isQuantized() {
			addQuantizedRow(out, s.format, tile, row, s.cols, in)
		} else {
			addFloatRow(out, s.format, tile, row, s.cols, in)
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
	form := f.t.Input(layout.Quads)
	var g group
	for col := 0; col < cols; col += f.t.GroupCols {
		f.loadGroup(&g, tile, row%TileRows, col)
		within := col % layout.InputCols
		for token := range in.Index {
			record := in.row(token)[col/layout.InputCols*form.Bytes:]
			var sum int32
			for i, x := range record[within:][:f.t.GroupCols] {
				sum += int32(g.quants[i%layout.InputCols]) * int32(int8(x))
			}
			var term float32
			if extra := record[form.Sums+within/f.t.GroupCols*4:]; f.t.HasMin() {
				term = fma(-g.min, getFloat(extra), float32(sum)*g.scale)
			} else {
				term = float32(sum+int32(binary.LittleEndian.Uint32(extra))) * g.scale
			}
			total := &out.row(token)[row]
			*total = fma(term, getFloat(record[form.Scale:]), *total)
		}
	}
}

// group is one row's weights that share a scale.
type group struct {
	quants     [layout.InputCols]byte
	scale, min float32
}

func (f *Format) loadGroup(g *group, tile []byte, row, col int) {
	block := tile[TileRows*f.rowBytes(col):]
	col %= f.t.BlockCols
	for i := 0; i < f.t.GroupCols; i += layout.StepCols {
		binary.LittleEndian.PutUint32(g.quants[i:], gather(f.quants[(col+i)/layout.StepCols], block, row))
	}
	for i := 0; i < f.t.GroupCols && (f.t.Levels != nil || f.t.SignedQuant); i++ {
		if f.t.Levels != nil {
			g.quants[i] = byte(f.t.Levels[g.quants[i]])
		}
		if f.t.SignedQuant {
			g.quants[i] ^= 0x80
		}
	}
	if f.t.ExponentD {
		g.scale = math.Float32frombits(uint32(block[f.t.D*TileRows+row])<<23) * 0.5
	} else {
		g.scale = getHalf(block[f.t.D*TileRows+2*row:])
	}
	if runs := f.scales[col/f.t.GroupCols]; runs != nil {
		scale := int(gather(runs, block, row))
		if f.t.SignedScale {
			scale = int(int8(scale))
		}
		g.scale *= float32(scale - f.t.ScaleZero)
	}
	if f.t.HasMin() {
		g.min = getHalf(block[f.t.DMin*TileRows+2*row:])
	}
	if runs := f.mins[col/f.t.GroupCols]; runs != nil {
		g.min *= float32(gather(runs, block, row))
	}
	if f.t.AddsMin {
		g.min = -g.min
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
	tile := m.Data[row/TileRows*TileRows*f.rowBytes(m.Cols):]
	if !f.isQuantized() {
		for col := range m.Cols {
			dst[col] = f.float(tile, row%TileRows, col)
		}
		return
	}
	var g group
	for col := 0; col < m.Cols; col += f.t.GroupCols {
		f.loadGroup(&g, tile, row%TileRows, col)
		for i, q := range g.quants[:f.t.GroupCols] {
			dst[col+i] = float32(g.scale*float32(int(q)-f.t.Zero)) - g.min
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
