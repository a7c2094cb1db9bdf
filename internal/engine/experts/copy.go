package experts

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/metrics"
)

// directCopies are those that the engine loop starts itself, for a decode step. To wake a loader, and to be woken by it,
// takes longer than a copy. Their experts count as present at once, since the device waits for them.
type directCopies struct {
	source     Fetch // keeps the experts pinned in RAM
	keys       []int
	copies     []device.Copy
	requesters []*Job
}

// startCopies takes the demanded experts that are in RAM, as far as there are slots. It gives up the lock meanwhile.
func (m *vramStorage) startCopies() {
	t, c, d, l := m.tier, m.tier.cache, &m.direct, &m.tier.loads
	l.demanded = slices.DeleteFunc(l.demanded, func(key int) bool {
		if !c.ram.present[key] || l.outstanding >= t.maxOutstanding(t.pool(key)) || !t.start(key, onDemand) {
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
