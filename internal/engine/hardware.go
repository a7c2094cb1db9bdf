package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels"
	"github.com/sluice/sluice/metrics"
)

// gpuArithmetic stands in Info.ISA for every back end, since they all give the same bits.
const gpuArithmetic = "cuda"

// hardware is what an engine computes with.
type hardware struct {
	device device.Device
	cache  *experts.Cache // nil for a dense model
	isa    kernels.ISA

	card       device.Card   // nil on the CPU
	host       device.Device // the CPU, if it computes experts beside the card
	speeds     moe.Speeds    // if the back end needs them
	slackBytes int64         // of VRAM that the budget has set aside for pages that are not in use

	cacheBytes int64 // of the tier that shares its memory with KV; only the loop uses it
}

// arithmetic names what decides the bits.
func (h *hardware) arithmetic() string {
	if h.card != nil {
		return gpuArithmetic
	}
	return string(h.isa)
}

// planHardware opens the GPU, if one is asked for, chooses the back end and divides the memory.
func planHardware(m *model.Model, sizes kv.Sizes, config Config) (h hardware, b Budget, err error) {
	if h.isa, err = kernels.ChooseISA(config.ISA); err != nil {
		return h, b, err
	}
	if h.card, err = openCard(m, config.GPU); err != nil {
		return h, b, err
	}
	b, err = planBudget(m, sizes, config, h.card)
	if err == nil && (b.GPU.Backend == moe.Auto || b.GPU.Backend == moe.Hybrid) {
		h.speeds, err = h.measure(m, config.Threads, b.CacheBytes)
	}
	if err == nil && b.GPU.Backend == moe.Auto {
		config.GPU.Backend = h.choose(m, b, config)
		b, err = planBudget(m, sizes, config, h.card)
	}
	if err != nil {
		return h, b, errors.Join(err, h.closeHardware())
	}
	return h, b, nil
}

func (h *hardware) measure(m *model.Model, threads int, ramBytes int64) (moe.Speeds, error) {
	d, err := cpu.New(h.isa, threads, m.Limits(model.Capacity{DecodeRows: 1}))
	if err != nil {
		return moe.Speeds{}, err
	}
	speeds, err := moe.Measure(h.card, d, threads, m.ExpertShape, ramBytes)
	if err = errors.Join(err, d.Close()); err != nil {
		return moe.Speeds{}, fmt.Errorf("measure the link to the GPU: %w", err)
	}
	return speeds, nil
}

func (h *hardware) choose(m *model.Model, b Budget, config Config) string {
	name, reason := h.speeds.Choose(m.ExpertShape.Slots(b.GPU.CacheBytes), m.ExpertShape.Slots(b.ExpertBytes))
	if name == moe.CPU && config.GPU.sizesSlots() {
		name, reason = moe.Hybrid, "the link is slow, but --vram-experts asks for experts in VRAM"
	}
	perSecond := func(bytes float64) string { return memory.FormatSize(int64(bytes)) + "/s" }
	cmp.Or(config.Log, slog.New(slog.DiscardHandler)).Info("chose the back end for experts", "moe_backend", name,
		"because", reason, "link", perSecond(h.speeds.Link), "cpu", perSecond(h.speeds.CPU))
	return name
}

// openHardware starts the device and the expert cache, and loads the model's weights.
func (e *Engine) openHardware(ctx context.Context, file *gguf.File, config Config) (err error) {
	m, budget := e.model, e.info.Budget
	limits := m.Limits(budget.Capacity)
	if e.card == nil {
		e.device, err = e.startCPU(limits)
	} else {
		e.device, err = e.card.Start(limits)
		e.slackBytes = slackBytes(m, e.card.Needs(limits))
	}
	if err != nil {
		return err
	}
	var routed *moe.Backend
	if m.Experts > 0 {
		if routed, err = e.openExperts(file, config); err != nil {
			return err
		}
	}
	if err := cmp.Or(m.Load(ctx, e.device, routed, budget.Capacity), e.device.Err()); err != nil {
		return fmt.Errorf("load %s: %w", file.Path, err)
	}
	return nil
}

func (e *Engine) startCPU(limits device.Limits) (device.Device, error) {
	d, err := cpu.New(e.isa, e.info.Threads, limits)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (e *Engine) openExperts(file *gguf.File, config Config) (_ *moe.Backend, err error) {
	m, b := e.model, e.info.Budget
	e.cacheBytes, e.info.Lossy = b.sharingBytes(), config.Experts.Lossy()
	if b.GPU.Backend == "" {
		e.cache, err = experts.Open(file, m.ExpertShape, b.CacheBytes, config.Experts, e.log)
		return moe.OnCPU(e.device, e.cache, m.ExpertShape), err
	}
	vram := experts.VRAM{GPU: e.card, Bytes: b.GPU.CacheBytes, Facts: metrics.VRAMCache{
		Backend: b.GPU.Backend, LinkBytesPerSecond: e.speeds.Link, CPUBytesPerSecond: e.speeds.CPU,
	}}
	if b.GPU.Backend == moe.Hybrid {
		vram.Copies = e.speeds.Copies(*cmp.Or(config.GPU.MaxFetch, new(math.MaxInt)))
	}
	if e.cache, err = experts.OpenTiered(file, m.ExpertShape, b.CacheBytes, vram, config.Experts, e.log); err != nil {
		return nil, err
	}
	var host *moe.Host
	if b.GPU.hasHost() {
		capacity := b.GPU.hostCapacity(b.Capacity)
		if e.host, err = e.startCPU(m.Limits(capacity)); err != nil {
			return nil, err
		}
		host, err = moe.NewHost(e.host, m.ExpertShape, capacity.Rows(), m.Hidden)
	}
	return moe.OnGPU(b.GPU.Backend, e.device, e.card, host, e.cache, m.ExpertShape), err
}

// leaveToKV gives the expert cache what so many bytes of KV leave of the memory that the two share. Only
// the loop calls it, between layers. It gives up the lock, since shrinking waits for the disk.
func (e *Engine) leaveToKV(kvBytes int64) {
	budget := &e.info.Budget
	if e.cacheBytes == 0 {
		return
	}
	if e.card != nil { // A slab is held until the last of its pages is free.
		kvBytes = max(kvBytes, e.card.PagesBytes()-e.slackBytes)
	}
	bytes := max(min(budget.sharingBytes(), budget.SharedBytes-kvBytes), 1)
	if bytes == e.cacheBytes {
		return
	}
	e.unlocked(func() {
		if e.cache.Resize(bytes) {
			e.cacheBytes = bytes
		}
	})
}

// stepLayer computes a pass's next layer. A GPU ends a prompt's layer before it returns, or the decode step that
// comes next would queue behind it, and be charged for it.
func (h *hardware) stepLayer(pass *model.Pass, isDecode bool) (waited time.Duration, err error) {
	if waited, err = pass.Step(); err == nil && h.card != nil && !isDecode {
		err = h.card.Finish()
	}
	return waited, err
}

func (h *hardware) vramBytes() int64 {
	if h.card == nil {
		return 0
	}
	return h.card.HeldBytes()
}

func (h *hardware) closeHardware() (err error) {
	if h.cache != nil {
		err = h.cache.Close()
	}
	for _, d := range []device.Device{h.host, h.device} {
		if d != nil {
			err = errors.Join(err, d.Close())
		}
	}
	if h.card != nil {
		err = errors.Join(err, h.card.Close())
	}
	return err
}
