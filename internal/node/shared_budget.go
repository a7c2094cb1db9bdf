package node

import (
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/metrics"
)

// sharedBudget is the memory of a process whose models load for their first jobs.
type sharedBudget struct {
	totalBytes int64
	headroom   metrics.Headroom // for a flag, which applies to all the models
	// See metrics.Share.
	allLoadedBytes, allCachedBytes int64
}

// snapshotOf describes one of the models, with the budget of the process in place of its share.
func (s *Shared) snapshotOf(model sharedModel) *metrics.Engine {
	e := model.snapshot()
	s.mu.Lock()
	defer s.mu.Unlock()
	if e == nil || s.budget.totalBytes == 0 { // beside a GPU's model, whose own worker has the budget
		return e
	}
	if e.Setup == nil {
		e.Setup = &metrics.Setup{Threads: model.common().config.Threads}
	}
	e.Setup.MemoryBytes, e.Setup.Headroom = s.budget.totalBytes, s.budget.headroom
	e.Share.TakesTurns = !model.common().share.IsReserved
	e.Share.AllLoadedBytes, e.Share.AllCachedBytes = s.budget.allLoadedBytes, s.budget.allCachedBytes
	return e
}

// measureBudget describes a plan whose shares the models have.
func (s *Shared) measureBudget(p sharedPlan) sharedBudget {
	totalBytes, wantedBytes := p.sizes.MemoryBytes, p.wantedBytes
	b := sharedBudget{totalBytes: totalBytes}
	var uncachedBytes int64
	for _, model := range s.models {
		switch m := model.(type) {
		case *languageModel:
			budget := m.info.Budget
			b.headroom.JobBytes += budget.Headroom.JobBytes
			b.headroom.ThreadBytes += budget.Headroom.ThreadBytes
			uncachedBytes += budget.ExpertBytes - budget.CacheBytes
		case *bertModel:
			b.headroom.ThreadBytes += m.pool.Bytes() / int64(m.config.Threads)
		}
	}
	cachedBytes := wantedBytes + uncachedBytes
	b.allLoadedBytes, b.allCachedBytes = s.budgetFor(wantedBytes, wantedBytes), s.budgetFor(cachedBytes, cachedBytes)
	if p.sizes.CacheBytes == 0 && p.sizes.CacheShare == 0 {
		b.allCachedBytes = b.allLoadedBytes // what the models want has all their experts
	}
	b.headroom.SpareBytes = max(0, totalBytes-b.allLoadedBytes)
	b.headroom.SlackBytes = b.headroom.SpareBytes
	return b
}

// budgetFor returns the least budget that leaves modelsBytes to models that want wantedBytes. A larger budget has more for requests.
func (s *Shared) budgetFor(modelsBytes, wantedBytes int64) (totalBytes int64) {
	for tried := int64(-1); totalBytes > tried; {
		tried, totalBytes = totalBytes, s.planProcess(totalBytes, wantedBytes).process.TotalBytes+modelsBytes
	}
	return totalBytes
}

// sharesOf divides the memory that a process leaves its models.
func sharesOf(bytes int64, needs []planner.Needs) []residency.Share {
	loaded := make([]residency.Needs, len(needs))
	for i, own := range needs {
		loaded[i] = residency.Needs{LeastBytes: own.LeastBytes, WantedBytes: own.WantedBytes}
	}
	return residency.Divide(bytes, loaded)
}
