package advice

import (
	"fmt"

	"github.com/sluice/sluice/metrics"
)

// mostVRAMRatio is the default of --vram-ratio. The rest of VRAM is for the driver, and for a desktop.
const mostVRAMRatio = 0.9

func (c *inquiry) explainExpertCopy() string {
	job := c.slowest(metrics.LedgerExpertCopy)
	w := c.worker(engineReplica(job))
	if w == nil || w.GPU == nil || w.engine.ExpertCache == nil || w.engine.ExpertCache.VRAM == nil {
		return "The GPU stood idle while experts were copied to it."
	}
	cache, vram := w.engine.ExpertCache, w.engine.ExpertCache.VRAM
	isFull := vram.UsedBytes >= vram.CapacityBytes*9/10 || job.Evidence.ExpertBytesCopied > vram.CapacityBytes
	if vram.CapacityBytes >= cache.ModelBytes || !isFull {
		return c.normal("Experts were copied to the GPU for the first time.")
	}
	finding := fmt.Sprintf("The GPU of %s has room for %s of the experts, so others were copied to it.",
		w.name, percent(vram.CapacityBytes, cache.ModelBytes))
	limit := c.proposeVRAM(w, w.GPU.AreSlotsSet)
	if limit != "" {
		c.proposeHybrid(w, "offload")
	}
	return sentences(finding, limit)
}

// proposeVRAM lifts the flags that keep a worker from using its GPU's memory. It returns a finding if there are none.
func (c *inquiry) proposeVRAM(w *worker, liftsSlots bool) string {
	var ratio, slots string
	if w.GPU.VRAMRatio < mostVRAMRatio {
		ratio = fmt.Sprint("--vram-ratio ", mostVRAMRatio)
	}
	if liftsSlots && (ratio != "" || w.GPU.SpareBytes > w.engine.ExpertCache.VRAM.CapacityBytes/20) {
		slots = "--vram-experts auto"
	}
	if ratio == "" && slots == "" && w.GPU.IsIntegrated {
		return "The GPU shares the host's memory, so the --memory with which the worker started is the limit."
	}
	if ratio == "" && slots == "" {
		return "The GPU's memory is the limit."
	}
	c.propose(VRAM, "%s", c.give(w, sentences(ratio, slots)))
	return ""
}

// proposeHybrid is for a worker that was told to use this back end. One that chose it has measured that hybrid would gain nothing.
func (c *inquiry) proposeHybrid(w *worker, backend string) {
	cache := w.engine.ExpertCache
	if cache != nil && cache.VRAM != nil && cache.VRAM.Backend == backend && w.GPU.IsBackendSet && w.GPU.FitsHybrid && !c.hasSpentMemory {
		c.hasSpentMemory = true
		c.propose(Hybrid, "%s The GPU and the CPU then share the experts' work.", c.give(w, "--moe-backend hybrid"))
	}
}
