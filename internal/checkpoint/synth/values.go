package synth

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/x448/float16"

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
	if size, ok := unscaledSizes[key.kind]; ok {
		s.drawBlocks(run, key.kind, key.deviation/size)
		return nil
	}
	values := make([]float32, runValues)
	for i := range values {
		values[i] = float32(key.mean + float64(key.deviation*s.random.NormFloat64()))
	}
	return quant.Quantize(key.kind, run, values)
}

// The types that Sluice cannot quantize to. A block is a 16-bit scale, and then bytes of which any are valid.
const (
	iq2XXS gguf.Type = 16
	iq3XXS gguf.Type = 18
	iq1S   gguf.Type = 19
	iq4NL  gguf.Type = 20
	iq3S   gguf.Type = 21
	iq2S   gguf.Type = 22
	iq4XS  gguf.Type = 23
)

// unscaledSizes are the root mean squares of the values of random blocks whose scale is 1.
var unscaledSizes = map[gguf.Type]float64{iq1S: 7.23, iq2XXS: 53.4, iq2S: 56.5, iq3XXS: 142, iq3S: 140, iq4XS: 1250, iq4NL: 67.5}

// drawBlocks fills run with random blocks. The scales have random signs, which makes the mean zero.
func (s *valueSource) drawBlocks(run []byte, kind gguf.Type, scale float64) {
	for i := range run {
		run[i] = byte(s.random.Uint32())
	}
	for block := range slices.Chunk(run, kind.RowBytes(kind.BlockValues())) {
		const signBit = 0x80
		binary.LittleEndian.PutUint16(block, float16.Fromfloat32(float32(scale)).Bits()|uint16(block[1]&signBit)<<8)
	}
}
