package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/stages"
)

// This file resizes a process with several models. All get the shares of a start. Those that are loaded change in place.

func (s *Shared) sizes() planner.Sizes {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sharedPlan.sizes
}

func (s *Shared) division() resize.Division {
	s.mu.Lock()
	d := resize.Division{RequestBytes: s.requestBytes, HeapBytes: s.tuning.heap()}
	s.mu.Unlock()
	for _, m := range s.models {
		d.Models = append(d.Models, m.division())
	}
	return d
}

// replan returns the plan and the shares for other sizes, if the models could take them now.
func (s *Shared) replan(sizes planner.Sizes) (p sharedPlan, shares []residency.Share, err error) {
	needs := make([]planner.Needs, len(s.models))
	for i, m := range s.models {
		if needs[i], err = m.needsWith(sizes); err != nil {
			return p, nil, fmt.Errorf("%s: %w", m.common().name, err)
		}
	}
	if p, err = s.planFor(sizes, needs); err != nil {
		return p, nil, err
	}
	shares = sharesOf(p.modelsBytes(), needs)
	for i, m := range s.models {
		if err := m.checkResize(withMemory(sizes, shares[i].Bytes)); err != nil {
			return p, nil, fmt.Errorf("%s: %w", m.common().name, err)
		}
	}
	return p, shares, s.set.CheckShares(p.modelsBytes(), shares)
}

func withMemory(sizes planner.Sizes, bytes int64) planner.Sizes {
	sizes.MemoryBytes = bytes
	return sizes
}

func (s *Shared) checkResize(sizes planner.Sizes, _ error) error {
	_, _, err := s.replan(sizes)
	return err
}

func (s *Shared) resize(n *Node, sizes planner.Sizes) error {
	defer s.set.Freeze()()
	p, shares, err := s.replan(sizes)
	if err != nil {
		return err
	}
	if err := s.set.Reshare(p.modelsBytes(), shares, func() error { return s.resizeModels(sizes, shares) }); err != nil {
		return err
	}
	s.tuning.addHeap(p.process.HeapBytes - s.process.HeapBytes)
	p.budget = s.measureBudget(p)
	s.mu.Lock()
	s.sharedPlan = p
	for i, m := range s.models {
		m.common().share.IsReserved = shares[i].IsReserved
	}
	s.mu.Unlock()
	workerBytes := n.divideSharedAllowance(s)
	for i, m := range s.models {
		m.common().limits = &stages.Limits{MemoryBytes: workerBytes, KeepsJobs: !shares[i].IsReserved}
		announceLimits(m)
	}
	return nil
}

// announceLimits tells a model's worker what resizes have changed. It must not run beside one.
func announceLimits(model sharedModel) {
	if m := model.common(); m.limits != nil {
		limits := *m.limits
		limits.Specs = model.presentSpecs()
		m.worker.SetLimits(limits)
	}
}

// resizeModels shrinks models before it lets others grow. If one refuses, as for a job that has just come, the earlier ones go back.
func (s *Shared) resizeModels(sizes planner.Sizes, shares []residency.Share) error {
	var undo []func() error
	for _, grows := range []bool{false, true} {
		for i, m := range s.models {
			oldBytes := m.common().share.Bytes
			if grows != (oldBytes < shares[i].Bytes) {
				continue
			}
			if err := m.resize(withMemory(sizes, shares[i].Bytes)); err != nil {
				for _, back := range slices.Backward(undo) {
					err = errors.Join(err, back())
				}
				return fmt.Errorf("%s: %w", m.common().name, err)
			}
			undo = append(undo, func() error { return m.resize(withMemory(s.sizes(), oldBytes)) })
		}
	}
	return nil
}

func (m *languageModel) configWith(sizes planner.Sizes) engine.Config {
	config := m.config
	config.MemoryBytes, config.Experts.CacheBytes, config.Experts.CacheShare = sizes.MemoryBytes, sizes.CacheBytes, sizes.CacheShare
	return config
}

func (m *languageModel) needsWith(sizes planner.Sizes) (planner.Needs, error) {
	outline, err := engine.Measure(m.file, m.configWith(sizes))
	return m.needsOf(outline), err
}

func (m *languageModel) checkResize(sizes planner.Sizes) error {
	m.closing.Lock()
	defer m.closing.Unlock()
	if open := m.current.Load(); open != nil {
		return open.Engine.CheckResize(sizes, open.Engine.Needs())
	}
	return nil
}

// resize must not run beside Load or Unload.
func (m *languageModel) resize(sizes planner.Sizes) error {
	if !m.hasEngine() {
		return nil
	}
	config := m.configWith(sizes)
	info, _, err := engine.Preview(m.file, config)
	if open := m.current.Load(); open != nil && err == nil {
		err = open.Engine.Resize(sizes)
	}
	if err != nil {
		return err
	}
	m.tuning.addHeap(info.Budget.HeapBytes - m.info.Budget.HeapBytes)
	m.closing.Lock()
	defer m.closing.Unlock()
	m.info, m.share.Bytes = info, sizes.MemoryBytes
	m.config.MemoryBytes, m.config.Experts = config.MemoryBytes, config.Experts
	return nil
}

func (m *languageModel) division() resize.Model {
	m.closing.Lock()
	defer m.closing.Unlock()
	info, open := m.info, m.current.Load()
	if open != nil {
		info = open.Engine.Info()
	}
	d := divisionOf(m.name, info)
	d.ShareBytes, d.IsLoaded = m.share.Bytes, open != nil
	return d
}

// presentSpecs has the batches of a loaded model, which a resize cannot raise, and a context that also holds after its next load.
func (m *languageModel) presentSpecs() []stages.Spec {
	info := m.info
	if open := m.current.Load(); open != nil {
		info = open.Engine.Info()
		info.Context = min(info.Context, m.info.Context)
	}
	return m.describe(info)
}
