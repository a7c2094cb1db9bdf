package synth

import (
	"encoding/binary"
	"io"
	"math/rand/v2"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
)

const (
	poolValues = 1 << 20 // how many values of each kind are really drawn and quantized
	runValues  = 256     // whole blocks of every type
	writeBytes = 1 << 20
)

// spread is a normal distribution.
type spread struct{ mean, deviation float64 }

// valueSource makes weights. Quantizing is far slower than a disk, so once a pool of values is full,
// further ones are short runs from random places in it. A row is several runs, so no two are alike.
type valueSource struct {
	random *rand.Rand
	pools  map[poolKey][]byte
	buffer []byte
}

type poolKey struct {
	kind gguf.Type
	spread
}

func newValueSource(seed uint64) *valueSource {
	return &valueSource{random: rand.New(rand.NewPCG(seed, 0)), pools: map[poolKey][]byte{}}
}

func (s *valueSource) write(out io.Writer, t tensor) error {
	if t.fixed != nil {
		return binary.Write(out, binary.LittleEndian, t.fixed)
	}
	key := poolKey{t.Type, t.spread}
	runBytes, poolBytes := t.Type.RowBytes(runValues), t.Type.RowBytes(poolValues)
	blockBytes := t.Type.RowBytes(t.Type.BlockValues())
	pool, starts := s.pools[key], (poolBytes-runBytes)/blockBytes+1
	for left := t.Bytes; left > 0; left -= int64(len(s.buffer)) {
		size := int(min(left, int64(writeBytes/runBytes*runBytes)))
		for s.buffer = s.buffer[:0]; len(s.buffer) < size; {
			start := len(pool)
			if start < poolBytes {
				pool = append(pool, make([]byte, runBytes)...)
				if err := s.draw(pool[start:], key); err != nil {
					return err
				}
			} else {
				start = s.random.IntN(starts) * blockBytes
			}
			s.buffer = append(s.buffer, pool[start:][:min(runBytes, size-len(s.buffer))]...)
		}
		if _, err := out.Write(s.buffer); err != nil {
			return err
		}
	}
	s.pools[key] = pool
	return nil
}

func (s *valueSource) draw(run []byte, key poolKey) error {
	values := make([]float32, runValues)
	for i := range values {
		values[i] = float32(key.mean + float64(key.deviation*s.random.NormFloat64()))
	}
	return quant.Quantize(key.kind, run, values)
}
