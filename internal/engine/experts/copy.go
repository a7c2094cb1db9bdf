package experts

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/metrics"
)

// directCopies are those that the engine loop starts itself. To wake a loader, or to be woken by one, can take as long as
// twenty copies. Their experts count as present at once, since the device waits for them.
type directCopies struct {
	source     Fetch // keeps the experts pinned in RAM
	keys       []int
	copies     []device.Copy
	requesters []*Job
}

// isForLoaders tells whether loaders may take a demanded expert, and need not leave it to startCopies.
func (t *tier) isForLoaders(key int) bool {
	return t != t.cache.vram || !t.cache.ram.present[key] || t.fetch.isAsleep
}

// startCopies takes demanded experts that are in RAM, unless copies are under way. It takes half as many as may be
// outstanding, so that the device can compute the other half meanwhile. It gives up the lock while it starts them.
func (m *vramStorage) startCopies() {
	t, c, d, l := m.tier, m.tier.cache, &m.direct, &m.tier.loads
	if len(d.copies) > 0 {
		return
	}
	l.demanded = slices.DeleteFunc(l.demanded, func(key int) bool {
		most := t.maxOutstanding(t.pool(key))
		hasRoom := l.outstanding < most && len(d.copies) < max(c.shape.TopK, most/2)
		if !hasRoom || !c.ram.present[key] || !t.start(key, onDemand) {
			return false
		}
		e, to := &t.entries[key], t.place(key)
		e.unissued, l.open = 0, remove(l.open, key)
		l.outstanding++
		d.source.pin(key, e.requester)
		d.keys, d.requesters = append(d.keys, key), append(d.requesters, e.requester)
		d.copies = append(d.copies, device.Copy{To: to.block, Offset: to.offset, From: c.ram.place(key).ram})
		return true
	})
	if len(d.copies) == 0 {
		return
	}
	c.mu.Unlock()
	err := m.gpu.StartCopies(d.copies)
	c.mu.Lock()
	if err != nil {
		err = fmt.Errorf("copy an expert to VRAM: %w", err)
		d.requesters = d.requesters[:0] // They are not charged.
	}
	for _, key := range d.keys {
		t.pieceEnded(key, err)
	}
	if len(l.demanded) == 0 && l.pending() {
		t.work.Signal() // Prefetches have waited for this.
	}
}

// endCopies waits for the direct copies, if there are any, and counts that as a wait of the engine loop's Fetch. It gives
// up the lock meanwhile.
func (m *vramStorage) endCopies() {
	d := &m.direct
	if len(d.copies) == 0 {
		return
	}
	c, start := m.tier.cache, time.Now()
	c.mu.Unlock()
	took := m.gpu.AwaitCopies()
	c.mu.Lock()
	m.tier.fetch.waited += time.Since(start)
	for i, job := range d.requesters {
		copied := metrics.GPUExperts{BytesCopied: int64(len(d.copies[i].From)), CopyMS: metrics.Milliseconds(took) / float64(len(d.copies))}
		c.charge(job, Usage{GPU: &copied})
	}
	d.source.close()
	clear(d.requesters)
	d.keys, d.copies, d.requesters = d.keys[:0], d.copies[:0], d.requesters[:0]
}
