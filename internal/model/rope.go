package model

import (
	"io"
	"math"
)

// Yarn stretches a model's positions beyond the context that it was trained on. Pairs that turn more
// than FastTurns times in that context keep their frequency, those under SlowTurns are slowed by Factor,
// and those between are blended.
type Yarn struct{ Factor, OriginalContext, FastTurns, SlowTurns float64 }

// rope returns the radians per position of each pair of a head, and the factor on queries and keys.
func (c *Config) rope() (frequencies []float64, gain float64) {
	dim := float64(c.HeadDim)
	for pair := range c.HeadDim / 2 {
		frequencies = append(frequencies, math.Pow(c.RopeBase, -2*float64(pair)/dim))
	}
	y := c.Yarn
	if y == nil {
		return frequencies, 1
	}
	pairThatTurns := func(turns float64) float64 {
		return dim * math.Log(y.OriginalContext/(2*math.Pi*turns)) / (2 * math.Log(c.RopeBase))
	}
	fast, slow := max(0, pairThatTurns(y.FastTurns)), min(dim-1, pairThatTurns(y.SlowTurns))
	for pair := range frequencies {
		slowed := min(1, max(0, (float64(pair)-fast)/max(slow-fast, 0.001)))
		frequencies[pair] *= 1 - slowed + slowed/y.Factor
	}
	return frequencies, 1 + 0.1*math.Log(max(1, y.Factor))
}

// pairedRows reads a tensor of queries or keys as if the two halves of each head were interleaved.
// A family that rotates value i with value i + HeadDim/2 then rotates neighbours like the others, and
// attention cannot tell, since it only multiplies queries with keys. Reads must cover whole rows.
type pairedRows struct {
	file              io.ReaderAt
	start             int64 // of the tensor
	rowBytes, headDim int
}

func (r pairedRows) ReadAt(p []byte, offset int64) (n int, err error) {
	for row := int(offset-r.start) / r.rowBytes; n < len(p); row, n = row+1, n+r.rowBytes {
		i := row % r.headDim
		source := row - i + i%2*(r.headDim/2) + i/2
		if _, err := r.file.ReadAt(p[n:][:r.rowBytes], r.start+int64(source)*int64(r.rowBytes)); err != nil {
			return n, err
		}
	}
	return n, nil
}
