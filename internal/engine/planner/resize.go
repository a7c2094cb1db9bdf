package planner

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/metrics"
)

// Sizes are the settings that can change while a model runs.
type Sizes struct {
	MemoryBytes int64
	Source      string // of MemoryBytes, as in Budget
	// These are those of experts.Options.
	CacheBytes int64
	CacheShare float64
}

// MostCacheBytes is the most that the sizes let a cache have of experts that take allBytes.
func (s Sizes) MostCacheBytes(allBytes int64) int64 {
	return cmp.Or(experts.Options{CacheBytes: s.CacheBytes, CacheShare: s.CacheShare}.WantedBytes(allBytes), allBytes)
}

// WithSizes returns s with other sizes.
func (s Settings) WithSizes(sizes Sizes) Settings {
	s.MemoryBytes, s.Experts.CacheBytes, s.Experts.CacheShare = sizes.MemoryBytes, sizes.CacheBytes, sizes.CacheShare
	return s
}

// Replan is Plan for a model that was loaded with the budget first. It keeps the prediction head as it is, and the batches within
// those that it has scratch for. On a GPU it keeps all that is in VRAM, and so the batches.
func Replan(m *model.Model, s Settings, card device.Card, first Budget) (Budget, error) {
	s.loaded = first.Capacity
	if card != nil {
		s.PrefillChunk, s.MaxBatch = first.PrefillRows, first.DecodeRows
		card = cardAtStart{card, first.GPU.FreeBytes}
	}
	b, err := divide(m, s, card)
	b.HasHead, b.NoHeadReason = first.HasHead, first.NoHeadReason
	return b, err
}

// cardAtStart is a card as it was before the model took its VRAM.
type cardAtStart struct {
	device.Card
	freeBytes int64
}

func (c cardAtStart) FreeBytes() (int64, error) { return c.freeBytes, nil }

// Host is the memory that a running process could have.
type Host struct {
	FreeBytes, HeldBytes int64  // beside the process, and in it
	Source               string // of FreeBytes: "machine" or "cgroup"
}

// MeasureHost takes the snapshot of the process's engine, or nil.
func MeasureHost(e *metrics.Engine) (h Host, err error) {
	h.HeldBytes = memory.Resident()
	if e != nil && e.Setup != nil && e.Setup.GPU != nil && e.Setup.GPU.IsIntegrated {
		h.HeldBytes += e.VRAMBytes // which the system counts as the driver's
	}
	h.FreeBytes, h.Source, err = memory.Available()
	return h, err
}

// AutoBytes is the budget that a start without --memory would take.
func (h Host) AutoBytes() int64 { return usableBytes(h.FreeBytes+h.HeldBytes, h.Source) }

// CheckGrowth refuses a budget that the host cannot give.
func (h Host) CheckGrowth(totalBytes int64) error {
	if mostBytes := h.FreeBytes + h.HeldBytes; totalBytes > mostBytes {
		return fmt.Errorf("a budget of %s does not fit: the %s has %s free beside the %s that the worker holds, "+
			"so the most is --memory %dMiB", memory.FormatSize(totalBytes), h.Source, memory.FormatSize(h.FreeBytes),
			memory.FormatSize(h.HeldBytes), mostBytes>>20)
	}
	return nil
}
