package planner

import (
	"cmp"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// HoldsAll reports whether a budget has room for all experts, or as many as --expert-cache asks for, beside KV for a useful context.
func (b *Budget) HoldsAll(m *model.Model, s Settings) bool {
	context := cmp.Or(s.Context, min(m.Context, wantedContext))
	wantedBytes := cmp.Or(s.Experts.WantedBytes(b.ExpertBytes), b.ExpertBytes)
	if b.GPU.TotalBytes > 0 {
		return b.Context >= context && max(b.CacheBytes, b.GPU.CacheBytes) >= wantedBytes
	}
	return wantedBytes+int64(kv.PagesFor(context)+s.KV.StatePages)*s.KV.UnitBytes() <= b.SharedBytes
}
