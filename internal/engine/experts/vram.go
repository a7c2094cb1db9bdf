package experts

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/metrics"
)

// VRAM asks for a tier above the one in RAM.
type VRAM struct {
	GPU   device.Card
	Bytes int64 // 0 if the CPU computes all experts: then there is no such tier, and only its figures
	// Copies says how many of a pass's misses in one layer go to VRAM. [Cache.Split] leaves the others
	// in RAM. Nil copies all.
	Copies func(misses int) int
	// SplitRows is the longest piece of a prompt that the CPU has room for.
	SplitRows int
	// AheadBytesPerSecond is the link's speed, if it may copy ahead for the layer after a Split.
	AheadBytesPerSecond float64
	Facts               metrics.VRAMCache // what snapshots say beside the sizes
}

// blocksPerPool is how finely a pool gives VRAM back. The driver rounds each block up, to 2 MiB.
const blocksPerPool = 32

// vramStorage backs the tier that is copied from RAM.
type vramStorage struct {
	tier     *tier
	gpu      device.Card
	sources  []Fetch // by loader: its pin in the tier in RAM
	busy     []int   // released by the engine loop, and pinned until the device has finished with them
	allocErr error   // of the latest allocation

	// Only the engine loop uses these.
	batches          []copyBatch // that have not been awaited, oldest first
	ahead            int         // experts that may be copied for the next layer
	layerEnded       time.Time
	pause, lastPause time.Duration // from the end of one layer's Fetch to the next

	link    stopwatch     // runs while a copy is under way
	charged time.Duration // of its time
}

func (m *vramStorage) open() error {
	t := m.tier
	m.sources = make([]Fetch, Readers())
	for i := range m.sources {
		m.sources[i].init(t.cache.ram)
	}
	for _, p := range t.pools {
		p.mostSlots = t.pools.slotsOf(p, t.maxBytes)
		p.blockSlots = round.Pieces(p.mostSlots, blocksPerPool)
		p.setSlots(m.setSlots(p, p.mostSlots))
		if m.allocErr != nil {
			return fmt.Errorf("take %s of VRAM for experts (lower --vram-ratio or --vram-experts): %w",
				memory.FormatSize(t.maxBytes), m.allocErr)
		}
	}
	return nil
}

func (m *vramStorage) close() (err error) {
	_ = m.gpu.Finish() // A device that has failed computes no more.
	for _, p := range m.tier.pools {
		for _, block := range p.blocks {
			err = errors.Join(err, block.Free())
		}
	}
	return err
}

func (m *vramStorage) links() int     { return 1 }
func (m *vramStorage) loaders() int   { return len(m.sources) }
func (m *vramStorage) pieces(int) int { return 1 }

// load keeps the expert pinned in RAM until its copy has ended.
func (m *vramStorage) load(loader, key, _ int) error {
	t, c, source := m.tier, m.tier.cache, &m.sources[loader]
	source.open()
	defer source.close()
	source.pin(key, t.entries[key].requester)
	source.startLoads()
	source.await()
	if source.err != nil {
		return source.err
	}
	from, to := c.ram.place(key).ram, t.place(key)
	m.link.start()
	c.mu.Unlock()
	err := to.block.Write(to.offset, from)
	c.mu.Lock()
	m.link.stop()
	if err != nil {
		return fmt.Errorf("copy an expert to VRAM: %w", err)
	}
	copied := metrics.GPUExperts{BytesCopied: int64(len(from)), CopyMS: metrics.Milliseconds(m.link.total - m.charged)}
	c.charge(t.entries[key].requester, Usage{GPU: &copied})
	m.charged = m.link.total
	return nil
}

func (m *vramStorage) place(p *pool, slot int) place {
	block := p.blockOf(slot)
	return place{block: p.blocks[block], offset: (slot - p.blockStart(block)) * p.slotBytes}
}

func (m *vramStorage) move(p *pool, to, from int) error {
	dst, src := m.place(p, to), m.place(p, from)
	return dst.block.CopyFrom(dst.offset, src.block, src.offset, p.slotBytes)
}

func (m *vramStorage) setSlots(p *pool, slots int) int {
	for last := len(p.blocks) - 1; last >= 0 && p.blockStart(last) >= slots; last-- {
		_ = p.blocks[last].Free() // It fails only on a device that has failed, which tells the next pass so.
		p.blocks = p.blocks[:last]
	}
	for have := p.blockStart(len(p.blocks)); have < slots; have = p.blockStart(len(p.blocks)) {
		block, err := m.gpu.Allocate((p.blockStart(len(p.blocks)+1) - have) * p.slotBytes)
		if err != nil && m.allocErr == nil && len(p.keys) > 0 {
			m.tier.cache.log.Warn("the experts cannot have their VRAM back: another program may have taken it", "error", err)
		}
		m.allocErr = err
		if err != nil {
			return have
		}
		p.blocks = append(p.blocks, block)
	}
	return slots
}

func (m *vramStorage) release(key int) { m.busy = append(m.busy, key) }

// reclaim gives up the lock while it waits.
func (m *vramStorage) reclaim() error {
	if len(m.busy) == 0 {
		return nil
	}
	m.tier.cache.mu.Unlock()
	err := m.gpu.Finish()
	m.tier.cache.mu.Lock()
	for _, key := range m.busy {
		m.tier.unpin(key)
	}
	m.busy = m.busy[:0]
	return err
}
