package planner

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/memory"
)

// wantedContext is the context that a model asks of a process that it shares, unless the user gives one.
const wantedContext = 8192

// Process is memory that a process takes beside its engines.
type Process struct {
	HeapBytes, TotalBytes int64
}

// PlanProcess takes the number of tokens in all the models' vocabularies.
func PlanProcess(requestBytes, inputBytes int64, vocab int) Process {
	heapBytes := baseHeapBytes + grammarHeapBytes + (heapBytesPerToken+grammarHeapBytesPerToken)*int64(vocab)
	heapBytes += memory.HeapForAllowance(requestBytes) + inputBytes
	return Process{heapBytes, heapBytes + programBytes}
}

// Needs is the memory of one model, beside Process.
type Needs struct {
	LeastBytes    int64 // with which it starts
	WantedBytes   int64 // which also holds all its experts, full batches, and KV for a useful context
	SetCacheBytes int64 // the part of LeastBytes that --expert-cache adds
}

// Measure returns the needs of a model on the CPU.
func Measure(m *model.Model, s Settings) (needs Needs, err error) {
	least := func() (bytes, setCacheBytes int64, _ error) {
		_, err := Plan(m, s, nil)
		if tooLittle, ok := errors.AsType[*TooLittleMemoryError](err); ok {
			return tooLittle.LeastBytes, tooLittle.LeastBytes - tooLittle.AutoLeastBytes, nil
		}
		return 0, 0, err
	}
	s.IsShare, s.MemoryBytes = true, 1
	if needs.LeastBytes, needs.SetCacheBytes, err = least(); err != nil {
		return needs, err
	}
	s.Context = cmp.Or(s.Context, min(m.Context, wantedContext))
	s.PrefillChunk, s.MaxBatch = cmp.Or(s.PrefillChunk, max(residentChunk, s.leastChunk(m))), cmp.Or(s.MaxBatch, defaultMaxBatch)
	if s.Experts.CacheBytes == 0 && s.Experts.CacheShare == 0 {
		s.Experts.CacheShare = 1
	}
	needs.WantedBytes, _, err = least()
	return needs, err
}
