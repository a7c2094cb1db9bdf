package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/metrics"
)

// DefaultVRAMRatio is the share of free VRAM to use. The rest is for the driver's rounding, and for a desktop.
const DefaultVRAMRatio = 0.9

// If VRAM holds every expert, the cache in RAM only stages their copies, and needs just an eighth of their size.
const stagingDivisor = 8

// GPUOptions are the settings of a model on a GPU. Each one's zero value leaves it to the engine.
type GPUOptions struct {
	Open      func() (device.Card, error) // nil runs the model on the CPU
	Backend   string                      // one of moe.Names
	MaxFetch  *int                        // experts that the hybrid back end copies for a layer
	VRAMRatio float64                     // of the free VRAM
	Slots     int                         // experts in VRAM,
	SlotShare float64                     // or their share of all, from 0 to 1
}

// Validate refuses settings that contradict each other.
func (o GPUOptions) Validate() error {
	switch backend := cmp.Or(o.Backend, moe.Auto); {
	case !slices.Contains(moe.Names(), backend):
		return fmt.Errorf("there is no back end %q: use one of %s", backend, strings.Join(moe.Names(), ", "))
	case o.MaxFetch != nil && (backend == moe.Offload || backend == moe.CPU):
		return fmt.Errorf("--hybrid-max-fetch does not apply to --moe-backend %s", backend)
	case o.SetsSlots() && backend == moe.CPU:
		return errors.New("--vram-experts does not apply to --moe-backend cpu, which keeps no experts in VRAM")
	}
	return nil
}

func (o GPUOptions) SetsSlots() bool { return o.Slots > 0 || o.SlotShare > 0 }

// usableBytes applies --vram-ratio.
func (o GPUOptions) usableBytes(freeBytes int64) int64 {
	return int64(cmp.Or(o.VRAMRatio, DefaultVRAMRatio) * float64(freeBytes))
}

// freeBytesFor returns free VRAM of which --vram-ratio allows so many bytes.
func (o GPUOptions) freeBytesFor(usableBytes int64) int64 {
	const mostBytes = 1 << 56 // so that no ratio makes a sum overflow
	return int64(min(float64(usableBytes+1)/cmp.Or(o.VRAMRatio, DefaultVRAMRatio), mostBytes)) + 1
}

// GPUBudget is the part of a Budget that only a model on a GPU has.
type GPUBudget struct {
	Name       string
	Backend    string // "" without experts; Auto until the speeds are measured, and planned as Hybrid meanwhile
	FreeBytes  int64  // at the start; of an integrated GPU, the part of Budget.TotalBytes that is set aside for it
	TotalBytes int64  // the share of that which may be used
	CacheBytes int64  // for experts, before KV takes any of their memory

	IsIntegrated bool // its VRAM is the host's RAM

	Headroom   metrics.Headroom
	FitsHybrid bool // a plan with that back end would succeed too
}

type TooLittleVRAMError struct {
	GPU                                             GPUBudget
	WeightBytes, ScratchBytes, KVBytes, ExpertBytes int64
	Context                                         int
}

func (e *TooLittleVRAMError) Error() string {
	size := memory.FormatSize
	return fmt.Sprintf("too little VRAM: this model needs %s (weights %s, scratch %s, KV for %d tokens %s, experts %s), "+
		"and --vram-ratio allows %s of the %s that are free on GPU %s",
		size(e.WeightBytes+e.ScratchBytes+e.KVBytes+e.ExpertBytes), size(e.WeightBytes), size(e.ScratchBytes), e.Context,
		size(e.KVBytes), size(e.ExpertBytes), size(e.GPU.TotalBytes), size(e.GPU.FreeBytes), e.GPU.Name)
}

// OpenCard returns nil for a model on the CPU.
func (o GPUOptions) OpenCard(m *model.Model) (device.Card, error) {
	switch {
	case o.Open == nil:
		return nil, nil
	case m.Experts == 0 && (cmp.Or(o.Backend, moe.Auto) != moe.Auto || o.MaxFetch != nil || o.SetsSlots()):
		return nil, errors.New("the model has no experts, so --moe-backend, --hybrid-max-fetch and --vram-experts do not apply")
	}
	return o.Open()
}

// moveToGPU puts the weights, their activations and KV in VRAM, and leaves in RAM what the back end needs there.
func (b *Budget) moveToGPU(m *model.Model, s Settings, card device.Card, ram *space) (vram *space, err error) {
	o := s.GPU
	b.GPU.FreeBytes, err = card.FreeBytes()
	if err != nil {
		return nil, err
	}
	b.GPU.Name, b.GPU.IsIntegrated, b.GPU.TotalBytes = card.Name(), card.IsIntegrated(), o.usableBytes(b.GPU.FreeBytes)
	none := func(model.Capacity) int64 { return 0 }
	vram = &space{total: b.GPU.TotalBytes, fixed: b.WeightBytes, kv: ram.kv, heap: none, scratch: func(c model.Capacity) int64 {
		return m.ScratchBytes(c) + card.Needs(m.Limits(c)).Scratch
	}}
	needs := card.Needs(m.Limits(model.Capacity{PrefillRows: 1, DecodeRows: 1}))
	vram.fixed += SlackBytes(m, needs)
	// A picture's ring buffer takes a slab for its size, and frees it before the next is taken. That is no slack, which KV may use up.
	if m.IsBidirectional {
		vram.fixed += needs.Slab
	}
	ram.fixed, ram.kv = ram.fixed-b.WeightBytes+needs.RAM, 0
	if ram.experts.All > 0 {
		b.GPU.Backend = cmp.Or(o.Backend, moe.Auto)
	}
	if ram.experts.All > 0 && b.GPU.Backend != moe.CPU {
		wanted := experts.Options{CacheShare: o.SlotShare}
		if o.Slots > 0 {
			wanted.CacheBytes = m.ExpertShape.BytesOf(o.Slots)
		}
		vram.experts = m.ExpertShape.Sizes(wanted)
	}
	ram.scratch = none
	if b.GPU.HasHost() {
		ram.fixed += m.ExpertBiasBytes()
		ram.scratch = func(c model.Capacity) int64 {
			c = b.GPU.HostCapacity(c)
			onDevice, _ := moe.HostBytes(m.ExpertShape, c.Rows())
			return onDevice + cpu.ScratchBytes(m.Limits(c), s.Threads)
		}
		ram.heap = func(c model.Capacity) int64 {
			_, onHeap := moe.HostBytes(m.ExpertShape, b.GPU.HostCapacity(c).Rows())
			return m.HeapBytes(c) + hopBytes(m, c) + onHeap
		}
	}
	return vram, nil
}

// SlackBytes is the VRAM that may lie unused in the last slab of each size of page.
func SlackBytes(m *model.Model, needs device.Needs) int64 {
	sizes := int64(1)
	if m.StateBytes() > 0 {
		sizes++
	}
	if m.PredictionHead != nil {
		sizes++
	}
	return sizes * needs.Slab
}

// HasHost tells whether the CPU computes experts.
func (g GPUBudget) HasHost() bool { return g.Backend != "" && g.Backend != moe.Offload }

// HostCapacity returns the batches whose experts the CPU computes.
func (g GPUBudget) HostCapacity(c model.Capacity) model.Capacity {
	if g.Backend != moe.CPU {
		c.PrefillRows = c.ShortPassRows() // a decode step with its drafts, or a short prompt
	}
	return c
}

// shareWithGPU sizes the expert cache's tiers in VRAM and RAM. The one in RAM is pinned for the GPU, so it lends nothing.
func (b *Budget) shareWithGPU(ram, vram *space, contextBytes int64) {
	b.GPU.CacheBytes = vram.cacheBytes(b.Capacity)
	if all := vram.experts.All; all > 0 && b.GPU.CacheBytes == all && all+contextBytes <= b.SharedBytes {
		ram.experts.Wanted = cmp.Or(ram.experts.Wanted, max(ram.experts.Floor, all/stagingDivisor))
	}
	b.CacheBytes = ram.cacheBytes(b.Capacity)
}
