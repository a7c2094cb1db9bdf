package model

import (
	"math/bits"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/kernels"
)

// compressor makes one entry of each block of positions, and keeps those in the pages. Its state has the blocks that have not ended.
// Its tensors but for value may be nil.
type compressor struct {
	kernels.EntryDims
	pooling              device.Pooling
	value, gate          *matrix
	valueNorm, valueBias *vector // a layer norm, before the pooling
	gateBias, entryNorm  *vector
	valueEpsilon         float32
	rotation             int // in Pass.angles
	takesKVType          bool
	at                   place

	values, gates, pooled device.Buffer
}

// checkRatio refuses a setting that is no size for a block.
func (s *settings) checkRatio(key string, ratio, most int) {
	if ratio < 2 || ratio > most || bits.OnesCount(uint(ratio)) != 1 {
		s.fail("setting %s is not supported unless it is a power of two from 2 to %d, and it has %d", s.prefix+key, most, ratio)
	}
}

// compressor returns one without tensors, whose entries turn by the first position of their block.
func (b *binder) compressor(size, ratio int, overlaps bool, turn rope) *compressor {
	turn.lag = ratio - 1
	c := &compressor{
		EntryDims: kernels.EntryDims{Size: size, Ratio: ratio}, pooling: device.Pooling{Dim: size, Ratio: ratio, Overlaps: overlaps},
		rotation: b.rotation(turn, size),
	}
	c.at = b.remember(c)
	b.scratch(&c.values, "values to pool", 1, c.width())
	b.scratch(&c.gates, "gates to pool", 1, c.width())
	b.scratch(&c.pooled, "pooled", 1, size)
	return c
}

// width is the number of a position's values, and of its gates.
func (c *compressor) width() int { return c.pooling.OpenEntries() * c.Size }

// bindGates weighs the positions of a block by their tokens and their places.
func (c *compressor) bindGates(b *binder, name string) {
	c.gate, c.gateBias = b.matrix(name+"_gate", c.width(), b.Hidden, false), b.vector(name+"_ape.weight", c.width(), c.Ratio)
}

func (c *compressor) pageBytes() int { return c.Bytes() }
func (c *compressor) clearPage(page []byte, first int) {
	kernels.ClearEntries(page, first, c.EntryDims)
}
func (c *compressor) stateBytes() int { return c.pooling.StateBytes() }
func (c *compressor) canForget() bool { return false }

func (c *compressor) useKVType(t kernels.KVType) {
	if c.takesKVType {
		c.Type = t
	}
}

func (c *compressor) isFinite(piece []byte, offset int, isState bool) bool {
	if isState {
		return kv.IsFinite32(piece)
	}
	return areFinite(piece, -offset, c.Halves())
}

func (c *compressor) entries(p *Pass) device.Entries {
	return device.Entries{EntryDims: c.EntryDims, Offset: c.at.in(p).page}
}

// store takes in a layer's input, and stores the entries of the blocks that end.
func (c *compressor) store(p *Pass, in device.Buffer) {
	d, rows := p.model.device, len(p.rows)
	p.multiply(in, product{c.values, c.value}, product{c.gates, c.gate})
	if c.valueNorm != nil {
		d.Center(c.values, rows)
		d.RMSNorm(c.values, c.values, c.valueNorm.loaded, rows, c.valueEpsilon)
		d.AddBias(c.values, c.valueBias.loaded, rows)
	}
	var gates device.Buffer
	if c.gate != nil {
		gates = c.gates
	}
	pooling := c.pooling
	pooling.StateOffset, pooling.Bias = c.at.in(p).state, c.gateBias.buffer()
	d.Pool(c.pooled, c.values, gates, p.onDevice, pooling)
	p.norm(c.pooled, c.pooled, c.entryNorm)
	d.Rotate(c.pooled, p.angles[c.rotation], rows)
	d.StoreEntries(c.pooled, p.onDevice, c.entries(p))
}
