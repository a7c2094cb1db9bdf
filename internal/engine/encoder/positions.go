package encoder

import (
	"github.com/sluice/sluice/internal/portable"
	"github.com/sluice/sluice/kernels"
)

// addRow adds a row of a table, times weight, to x.
func addRow(core *kernels.Core, x []float32, table *vector, row int, weight float32) {
	core.AddScaled(x, table.values[row*len(x):][:len(x)], weight)
}

// neighbour is an entry of a table, and its share in an interpolation.
type neighbour struct {
	index  int
	weight float32
}

// neighbours stretches a table of some entries over count places, end to end, and interpolates at one of those.
func neighbours(place, count, entries int) [2]neighbour {
	at := float32(place*(entries-1)) / float32(max(1, count-1))
	below := int(at)
	beyond := at - float32(below)
	return [2]neighbour{{below, 1 - beyond}, {min(below+1, entries-1), beyond}}
}

// ropeLayout says which quarters of a head are rotated against each other.
type ropeLayout int

const (
	wholeHead ropeLayout = iota // the first with the third by the patch's row, and the second with the fourth by its column
	halfHeads                   // the first with the second by its column, and the third with the fourth by its row
)

// rotation returns the function that turns a query or key of a tile by the place of its patch.
func (v *Vision) rotation(size point) func(head []float32, row int) {
	type angle struct{ cos, sin float32 }
	quarter := v.headSize / 4
	angles := make([]angle, max(size.x, size.y)*quarter)
	for i := range angles {
		sin, cos := portable.Sincos(float64(i/quarter) * portable.Pow(v.ropeTheta, -float64(i%quarter)/float64(quarter)))
		angles[i] = angle{float32(cos), float32(sin)}
	}
	turn := func(first, second []float32, place int) {
		for i, a := range angles[place*quarter:][:quarter] {
			x, y := first[i], second[i]
			first[i], second[i] = float32(x*a.cos)-float32(y*a.sin), float32(y*a.cos)+float32(x*a.sin) // no platform fuses these
		}
	}
	return func(head []float32, row int) {
		at := v.patchAt(row, size)
		if v.ropeLayout == wholeHead {
			turn(head, head[2*quarter:], at.y)
			turn(head[quarter:], head[3*quarter:], at.x)
		} else {
			turn(head, head[quarter:], at.x)
			turn(head[2*quarter:], head[3*quarter:], at.y)
		}
	}
}
