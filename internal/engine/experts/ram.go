package experts

import (
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/host/memory"
)

// ramStorage backs the tier that is read from disk.
type ramStorage struct {
	tier      *tier
	drives    drives
	unpacked  drives     // the model file, for the prediction head's experts; nil unless drives are packs
	watchdogs []watchdog // by loader
	pinned    [][]byte   // of the pools' memory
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
	return m.reserve(t.maxBytes)
}

// reserve maps what the pools lack for a tier of so many bytes. That takes no memory yet.
func (m *ramStorage) reserve(bytes int64) error {
	for _, p := range m.tier.pools {
		missing := m.tier.pools.slotsOf(p, bytes) - len(p.ram)
		if missing <= 0 {
			continue
		}
		mapping, err := memory.Map(missing * p.slotBytes)
		if err != nil {
			return err
		}
		p.mappings, p.ram = append(p.mappings, mapping), slices.AppendSeq(p.ram, slices.Chunk(mapping, p.slotBytes))
	}
	return nil
}

// cut divides a pool's mappings into the memory of its first so many slots, and the rest.
func (p *pool) cut(slots int) (first, rest [][]byte) {
	left := slots * p.slotBytes
	for _, mapping := range p.mappings {
		used := min(left, len(mapping))
		if used > 0 {
			first = append(first, mapping[:used])
		}
		rest, left = append(rest, mapping[used:]), left-used
	}
	return first, rest
}

// pin lets the GPU copy straight from the slots. The tier must not shrink before unpin: the GPU would go
// on reading the pages that were given back.
func (m *ramStorage) pin() {
	t := m.tier
	for _, p := range t.pools {
		pieces, _ := p.cut(t.pools.slotsOf(p, t.maxBytes))
		for _, piece := range pieces {
			if err := t.cache.gpu.GPU.Pin(piece); err != nil {
				t.cache.log.Warn("cannot pin the expert cache, so copies to VRAM will be slower; a smaller --expert-cache may help",
					"error", err)
				return
			}
			m.pinned = append(m.pinned, piece)
		}
	}
}

func (m *ramStorage) unpin() (err error) {
	for _, pinned := range m.pinned {
		err = errors.Join(err, m.tier.cache.gpu.GPU.Unpin(pinned))
	}
	m.pinned = nil
	return err
}

func (m *ramStorage) close() error {
	err := errors.Join(m.drives.close(), m.unpacked.close(), m.unpin())
	for _, p := range m.tier.pools {
		for _, mapping := range p.mappings {
			err = errors.Join(err, memory.Unmap(mapping))
		}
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
	return place{ram: p.ram[slot]}
}

func (m *ramStorage) move(p *pool, to, from int) error {
	copy(m.place(p, to).ram, m.place(p, from).ram)
	return nil
}

func (m *ramStorage) setSlots(p *pool, slots int) int {
	if slots < len(p.keys) {
		_, rest := p.cut(slots)
		for _, piece := range rest {
			memory.Discard(piece)
		}
	}
	return slots
}

func (m *ramStorage) release(key int) { m.tier.unpin(key) }
func (m *ramStorage) reclaim() error  { return nil }
