package experts

import "time"

// beginWait and endWait enclose a time in which the fetch holds up compute, for the disk or for a copy to VRAM.
func (f *Fetch) beginWait() {
	f.waitingSince, f.diskBefore = time.Now(), f.tier.cache.ram.stalls.read()
}

func (f *Fetch) endWait() {
	f.waited, f.waitedForDisk = f.waitedSoFar()
	f.waitingSince = time.Time{}
}

func (f *Fetch) waitedSoFar() (waited, forDisk time.Duration) {
	if f.waitingSince.IsZero() {
		return f.waited, f.waitedForDisk
	}
	return f.waited + time.Since(f.waitingSince), f.waitedForDisk + f.tier.cache.ram.stalls.read() - f.diskBefore
}

// LayerWait returns how long the layer that is being computed has waited for experts so far, and how much of that was for
// copies to VRAM. It may be called beside the engine's loop.
func (c *Cache) LayerWait() (waited, forCopies time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tiers {
		all, forDisk := t.fetch.waitedSoFar()
		waited += all
		if t == c.vram {
			forCopies = max(0, all-forDisk)
		}
	}
	return waited, forCopies
}
