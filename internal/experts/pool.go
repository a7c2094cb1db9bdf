package experts

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/experts/store"
)

const (
	// floorSlots lets one expert arrive while another is computed.
	floorSlots = 2
	nobody     = -1
)

// pool is the memory of all experts of one size: an array of equal slots. Sizes
// differ by layer in mixed quantizations, and one slot size for all would waste
// the difference. A pool shrinks from its end, so that huge pages stay whole.
type pool struct {
	slotBytes int
	experts   int    // how many of the model's have this size
	memory    []byte // for the most slots that the pool will have
	owners    []int  // the key in each slot, or nobody
	free      []int  // slots; the lowest last
}

func (p *pool) slot(i int) []byte { return p.memory[i*p.slotBytes:][:p.slotBytes:p.slotBytes] }

func (p *pool) floor() int { return min(floorSlots, p.experts) }

// setSlots changes the number of slots. Those that go must be empty.
func (p *pool) setSlots(slots int) {
	for len(p.owners) < slots {
		p.owners = append(p.owners, nobody)
	}
	p.owners, p.free = p.owners[:slots], p.free[:0]
	for slot, key := range slices.Backward(p.owners) {
		if key == nobody {
			p.free = append(p.free, slot)
		}
	}
}

type pools []*pool

// newPools returns pools without memory, and the pool of each layer.
func newPools(layout store.Layout) (all pools, byLayer []*pool) {
	for _, layer := range layout.Layers {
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

// share returns p's slots in a cache of so many bytes. Above their floors, all
// pools hold the same fraction of their experts.
func (ps pools) share(p *pool, bytes int64) int {
	floor, all := ps.floorBytes(), ps.allBytes()
	if bytes >= all || floor == all {
		return p.experts
	}
	high, low := bits.Mul64(uint64(max(bytes-floor, 0)), uint64(p.experts-p.floor()))
	above, _ := bits.Div64(high, low, uint64(all-floor))
	return p.floor() + int(above)
}
