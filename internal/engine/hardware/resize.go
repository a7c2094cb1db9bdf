package hardware

import (
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
)

// Replan returns the budget for other sizes, and changes nothing. Any goroutine may call it.
func (h *Hardware) Replan(sizes planner.Sizes, measuresHeadroom bool) (planner.Budget, error) {
	settings := h.settings.WithSizes(sizes)
	settings.MeasuresHeadroom = measuresHeadroom
	b, err := planner.Replan(h.model, settings, h.card, h.first)
	b.Source = sizes.Source
	return b, err
}

// Fits reports whether Replan would find a budget for m, which describes the same file in another way.
func (h *Hardware) Fits(m *model.Model, sizes planner.Sizes) bool {
	_, err := planner.Replan(m, h.settings.WithSizes(sizes), h.card, h.first)
	return err == nil
}

// Resize takes a budget from Replan, and gives back what the expert cache and the scratch hold beyond it. LeaveToKV must follow.
// Call it between layers, and between passes if the batches shrink. It unlocks held meanwhile. After an error the budget is as it was.
func (h *Hardware) Resize(b planner.Budget, held *sync.Mutex) error {
	held.Unlock()
	err := h.shrinkTo(b)
	held.Lock()
	if err != nil {
		return err
	}
	h.Budget, h.cacheBytes = b, min(h.cacheBytes, b.SharedCacheBytes())
	return nil
}

func (h *Hardware) shrinkTo(b planner.Budget) error {
	h.finishCPU()
	if h.Experts != nil {
		if err := h.Experts.SetRAM(b.CacheBytes); err != nil {
			return fmt.Errorf("the expert cache cannot change its size: %w", err)
		}
	}
	h.model.SetCapacity(b.Capacity)
	if old := h.Budget.Capacity; old.Within(b.Capacity) != old {
		h.model.DiscardScratch()
	}
	return nil
}
