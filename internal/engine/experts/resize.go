package experts

import "errors"

// Resize changes the size of the tier that is computed from, between the floor and its limit. Memory that it gives up is back
// with the system when it returns. It fails to shrink while a read hangs. No Fetch may be open.
func (c *Cache) Resize(bytes int64) (isResized bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inVRAM.settle()
	t := c.top()
	fitted := t.fits
	isResized = t.setSize(min(bytes, t.maxBytes))
	if t.fits && !fitted || c.isRaised {
		c.warm(t)
	}
	c.isRaised = false
	return isResized
}

// SetRAM changes the limit of the tier in RAM, which Open has set first. A tier that is larger shrinks at once, and keeps its best
// experts. A smaller one keeps all. It grows at once beside a GPU, and otherwise at the next Resize, since KV may have the memory.
// After an error the limit is as it was. No Fetch may be open.
func (c *Cache) SetRAM(bytes int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if bytes == c.ram.maxBytes || c.own.Len() == 0 {
		return nil
	}
	if err := c.inRAM.reserve(bytes); err != nil {
		return err
	}
	if c.vram == nil {
		return c.setRAMLimit(bytes)
	}
	// Copies to VRAM read the slots in RAM, so none may run while those move or lose their pin.
	c.inVRAM.settle()
	if err := errors.Join(c.inVRAM.reclaim(), c.vram.awaitLoads()); err != nil {
		return err
	}
	c.vram.loads.paused = true
	defer func() {
		c.vram.loads.paused = false
		c.vram.work.Signal()
	}()
	c.mu.Unlock() // Pins take seconds, and the worker's heartbeat needs the lock.
	err := c.inRAM.unpin()
	c.mu.Lock()
	if err != nil {
		return err
	}
	err = c.setRAMLimit(bytes)
	c.mu.Unlock()
	c.inRAM.pin()
	c.mu.Lock()
	return err
}

func (c *Cache) setRAMLimit(bytes int64) error {
	t, isBesideGPU := c.ram, c.gpu.GPU != nil
	isRaised := bytes > t.maxBytes
	if isBesideGPU || t.pools.slots(bytes) < t.slots() {
		if !t.setSize(bytes) {
			return errHung
		}
	}
	t.maxBytes, c.isRaised = bytes, isRaised && !isBesideGPU
	if isRaised && isBesideGPU {
		c.warm(t)
	}
	return nil
}
