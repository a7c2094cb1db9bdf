package experts

import (
	"errors"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/host/memory"
)

// ramStorage backs the tier that is read from disk. Each pool is one mapping.
type ramStorage struct {
	tier      *tier
	drives    drives
	unpacked  drives      // the model file, for the prediction head's experts; nil unless drives are packs
	watchdogs []watchdog  // by loader
	gpu       device.Card // that the memory is pinned for
	pinned    [][]byte    // of the pools' memory
}

// open acquires what close releases.
func (m *ramStorage) open() (err error) {
	t := m.tier
	sources, err := t.cache.findSources()
	if err != nil {
		return err
	}
	m.drives, err = t.cache.openDrives(sources...)
	if err != nil {
		return err
	}
	m.watchdogs = make([]watchdog, len(m.drives)*Readers())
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
	err := errors.Join(m.drives.close(), m.unpacked.close())
	for _, pinned := range m.pinned {
		err = errors.Join(err, m.gpu.Unpin(pinned))
	}
	for _, p := range m.tier.pools {
		err = errors.Join(err, memory.Unmap(p.memory))
	}
	return err
}

func (m *ramStorage) loaders() int         { return len(m.watchdogs) }
func (m *ramStorage) links() int           { return len(m.drives) }
func (m *ramStorage) pieces(layer int) int { return m.drivesOf(layer)[0].source.Pieces(layer) }

func (m *ramStorage) load(loader, key, piece int) error {
	bytes, err := m.read(&m.watchdogs[loader], key, piece)
	m.tier.cache.charge(m.tier.entries[key].requester, Usage{BytesRead: int64(bytes)})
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
