package kernels

import (
	"encoding/binary"
	"math"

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
	form, groupCols, dCols := f.plainInput(), f.t.GroupCols, f.t.DCols()
	var b block
	for index := range cols / f.t.BlockCols {
		f.loadBlock(&b, tile, row%TileRows, index)
		for token := range in.Index {
			record := in.row(token)[index*form.Bytes:]
			total := &out.row(token)[row]
			for first := 0; first < f.t.BlockCols; first += dCols {
				var scaled, mins int32
				for col := first; col < first+dCols; col += groupCols {
					var sum, inputSum int32
					inputs := record[form.Piece(col)+col%layout.PieceCols:][:groupCols]
					for i, quant := range b.quants[col:][:groupCols] {
						sum += int32(quant) * int32(int8(inputs[i]))
						inputSum += int32(int8(inputs[i]))
					}
					scaled += b.scales[col/groupCols] * sum
					mins += b.mins[col/groupCols] * inputSum
				}
				term := float32(scaled) * b.d[first/dCols]
				if f.t.HasMin() {
					term = fma(float32(scaled), b.d[first/dCols], -b.dMin*float32(mins))
				}
				*total = fma(term, getFloat(record[form.Scale:]), *total)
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
	product, addend := float64(float64(a)*float64(b)), float64(c)
	sum := product + addend
	if sumBits := math.Float64bits(sum); sumBits&(1<<28-1) == 0 {
		part := sum - product
		if lost := (product - (sum - part)) + (addend - part); lost > 0 || lost < 0 {
			sum = math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
		}
	}
	return float32(sum)
}
