package planner

import "github.com/sluice/sluice/internal/engine/model"

// Where the experts' cache is the one in RAM, KV may take a quarter of the spare memory from it.
const integratedKVDivisor = 4

// setAsideVRAM divides the budget between RAM and an integrated GPU, whose memory is the same, and sets the batches. What the
// driver reports as free is of no use: it leaves out the page cache, and knows no cgroup. The GPU gets at least what it needs,
// so a budget that is too small shows as a lack of RAM. contextBytes is the KV of the longest context.
func (b *Budget) setAsideVRAM(m *model.Model, s Settings, vram, ram *space, contextBytes int64) {
	both := *ram
	both.fixed += s.GPU.freeBytesFor(vram.fixed + vram.kv + vram.leastExpertBytes())
	both.scratch = func(c model.Capacity) int64 { return ram.scratch(c) + s.GPU.freeBytesFor(vram.scratch(c)) }
	b.fitBatches(s, s.leastChunk(m), &both, &both)

	if s.loaded == (model.Capacity{}) { // A running model keeps the VRAM that it has.
		leastBytes := s.GPU.freeBytesFor(vram.leastBytes(b.Capacity))
		spareBytes := max(0, b.TotalBytes-leastBytes-ram.leastBytes(b.Capacity))
		b.GPU.FreeBytes = leastBytes + spareBytes - spareForRAM(spareBytes, vram, ram, s.GPU.freeBytesFor(contextBytes-vram.kv))
		b.GPU.TotalBytes = s.GPU.usableBytes(b.GPU.FreeBytes)
	}
	vram.total, ram.total = b.GPU.TotalBytes, b.TotalBytes-b.GPU.FreeBytes
}

// spareForRAM returns how much of the memory that nothing needs goes to the expert cache in RAM. kvBytes is what KV could use.
func spareForRAM(spareBytes int64, vram, ram *space, kvBytes int64) int64 {
	switch {
	case ram.experts.Wanted > 0:
		return 0
	case vram.experts.All > 0 && vram.experts.Wanted == 0: // An expert in both tiers would take the same memory twice.
		return max(0, min(spareBytes, ram.experts.All)/stagingDivisor-ram.experts.Floor)
	}
	return max(0, min(ram.experts.All-ram.experts.Floor, spareBytes-min(kvBytes, spareBytes/integratedKVDivisor)))
}
