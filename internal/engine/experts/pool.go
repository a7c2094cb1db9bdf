package experts

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

const (
	// floorSlots lets one expert arrive while another is computed.
	floorSlots = 2
	none       = -1 // in place of a key or a layer
)

// pool is the memory of all experts of one size: an array of equal slots. Sizes
// differ by layer in mixed quantizations, and one slot size for all would waste
// the difference. A pool shrinks from its end, so that huge pages stay whole.
type pool struct {
	slotBytes int
	experts   int   // in the layers that the cache serves
	keys      []int // by slot; none if it is free
	free      []int // slots; the lowest last

	// RAM is mapped for the most slots that the pool may have. Each growth of that limit adds a mapping, so no expert moves.
	mappings [][]byte
	ram      [][]byte // by slot

	// VRAM is taken and given back in blocks. The first holds the floor, and the last may be short.
	blocks                []device.Block
	blockSlots, mostSlots int
}

func (p *pool) floor() int { return min(floorSlots, p.experts) }

func (p *pool) blockOf(slot int) int {
	if slot < p.floor() {
		return 0
	}
	return 1 + (slot-p.floor())/p.blockSlots
}

// blockStart returns a block's first slot.
func (p *pool) blockStart(block int) int {
	if block == 0 {
		return 0
	}
	return min(p.floor()+(block-1)*p.blockSlots, p.mostSlots)
}

// wholeBlocks rounds a number of slots down to one that the pool can have.
func (p *pool) wholeBlocks(slots int) int {
	if p.blockSlots == 0 || slots == p.mostSlots {
		return slots
	}
	return p.blockStart(p.blockOf(slots))
}

// setSlots changes the number of slots. Those that go must be empty.
func (p *pool) setSlots(slots int) {
	for len(p.keys) < slots {
		p.keys = append(p.keys, none)
	}
	p.keys, p.free = p.keys[:slots], p.free[:0]
	for slot, key := range slices.Backward(p.keys) {
		if key == none {
			p.free = append(p.free, slot)
		}
	}
}

type pools []*pool

// newPools returns pools without memory for the layers that a cache of that shape serves, and the pool of each layer that has one.
func newPools(shape Shape) (all pools, byLayer []*pool) {
	layout := shape.slotLayout()
	for index, layer := range layout.Layers {
		if first := index * layout.Experts; !shape.own().Has(first) && !shape.drafts().Has(first) {
			byLayer = append(byLayer, nil)
			continue
		}
		i := slices.IndexFunc(all, func(p *pool) bool { return p.slotBytes == layer.SlotBytes })
		if i < 0 {
			i, all = len(all), append(all, &pool{slotBytes: layer.SlotBytes})
		}
		all[i].experts += layout.Experts
		byLayer = append(byLayer, all[i])
	}
	return all, byLayer
}

func (ps pools) bytes(slots func(*pool) int) (total int64) {
	for _, p := range ps {
		total += int64(slots(p)) * int64(p.slotBytes)
	}
	return total
}

func (ps pools) allBytes() int64   { return ps.bytes(func(p *pool) int { return p.experts }) }
func (ps pools) floorBytes() int64 { return ps.bytes((*pool).floor) }

// slots returns how many a cache of so many bytes has.
func (ps pools) slots(bytes int64) (total int) {
	for _, p := range ps {
		total += ps.slotsOf(p, bytes)
	}
	return total
}

// slotsOf returns p's slots in a cache of so many bytes. Above their floors, all
// pools hold the same fraction of their experts.
func (ps pools) slotsOf(p *pool, bytes int64) int {
	floor, all := ps.floorBytes(), ps.allBytes()
	if bytes >= all || floor == all {
		return p.experts
	}
	high, low := bits.Mul64(uint64(max(bytes-floor, 0)), uint64(p.experts-p.floor()))
	above, _ := bits.Div64(high, low, uint64(all-floor))
	return p.floor() + int(above)
}
