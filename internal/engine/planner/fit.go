package planner

import (
	"cmp"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// Fit says how well a model fits in a budget. Each includes those before it.
type Fit int

const (
	Starts Fit = iota + 1
	// Serves has room for a useful context: --context, or else what a model asks of a process that it shares.
	Serves
	// Holds has room beside that for all experts, or as many as --expert-cache asks for.
	Holds
)

// Fit is for the model and the settings from which the budget was planned.
func (b *Budget) Fit(m *model.Model, s Settings) Fit {
	context := cmp.Or(s.Context, min(m.Context, wantedContext))
	roomBytes := b.SharedBytes - int64(kv.PagesFor(context)+s.KV.StatePages)*s.KV.UnitBytes()
	if b.GPU.TotalBytes > 0 {
		roomBytes = max(b.CacheBytes, b.GPU.CacheBytes)
	}
	switch {
	case b.Context < context:
		return Starts
	case roomBytes < cmp.Or(s.Experts.WantedBytes(b.ExpertBytes), b.ExpertBytes):
		return Serves
	}
	return Holds
}
