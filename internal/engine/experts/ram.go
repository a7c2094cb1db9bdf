package experts

import (
	"errors"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/memory"
)

// ramStorage backs the tier that is read from disk. Each pool is one mapping.
type ramStorage struct {
	tier      *tier
	source    *store.Source
	readers   *store.Readers
	unpacked  *store.Readers // of the model file, for the prediction head's experts; nil unless source is a pack
	watchdogs []watchdog     // by loader
	gpu       device.Card    // that the memory is pinned for
	pinned    [][]byte       // of the pools' memory
}

// open acquires what close releases.
func (m *ramStorage) open() (err error) {
	t := m.tier
	m.source, err = t.cache.findSource()
	if err != nil {
		return err
	}
	readers, err := m.source.NewReaders(Readers(), t.cache.opts.WrapReader)
	if err != nil {
		return err
	}
	m.readers, m.watchdogs = readers, make([]watchdog, len(readers.All))
	if err := m.openUnpacked(); err != nil {
		return err
	}
	for _, p := range t.pools {
		p.memory, err = memory.Map(t.pools.slotsOf(p, t.maxBytes) * p.slotBytes)
		if err != nil {
			return err
		}
	}
	return nil
}

// pin lets the GPU copy straight from the slots. The tier must never shrink afterwards: the GPU would go
// on reading the pages that were given back.
func (m *ramStorage) pin(gpu device.Card) error {
	m.gpu = gpu
	for _, p := range m.tier.pools {
		if err := gpu.Pin(p.memory); err != nil {
			return err
		}
		m.pinned = append(m.pinned, p.memory)
	}
	return nil
}

func (m *ramStorage) close() error {
	err := m.readers.Close()
	if m.unpacked != nil {
		err = errors.Join(err, m.unpacked.Close())
	}
	for _, pinned := range m.pinned {
		err = errors.Join(err, m.gpu.Unpin(pinned))
	}
	for _, p := range m.tier.pools {
		err = errors.Join(err, memory.Unmap(p.memory))
	}
	return err
}

func (m *ramStorage) loaders() int         { return len(m.readers.All) }
func (m *ramStorage) pieces(layer int) int { return m.reader(0, layer).Pieces(layer) }

func (m *ramStorage) load(loader, key, piece int) error {
	t, c := m.tier, m.tier.cache
	// With room for all, each expert is read once, and may be in the page cache already.
	slot, bypassCache := t.place(key).ram, !t.fits
	m.startWatch(&m.watchdogs[loader])
	c.mu.Unlock()
	bytes, err := m.reader(loader, t.layer(key)).Read(key, piece, slot, bypassCache)
	c.mu.Lock()
	m.endWatch(&m.watchdogs[loader])
	c.charge(t.entries[key].requester, Usage{BytesRead: int64(bytes)})
	return err
}

func (m *ramStorage) place(p *pool, slot int) place {
	return place{ram: p.memory[slot*p.slotBytes:][:p.slotBytes:p.slotBytes]}
}

func (m *ramStorage) move(p *pool, to, from int) error {
	copy(m.place(p, to).ram, m.place(p, from).ram)
	return nil
}

func (m *ramStorage) setSlots(p *pool, slots int) int {
	if slots < len(p.keys) {
		memory.Discard(p.memory[slots*p.slotBytes:])
	}
	return slots
}

func (m *ramStorage) release(key int) { m.tier.unpin(key) }
func (m *ramStorage) reclaim() error  { return nil }
