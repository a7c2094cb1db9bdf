package experts

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/metrics"
)

// copyBatch is copies to VRAM that the engine loop starts itself. To wake a loader, or to be woken by one, can take as long as
// twenty copies. The experts count as present at once, since the device is made to wait for them.
type copyBatch struct {
	keys       []int // pinned in RAM
	requesters []*Job
	copies     []device.Copy
	started    device.Copies
	isAhead    bool // for the next layer, so this one does not wait for it
}

// isForLoaders tells whether loaders may take a demanded expert, and need not leave it to copyDemanded.
func (t *tier) isForLoaders(key int) bool {
	return t != t.cache.vram || !t.cache.ram.present[key] || t.fetch.isAsleep
}

// copyDemanded takes demanded experts that are in RAM. It takes half as many as may be outstanding, so that the device can
// compute the other half meanwhile.
func (m *vramStorage) copyDemanded() {
	t, l := m.tier, &m.tier.loads
	var batch copyBatch
	l.demanded = slices.DeleteFunc(l.demanded, func(key int) bool {
		most := t.maxOutstanding(t.pool(key))
		isTaken := l.outstanding < most && len(batch.keys) < max(t.cache.shape.TopK, most/2) && m.add(&batch, key, onDemand)
		if isTaken {
			l.outstanding++
		}
		return isTaken
	})
	m.start(batch)
	if len(batch.keys) > 0 && len(l.demanded) == 0 && l.pending() {
		t.work.Signal() // Prefetches have waited for this.
	}
}

// aheadCount returns how many experts the link can copy between two layers of experts, when neither it nor the RAM has other work.
func (m *vramStorage) aheadCount(layer int) int {
	c := m.tier.cache
	bytes := m.pause.Seconds() * c.gpu.AheadBytesPerSecond
	return min(int(math.Ceil(bytes/float64(m.tier.pool(c.firstKey(layer)).slotBytes))), c.shape.TopK/2)
}

// copyAhead takes the first of these experts that are in RAM and not in VRAM, as many as Split has allowed.
func (m *vramStorage) copyAhead(keys []int, requester *Job) {
	t, batch := m.tier, copyBatch{isAhead: true}
	for _, key := range keys {
		if len(batch.keys) < m.ahead && t.absent(key) && !t.entries[key].pinned() {
			t.entries[key].requester = requester
			m.add(&batch, key, layerPrefetch)
		}
	}
	m.start(batch)
}

// add gives an absent expert a slot, if it is in RAM and one can be had.
func (m *vramStorage) add(batch *copyBatch, key int, why cause) bool {
	t, ram := m.tier, m.tier.cache.ram
	if !ram.present[key] || !t.start(key, why) {
		return false
	}
	e, to := &t.entries[key], t.place(key)
	e.unissued, t.loads.open = 0, remove(t.loads.open, key)
	ram.pin(key)
	batch.keys, batch.requesters = append(batch.keys, key), append(batch.requesters, e.requester)
	batch.copies = append(batch.copies, device.Copy{To: to.block, Offset: to.offset, From: ram.place(key).ram})
	return true
}

// start gives up the lock meanwhile.
func (m *vramStorage) start(batch copyBatch) {
	if len(batch.keys) == 0 {
		return
	}
	t, c := m.tier, m.tier.cache
	if !batch.isAhead { // From RAM that could not be pinned, a driver copies before it returns.
		t.fetch.beginWait()
	}
	c.mu.Unlock()
	started, err := m.gpu.StartCopies(batch.copies)
	c.mu.Lock()
	if !batch.isAhead {
		t.fetch.endWait()
	}
	if err == nil {
		batch.started = started
		m.batches = append(m.batches, batch)
	}
	for _, key := range batch.keys {
		if err == nil {
			t.pieceEnded(key, nil)
		} else {
			c.ram.unpin(key)
			t.pieceEnded(key, fmt.Errorf("copy an expert to VRAM: %w", err))
		}
	}
}

// holdDevice makes the device's next work wait for the copies that this layer may need. They run in order.
func (m *vramStorage) holdDevice() {
	for _, batch := range slices.Backward(m.batches) {
		if !batch.isAhead {
			batch.started.HoldDevice()
			return
		}
	}
}

// endCopies waits for batches, and counts that as a wait of the engine loop's Fetch. It gives up the lock meanwhile.
func (m *vramStorage) endCopies(evenAhead bool) {
	m.batches = slices.DeleteFunc(m.batches, func(batch copyBatch) bool {
		if batch.isAhead && !evenAhead {
			return false
		}
		c := m.tier.cache
		m.tier.fetch.beginWait()
		c.mu.Unlock()
		each := batch.started.Await() / time.Duration(len(batch.keys))
		c.mu.Lock()
		m.tier.fetch.endWait()
		for i, key := range batch.keys {
			c.ram.unpin(key)
			copied := metrics.GPUExperts{BytesCopied: int64(len(batch.copies[i].From)), CopyMS: metrics.Milliseconds(each)}
			c.charge(batch.requesters[i], Usage{GPU: &copied})
		}
		return true
	})
}

// settle ends the copies ahead that a failed pass has left. Loaders may be waiting for their slots in RAM.
func (m *vramStorage) settle() {
	if len(m.batches) > 0 {
		m.endCopies(true)
		m.tier.fetch.waited, m.tier.fetch.waitedForDisk = 0, 0 // No Fetch is open.
	}
}

// beginLayer and endLayer enclose the engine loop's Fetch.
func (m *vramStorage) beginLayer() {
	for i := range m.batches {
		m.batches[i].isAhead = false
	}
	pause := time.Since(m.layerEnded)
	m.pause, m.lastPause, m.ahead = min(pause, m.lastPause), pause, 0 // The pause between two tokens is no guide.
}

func (m *vramStorage) endLayer() {
	m.endCopies(false)
	m.layerEnded = time.Now()
}
