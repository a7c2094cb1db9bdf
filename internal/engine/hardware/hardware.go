// Package hardware sets up what an engine computes with: the CPU or a GPU, the expert cache, and the model's weights.
package hardware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"sync"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/disktable"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels"
	"github.com/sluice/sluice/metrics"
)

// Hardware is a model's devices and expert cache. Only the engine's loop computes with it.
type Hardware struct {
	// Budget is what the expert cache and the scratch keep to. The lock of LeaveToKV guards it. It is for the engine's loop.
	// All else reads engine.Info's, which is ahead of this one while a resize shrinks the cache.
	Budget   planner.Budget
	Numerics string
	Device   device.Device
	Experts  *experts.Cache // nil for a dense model
	// IsLoanRecalled keeps the expert cache out of Budget.LoanBytes, from the next LeaveToKV on. That call's lock guards it.
	IsLoanRecalled bool

	model    *model.Model
	settings planner.Settings
	first    planner.Budget // with which the model was loaded
	log      *slog.Logger
	cpuISA   kernels.ISA

	table      *disktable.Table // nil unless the model's range has one
	card       device.Card      // nil on the CPU
	host       device.Device    // the CPU, if it computes experts beside the card
	speeds     moe.Speeds       // if the back end needs them
	slackBytes int64            // of VRAM that the budget has set aside for pages that are not in use
	cacheBytes int64            // the present size of the experts' tier that shares its memory with KV

	isOversized bool
}

// Open divides the memory, starts the devices and loads the model's weights. An empty isa is the best that the CPU has.
func Open(
	ctx context.Context, file *gguf.File, m *model.Model, settings planner.Settings, isa string, log *slog.Logger,
) (*Hardware, error) {
	h := &Hardware{model: m, settings: settings, log: log}
	if err := h.plan(isa); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	attrs := []any{"layers", m.Range.String(), "threads", settings.Threads, "isa", h.cpuISA, "kv_type", m.KVType.String()}
	log.Info("engine", append(attrs, h.Budget.LogAttrs()...)...)
	if reason := h.Budget.NoHeadReason; reason != "" {
		log.Info("the model's prediction head is not loaded, so drafts come only from the text and grammars", "because", reason)
	}
	if err := h.load(ctx, file); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Hardware) plan(isa string) (err error) {
	h.cpuISA, err = kernels.ChooseISA(isa)
	if err == nil {
		h.card, err = h.settings.GPU.OpenCard(h.model)
	}
	if err != nil {
		return err
	}
	settings := h.settings
	settings.MeasuresHeadroom = true
	h.Budget, err = planner.Plan(h.model, settings, h.card)
	backend := h.Budget.GPU.Backend
	if err == nil && (backend == moe.Auto || backend == moe.Hybrid) {
		err = h.measureSpeeds()
	}
	if err == nil && backend == moe.Auto {
		h.settings.GPU.Backend = h.chooseBackend()
		settings.GPU.Backend = h.settings.GPU.Backend
		h.Budget, err = planner.Plan(h.model, settings, h.card)
	}
	return err
}

func (h *Hardware) measureSpeeds() error {
	d, err := h.startCPU(model.Capacity{DecodeRows: 1})
	if err != nil {
		return err
	}
	h.speeds, err = moe.Measure(h.card, d, h.settings.Threads, h.model.ExpertShape, h.Budget.CacheBytes)
	if err = errors.Join(err, d.Close()); err != nil {
		return fmt.Errorf("measure the link to the GPU: %w", err)
	}
	return nil
}

func (h *Hardware) chooseBackend() string {
	shape := h.model.ExpertShape
	name, reason := h.speeds.Choose(shape.Slots(h.Budget.GPU.CacheBytes), shape.Slots(h.Budget.ExpertBytes))
	if name == moe.CPU && h.settings.GPU.SetsSlots() {
		name, reason = moe.Hybrid, "the link is slow, but --vram-experts asks for experts in VRAM"
	}
	perSecond := func(bytes float64) string { return memory.FormatSize(int64(bytes)) + "/s" }
	h.log.Info("chose the back end for experts", "moe_backend", name,
		"because", reason, "link", perSecond(h.speeds.Link), "cpu", perSecond(h.speeds.CPU))
	return name
}

func (h *Hardware) load(ctx context.Context, file *gguf.File) (err error) {
	m, capacity := h.model, h.Budget.Capacity
	h.first = h.Budget
	if h.card == nil {
		h.Numerics = device.CPUNumerics
		h.Device, err = h.startCPU(capacity)
	} else {
		h.Numerics, h.slackBytes = device.CUDANumerics, planner.SlackBytes(m, h.card.Needs(m.Limits(capacity)))
		h.Device, err = h.card.Start(m.Limits(capacity))
	}
	var routed *moe.Backend
	if err == nil && m.Experts > 0 {
		routed, err = h.openExperts(file)
	}
	if err == nil {
		h.table, err = m.OpenTable(file, h.settings.Experts.WrapReader, h.log)
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(m.Load(ctx, h.Device, routed, capacity), h.Device.Err()); err != nil {
		return fmt.Errorf("load %s: %w", file.Path, err)
	}
	return nil
}

func (h *Hardware) startCPU(capacity model.Capacity) (device.Device, error) {
	d, err := cpu.New(h.cpuISA, h.settings.Threads, h.model.Limits(capacity))
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (h *Hardware) openExperts(file *gguf.File) (_ *moe.Backend, err error) {
	m, b := h.model, h.Budget
	h.cacheBytes = b.SharedCacheBytes()
	if b.GPU.Backend == "" {
		h.Experts, err = experts.Open(file, m.ExpertShape, b.CacheBytes, experts.VRAM{}, h.settings.Experts, h.log)
		return moe.OnCPU(h.Device, h.Experts, m.ExpertShape), err
	}
	vram := experts.VRAM{GPU: h.card, Bytes: b.GPU.CacheBytes, Facts: metrics.VRAMCache{
		Backend: b.GPU.Backend, LinkBytesPerSecond: h.speeds.Link, CPUBytesPerSecond: h.speeds.CPU,
	}}
	if b.GPU.Backend == moe.Hybrid {
		vram.Copies = h.speeds.Copies(*cmp.Or(h.settings.GPU.MaxFetch, new(math.MaxInt)))
		vram.SplitRows = b.ShortPassRows()
		if h.settings.GPU.MaxFetch == nil {
			vram.AheadBytesPerSecond = h.speeds.Link
		}
	}
	h.Experts, err = experts.Open(file, m.ExpertShape, b.CacheBytes, vram, h.settings.Experts, h.log)
	if err != nil {
		return nil, err
	}
	var host *moe.Host
	if b.GPU.HasHost() {
		capacity := b.GPU.HostCapacity(b.Capacity)
		d, err := cpu.New(h.cpuISA, h.settings.Threads, m.Limits(capacity))
		if err != nil {
			return nil, err
		}
		d.SpinLonger()
		h.host = d
		host, err = moe.NewHost(d, m.ExpertShape, capacity.Rows())
		if err != nil {
			return nil, err
		}
	}
	return moe.OnGPU(b.GPU.Backend, h.Device, h.card, host, h.Experts, m.ExpertShape), nil
}

// LeaveToKV gives the expert cache what so many bytes of KV leave of the memory that the two share. Call it between
// layers. It unlocks held while it resizes, since shrinking waits for the disk.
func (h *Hardware) LeaveToKV(kvBytes int64, held *sync.Mutex) {
	if h.cacheBytes == 0 {
		return
	}
	if h.card != nil { // A slab is held until the last of its pages is free.
		kvBytes = max(kvBytes, h.card.PagesBytes()-h.slackBytes)
	}
	roomBytes := h.Budget.SharedBytes - kvBytes
	if !h.IsLoanRecalled {
		roomBytes += h.Budget.LoanBytes
	}
	bytes := max(min(h.Budget.SharedCacheBytes(), roomBytes), 1)
	h.isOversized = false
	if bytes == h.cacheBytes {
		return
	}
	held.Unlock()
	defer held.Lock()
	h.finishCPU()
	if h.Experts.Resize(bytes) {
		h.cacheBytes = bytes
	}
	h.isOversized = h.cacheBytes > bytes
}

// IsOversized reports whether the last LeaveToKV could not shrink the expert cache, as happens while a read hangs.
func (h *Hardware) IsOversized() bool { return h.isOversized }

// Step computes a pass's next layer. A device ends a prompt's layer before it returns, or the decode step that
// comes next would queue behind it, and be charged for it.
func (h *Hardware) Step(pass *model.Pass, isDecode bool) (model.Waits, error) {
	waits, err := pass.Step()
	if !isDecode {
		h.finishCPU()
	}
	if err == nil && h.card != nil && !isDecode {
		err = h.card.Finish()
	}
	return waits, err
}

// EndTurn leaves the cores to the next device of the process.
func (h *Hardware) EndTurn(turns cpu.Turns) {
	h.finishCPU()
	turns.End()
}

// finishCPU waits for the threads, which may still be computing from the expert cache's memory.
func (h *Hardware) finishCPU() {
	if d, ok := h.Device.(device.Overlapper); ok {
		d.Finish()
	}
}

// NewJob returns the expert cache's record of one sequence, or nil for a dense model.
func (h *Hardware) NewJob() *experts.Job {
	if h.Experts == nil {
		return nil
	}
	return h.Experts.NewJob()
}

func (h *Hardware) Describe(snapshot *metrics.Engine) {
	if h.card != nil {
		snapshot.GPU, snapshot.VRAMBytes = h.first.GPU.Name, h.card.HeldBytes()
	}
	if m := h.model; m.IsSplit() {
		snapshot.JoinedLayers, snapshot.LayerVisits = m.JoinedLayers(), m.LayerVisits()
	}
	if h.Experts != nil {
		snapshot.ExpertCache = new(h.Experts.Snapshot())
	}
}

func (h *Hardware) Err() error {
	err := h.Device.Err()
	if err == nil && h.Experts != nil {
		err = h.Experts.Err()
	}
	if err == nil && h.table != nil {
		err = h.table.Err()
	}
	return err
}

func (h *Hardware) Close() (err error) {
	h.finishCPU()
	if h.Experts != nil {
		err = h.Experts.Close()
	}
	if h.table != nil {
		err = errors.Join(err, h.table.Close())
	}
	for _, c := range []io.Closer{h.host, h.Device, h.card} {
		if c != nil {
			err = errors.Join(err, c.Close())
		}
	}
	return err
}
