package node

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/builtin"
)

// ErrNoBudget refuses to resize a node without an engine or an encoder.
var ErrNoBudget = errors.New("it runs no stage that loads a model's weights, so it has no memory budget")

// resizable is the owner of a process's budget: a Model, or else a Shared.
type resizable interface {
	sizes() planner.Sizes
	division() resize.Division
	// checkResize says whether resize would take the sizes, and changes nothing. refusal is what a resize has just returned.
	checkResize(sizes planner.Sizes, refusal error) error
	// resize also has the node announce the new limits.
	resize(n *Node, sizes planner.Sizes) error
}

func (n *Node) resizable() resizable {
	switch {
	case n.Model != nil && n.Model.Engine != nil:
		return n.Model
	case n.Model == nil && n.Shared != nil:
		return n.Shared
	}
	return nil
}

// Division says how the node's memory is divided, and is nil if it has no budget. Its workers must have started.
func (n *Node) Division() *resize.Division {
	if n.Auto != nil {
		return n.Auto.division()
	}
	r := n.resizable()
	if r == nil {
		return nil
	}
	d, sizes := r.division(), r.sizes()
	d.MemoryBytes, d.MemoryFrom = sizes.MemoryBytes, sizes.Source
	d.Cache = resize.Cache{Bytes: sizes.CacheBytes, Share: sizes.CacheShare}
	return &d
}

// Resize changes the node's memory budget and its expert cache while jobs run. After an error they are as they were. Only one
// may run at a time.
func (n *Node) Resize(change resize.Change) (result resize.Result, err error) {
	if n.Auto != nil {
		return n.Auto.resize(change)
	}
	r := n.resizable()
	if r == nil {
		return result, ErrNoBudget
	}
	since := time.Now()
	result.Before = *n.Division()
	sizes, err := n.changeSizes(r.sizes(), change, result.Before)
	if err == nil {
		err = explainRefusal(r, sizes, r.resize(n, sizes))
	}
	if err != nil {
		n.config.Log.Warn("refused a resize", "reason", err)
		return result, err
	}
	if sizes.MemoryBytes < result.Before.MemoryBytes {
		debug.FreeOSMemory()
	}
	result.After, result.Took = *n.Division(), time.Since(since)
	n.config.Log.Info("resized", result.LogAttrs()...)
	return result, nil
}

// changeSizes applies a change, and refuses a growth that the host has no memory for.
func (n *Node) changeSizes(old planner.Sizes, change resize.Change, before resize.Division) (sizes planner.Sizes, err error) {
	if err := change.Validate(); err != nil {
		return sizes, err
	}
	sizes = old
	if cache := change.Cache; cache != nil {
		sizes.CacheBytes, sizes.CacheShare = cache.Bytes, cache.Share
	}
	var snapshot *metrics.Engine
	if n.Model != nil {
		snapshot = n.Model.Engine.Snapshot()
	}
	host, err := planner.MeasureHost(snapshot)
	if err != nil {
		return sizes, err
	}
	if bytes := change.MemoryBytes; bytes != nil && *bytes == 0 {
		sizes.MemoryBytes, sizes.Source = host.AutoBytes(), host.Source
	} else if bytes != nil {
		sizes.MemoryBytes, sizes.Source = *bytes, "--memory"
	}
	raisesCache := func(m resize.Model) bool {
		return sizes.MostCacheBytes(m.ExpertBytes) > old.MostCacheBytes(m.ExpertBytes)
	}
	if sizes.MemoryBytes > old.MemoryBytes || slices.ContainsFunc(before.Models, raisesCache) {
		err = host.CheckGrowth(sizes.MemoryBytes)
	}
	return sizes, err
}

// explainRefusal adds to an error, which may be nil, the nearest sizes that would work.
func explainRefusal(r resizable, sizes planner.Sizes, refusal error) error {
	const mib = 1 << 20
	if refusal == nil {
		return nil
	}
	works := func(sizes planner.Sizes) bool { return r.checkResize(sizes, refusal) == nil }
	if _, isInUse := errors.AsType[*engine.InUseError](refusal); isInUse || errors.Is(refusal, residency.ErrBusy) {
		first, end := int(sizes.MemoryBytes/mib)+1, int(r.sizes().MemoryBytes/mib)+2
		least := first + sort.Search(max(0, end-first), func(i int) bool {
			sizes.MemoryBytes = int64(first+i) * mib
			return works(sizes)
		})
		if least >= end {
			return fmt.Errorf("%w: try again when they have ended", refusal)
		}
		return fmt.Errorf("%w: until they end, the least is --memory %dMiB", refusal, least)
	}
	if sizes.CacheBytes == 0 && sizes.CacheShare == 0 || works(sizes) {
		return refusal
	}
	most := sort.Search(int(sizes.MemoryBytes/mib), func(i int) bool {
		sizes.CacheBytes, sizes.CacheShare = int64(i+1)*mib, 0
		return !works(sizes)
	})
	if most == 0 {
		return refusal
	}
	return fmt.Errorf("%w; or lower the cache to --expert-cache %dMiB, or auto", refusal, most)
}

func (m *Model) sizes() planner.Sizes { return m.Engine.Sizes() }

func (m *Model) division() resize.Division {
	info := m.Engine.Info()
	own := divisionOf(m.name, info)
	own.IsLoaded = true
	if m.Engine.IsSplit() {
		own.Layers = info.Range.String()
	}
	return resize.Division{RequestBytes: info.Budget.RequestBytes, HeapBytes: m.tuning.heap(), Models: []resize.Model{own}}
}

func divisionOf(name string, info engine.Info) resize.Model {
	b := info.Budget
	return resize.Model{
		Name: name, GPU: b.GPU.Name, WeightBytes: b.WeightBytes, CacheBytes: b.CacheBytes, ExpertBytes: b.ExpertBytes,
		KVLimitBytes: b.KVLimitBytes, PrefixBytes: b.PrefixBytes, Context: info.Context, MaxBatch: b.DecodeRows, PrefillChunk: b.PrefillRows,
	}
}

func (m *Model) checkResize(sizes planner.Sizes, refusal error) error {
	needs := m.Engine.Needs()
	// Judge by the needs that caused the refusal. A split model's follower has no sequences, and learns their needs in no other way.
	if inUse, ok := errors.AsType[*engine.InUseError](refusal); ok {
		needs = inUse.Needs
	}
	return m.Engine.CheckResize(sizes, needs)
}

func (m *Model) resize(n *Node, sizes planner.Sizes) error {
	before := m.Engine.Info().Budget
	if err := m.Engine.Resize(sizes); err != nil {
		return err
	}
	info := m.Engine.Info()
	m.tuning.addHeap(info.Budget.HeapBytes - before.HeapBytes)
	workerBytes := n.divideAllowance(info.Budget.RequestBytes)
	if m.worker != nil {
		if m.Engine.IsSplit() { // as at a start, before the ring lowers them
			info.Context, info.MaxBatch, info.MaxBackground = info.Budget.Context, info.Budget.DecodeRows, info.Budget.DecodeRows
		}
		specs := builtin.Describe(m.stages, info, m.sight, m.name, m.fingerprint)
		m.worker.SetLimits(stages.Limits{MemoryBytes: workerBytes, Specs: specs})
	}
	if n.Part != nil {
		n.Part.Refresh()
	}
	return nil
}
