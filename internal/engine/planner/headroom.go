package planner

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/metrics"
)

// mostMeasuredBatch bounds the powers of two, as values of --max-batch, for which Headroom.JobBytes holds.
const mostMeasuredBatch = 256

// measureHeadroom completes a budget whose caches have their sizes. On a CPU, compute is ram.
func (b *Budget) measureHeadroom(m *model.Model, s Settings, card device.Card, compute, ram *space) {
	b.Headroom, b.LeastKVBytes = ram.headroom(b.Capacity, b.CacheBytes), compute.kv
	full := model.Capacity{PrefillRows: cmp.Or(s.PrefillChunk, offloadChunk), DecodeRows: cmp.Or(s.MaxBatch, defaultMaxBatch)}
	b.Headroom.GrowthBytes = max(0, min(ram.batchBytes(full), ram.total/scratchDivisor)-ram.batchBytes(b.Capacity))
	limits := m.Limits(b.Capacity)
	b.Headroom.ThreadBytes = cpu.ScratchBytes(limits, s.Threads+1) - cpu.ScratchBytes(limits, s.Threads)
	if card == nil {
		return
	}
	b.GPU.Headroom = compute.headroom(b.Capacity, b.GPU.CacheBytes)
	if b.GPU.Backend == moe.Offload || b.GPU.Backend == moe.CPU {
		s.GPU.Backend, s.MeasuresHeadroom = moe.Hybrid, false
		_, err := divide(m, s, card)
		b.GPU.FitsHybrid = err == nil
	}
}

// headroom measures what the space has left beside batches of c, and an expert cache of cacheBytes.
func (r *space) headroom(c model.Capacity, cacheBytes int64) metrics.Headroom {
	h := metrics.Headroom{SlackBytes: r.total - r.leastBytes(c), SpareBytes: r.sharedBytes(c) - r.kv - cacheBytes}
	batchBytes := r.batchBytes(c)
	for rows := mostMeasuredBatch; rows > c.DecodeRows; rows /= 2 {
		extraBytes := r.batchBytes(model.Capacity{PrefillRows: c.PrefillRows, DecodeRows: rows}) - batchBytes
		h.JobBytes = max(h.JobBytes, round.Pieces(extraBytes, int64(rows-c.DecodeRows)))
	}
	return h
}

// BeyondHost completes a message that asks for a budget, if the host could not hold that. The system would kill the process.
func BeyondHost(budgetBytes int64) string {
	freeBytes, source, err := memory.Available()
	if mostBytes := freeBytes + memory.Resident(); err == nil && budgetBytes > mostBytes {
		return fmt.Sprintf(", but the %s has only %s for it", source, memory.FormatSize(mostBytes))
	}
	return ""
}
