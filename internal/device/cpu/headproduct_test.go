package cpu

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// Published files have the maps of latent attention in many types. The rows are more than a thread prepares at once.
func TestEachHeadsProductIsThatOfItsOwnMatrix(t *testing.T) {
	const heads, headRows, cols, rest, rows = 3, 48, 512, 16, 2*kernels.PanelTokens + 1
	rng := rand.New(rand.NewPCG(1, 1))
	isa, _ := kernels.ChooseISA("")
	d, err := New(isa, 3, device.Limits{InputRows: rows + 2, InputCols: cols, ExpertRows: 1, ExpertCols: cols})
	check(t, err)
	defer d.Close()
	newBuffer := func(cols int) device.Buffer {
		b, err := d.NewBuffer(rows+2, cols)
		check(t, err)
		return b
	}
	in, out, headIn, headOut := newBuffer(heads*(cols+rest)), newBuffer(heads*(headRows+rest)), newBuffer(cols), newBuffer(headRows)
	values := randomValues(rng, (rows+1)*in.Cols())
	d.Write(in, values)
	part := func(row, head int) []float32 { return values[((row+1)*heads+head)*(cols+rest):][:cols+rest] }
	for _, format := range kernels.Formats() {
		headBytes := format.PackedBytes(headRows, cols)
		raw := make([]byte, heads*headBytes)
		for i := range raw {
			raw[i] = byte(rng.Uint32()) &^ 0x44 // no exponent is all ones
		}
		sources := []device.Source{{File: bytes.NewReader(raw), Format: format, Rows: heads * headRows, Cols: cols}}
		for own := range slices.Chunk(raw, headBytes) {
			sources = append(sources, device.Source{File: bytes.NewReader(own), Format: format, Rows: headRows, Cols: cols})
		}
		matrices, err := d.Load(t.Context(), sources)
		check(t, err)
		d.MatMulHeads(device.HeadProduct{Out: out, In: in, OutRow: 2, InRow: 1, Rows: rows, Heads: heads, Weights: matrices[0], Scale: 3})
		for head, own := range matrices[1:] {
			var inputs []float32
			for row := range rows {
				inputs = append(inputs, part(row, head)[:cols]...)
			}
			d.Write(headIn, inputs)
			d.MatMul(headIn, rows, device.Product{Out: headOut, Weights: own, Scale: 3})
			for row := range rows {
				want := slices.Concat(d.Read(headOut, row), part(row, head)[cols:])
				if got := d.Read(out, row+2)[head*len(want):][:len(want)]; !slices.Equal(got, want) {
					t.Fatalf("%s: head %d of row %d is %v, want %v", format, head, row, got, want)
				}
			}
		}
	}
}
