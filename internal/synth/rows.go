package synth

import (
	"io"
	"math"
	"math/rand/v2"

	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/quant"
)

// poolValues is how many values of each kind of row are really drawn and quantized.
const poolValues = 1 << 20

// rowSource makes rows of weights. Quantizing is far slower than a disk, so once a pool of rows is
// full, each further row is a window on it that starts at a random block.
type rowSource struct {
	random *rand.Rand
	pools  map[rowKind][]byte
}

type rowKind struct {
	kind   gguf.Type
	cols   int
	isNorm bool
}

func newRowSource(seed uint64) *rowSource {
	return &rowSource{random: rand.New(rand.NewPCG(seed, 0)), pools: map[rowKind][]byte{}}
}

func (s *rowSource) write(out io.Writer, t gguf.Tensor) error {
	key := rowKind{t.Type, t.Shape[0], len(t.Shape) == 1}
	mean, deviation := 0.0, 1/math.Sqrt(float64(key.cols)) // keeps the size of the input
	if key.isNorm {
		mean, deviation = 1, 0.1
	}
	rowBytes, blockBytes := t.Type.RowBytes(key.cols), t.Type.RowBytes(t.Type.BlockValues())
	pool, values := s.pools[key], make([]float32, key.cols)
	for range t.Values() / key.cols {
		start := len(pool)
		if len(pool) < t.Type.RowBytes(poolValues) {
			for i := range values {
				values[i] = float32(mean + float64(deviation*s.random.NormFloat64()))
			}
			pool = append(pool, make([]byte, rowBytes)...)
			if err := quant.Quantize(t.Type, pool[start:], values); err != nil {
				return err
			}
		} else {
			start = s.random.IntN((len(pool)-rowBytes)/blockBytes+1) * blockBytes
		}
		if _, err := out.Write(pool[start:][:rowBytes]); err != nil {
			return err
		}
	}
	s.pools[key] = pool
	return nil
}
