package hardware

import (
	"cmp"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/metrics"
)

// Setup describes the settings and a budget for those sizes, for advice.
func (h *Hardware) Setup(b planner.Budget, sizes planner.Sizes) *metrics.Setup {
	s := h.settings.WithSizes(sizes)
	tokenBytes := round.Pieces(s.KV.UnitBytes(), kv.PagePositions)
	setup := &metrics.Setup{
		Layers: h.model.Layers, MaxBatch: b.DecodeRows, Threads: s.Threads, MemoryBytes: b.TotalBytes, Headroom: b.Headroom,
		CacheBytes: b.CacheBytes, IsCacheSet: s.Experts.CacheBytes > 0 || s.Experts.CacheShare > 0, IsPackOff: s.Experts.Pack == experts.Off,
		KVTokens: b.KVLimitBytes / tokenBytes, KVTokenBytes: tokenBytes, WeightBytes: b.WeightBytes,
		LeastKVTokens: b.LeastKVBytes / tokenBytes, TakesImages: s.PictureBytes > 0,
	}
	if h.card != nil {
		setup.WeightBytes = 0
		setup.GPU = &metrics.GPUSetup{
			Headroom: b.GPU.Headroom, VRAMRatio: cmp.Or(s.GPU.VRAMRatio, planner.DefaultVRAMRatio), AreSlotsSet: s.GPU.SetsSlots(),
			IsBackendSet: b.GPU.Backend != moe.Hybrid && h.speeds == moe.Speeds{}, FitsHybrid: b.GPU.FitsHybrid,
			IsIntegrated: b.GPU.IsIntegrated,
		}
	}
	return setup
}
