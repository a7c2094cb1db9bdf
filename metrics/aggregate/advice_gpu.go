package aggregate

import (
	"fmt"

	"github.com/sluice/sluice/metrics"
)

// adviseOnGPU looks at the worker that has lost the most time to experts that VRAM did not hold.
func adviseOnGPU(workers []metrics.Worker) []string {
	var worst *metrics.ExpertCache
	var replica string
	lostMS := func(c *metrics.ExpertCache) float64 { return c.GPU.CopyWaitMS + c.GPU.CPUMS }
	for _, w := range workers {
		if w.Engine == nil || w.Engine.ExpertCache == nil {
			continue
		}
		c := w.Engine.ExpertCache
		if c.GPU != nil && c.VRAM != nil && c.GPU.VRAMMisses > 0 && (worst == nil || lostMS(c) > lostMS(worst)) {
			worst, replica = c, w.Replica
		}
	}
	if worst == nil {
		return nil
	}
	gpu, vram := worst.GPU, worst.VRAM
	switch {
	case vram.Backend == "cpu":
		return []string{
			fmt.Sprintf("%s computes all experts on the CPU: --moe-backend hybrid uses the GPU for them too.", replica),
		}
	case vram.CapacityBytes >= worst.ModelBytes:
		return []string{fmt.Sprintf("VRAM on %s has room for every expert, so its copies end once each has been made.", replica)}
	}
	line := fmt.Sprintf("VRAM on %s has room for %.0f%% of the experts, and %.0f%% of look-ups hit there: "+
		"raise --vram-ratio, or --vram-experts if that is set.",
		replica, 100*float64(vram.CapacityBytes)/float64(worst.ModelBytes),
		100*float64(gpu.VRAMHits)/float64(gpu.VRAMHits+gpu.VRAMMisses))
	switch {
	case vram.Backend == "offload":
		line += " --moe-backend hybrid has the CPU compute some of the misses while others are copied."
	case gpu.CopyWaitMS > gpu.CPUMS:
		line += " It waits for copies longer than the CPU computes: lower --hybrid-max-fetch."
	}
	return []string{line}
}
