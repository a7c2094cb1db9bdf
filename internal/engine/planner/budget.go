// Package planner divides a memory budget among weights, scratch, KV, the prefix cache and the expert cache. It only
// calculates, and allocates none of that.
package planner

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/metrics"
)

const (
	// Besides requests, the Go heap holds NATS, hand-offs in flight and the tokenizer, which grows with the vocabulary.
	baseHeapBytes     = 24 << 20
	heapBytesPerToken = 400
	// Grammars take this much more, whichever jobs they are for: the one automaton that is being made, and the logits that up to
	// 16 jobs keep while their masks are late.
	grammarHeapBytes, grammarHeapBytesPerToken = 4 << 20, 16 * 4
	// programBytes is the binary's own pages, and the kernel's tables for the process.
	programBytes = 24 << 20

	// leastContext is the shortest context with which an engine starts.
	leastContext = 256
	// residentChunk tokens keep the kernels busy. The larger offloadChunk pays only when each chunk must read the experts.
	residentChunk, offloadChunk, leastChunk = 512, 2048, 32
	defaultMaxBatch                         = 32
	// Activations may take a twelfth of the budget.
	scratchDivisor = 12
	// Unless the user sizes it, the prefix cache may keep a quarter of the budget idle. It may take from the expert cache a tenth
	// of the memory that the experts share with KV.
	prefixDivisor, prefixFloorDivisor = 4, 10
	// MaxIdlePages bounds the prefix cache's index, and the search for a page to evict.
	MaxIdlePages = 16384
	// WaitingChunks is how many full chunks may wait for a part of a split model. The budget allows for as many again in transit.
	WaitingChunks = 3
)

// Settings are those of engine.Config that bear on memory. Only Threads and KV must be set.
type Settings struct {
	Threads, MaxBatch, Context, PrefillChunk int
	MemoryBytes, PrefixBytes, InputBytes     int64
	IsPrefixOff, WantsHead                   bool
	Experts                                  experts.Options
	GPU                                      GPUOptions
	KV                                       kv.Sizes
	// IsShare says that MemoryBytes is one model's share of a process, and that Process has been set aside.
	IsShare  bool
	Encoders Process
	// PictureBytes and PictureRows are engine.Pictures' Bytes and MostRows.
	PictureBytes int64
	PictureRows  int
	Parts        int // of a split model, if that is known

	// MeasuresHeadroom asks for the fields of Budget that only advice needs. They take most of a plan's time.
	MeasuresHeadroom bool

	loaded model.Capacity // that a running model has scratch for; zero at a start
}

// Budget divides the process's memory. KV and the expert cache share what is left after the rest. On a GPU, the weights, the
// scratch and SharedBytes are in VRAM, and the expert cache in RAM has a fixed size. The VRAM of an integrated GPU is a part of
// TotalBytes.
type Budget struct {
	model.Capacity
	Context int

	TotalBytes   int64
	Source       string // "--memory", "machine" or "cgroup"
	WeightBytes  int64  // the weights that every token needs, so not the routed experts
	HeapBytes    int64  // the Go heap's share, for debug.SetMemoryLimit
	RequestBytes int64  // the part of the heap for all that requests bring or produce
	SharedBytes  int64  // for KV and the expert cache
	LoanBytes    int64  // for pictures, and for the expert cache while there are none
	KVLimitBytes int64
	CacheBytes   int64 // the expert cache in RAM, before KV or pictures take any of its memory
	ExpertBytes  int64 // of all experts
	TableBytes   int64 // of the n-gram table, which stays on disk and is no part of the budget

	// These, and the GPU's Headroom and FitsHybrid, are zero without Settings.MeasuresHeadroom.
	Headroom     metrics.Headroom // of RAM
	LeastKVBytes int64            // for the shortest context with which it starts

	GPU GPUBudget // zero on the CPU

	HasHead      bool   // the sizes include a prediction head
	NoHeadReason string // why they do not, although the file has one and it is wanted

	PrefixBytes      int64 // the most in idle pages; zero if no pages are shared
	PrefixRoomBytes  int64 // KV and idle pages together may take this much
	PrefixFloorBytes int64 // see paging.IdleLimits
}

type TooLittleMemoryError struct {
	TotalBytes, LeastBytes int64
	Source                 string
	Context                int
	AutoLeastBytes         int64 // LeastBytes with --expert-cache auto
}

func (e *TooLittleMemoryError) Error() string {
	return fmt.Sprintf("the memory budget of %s (from %s) is too small: this model needs --memory %dMiB or more "+
		"for a context of %d tokens%s%s", memory.FormatSize(e.TotalBytes), e.Source, (e.LeastBytes+1<<20-1)>>20, e.Context,
		BeyondHost(e.LeastBytes), WithAutoCache(e.LeastBytes, e.AutoLeastBytes))
}

// WithAutoCache completes a message that asks for leastBytes, if --expert-cache is why it asks for more than autoLeastBytes.
func WithAutoCache(leastBytes, autoLeastBytes int64) string {
	autoMiB := round.Pieces(autoLeastBytes, 1<<20)
	if autoMiB >= round.Pieces(leastBytes, 1<<20) {
		return ""
	}
	return fmt.Sprintf("; it is that high because --expert-cache is set; with --expert-cache auto, --memory %dMiB is enough", autoMiB)
}

// leastWithAutoCache returns the least budget without --expert-cache, given that with it.
func leastWithAutoCache(m *model.Model, s Settings, card device.Card, leastBytes int64) int64 {
	if s.Experts.CacheBytes == 0 && s.Experts.CacheShare == 0 {
		return leastBytes
	}
	_, err := divide(m, s.WithSizes(Sizes{MemoryBytes: 1}), card)
	if tooLittle, ok := errors.AsType[*TooLittleMemoryError](err); ok {
		return tooLittle.LeastBytes
	}
	return leastBytes
}

// Total returns the budget of a process, and its source. memoryBytes is --memory, or zero.
func Total(memoryBytes int64) (totalBytes int64, source string, err error) {
	if memoryBytes > 0 {
		return memoryBytes, "--memory", nil
	}
	totalBytes, source, err = memory.Available()
	if err != nil {
		return 0, "", fmt.Errorf("cannot tell how much memory is free, so set --memory: %w", err)
	}
	return usableBytes(totalBytes, source), source, nil
}

// usableBytes leaves some of what is available unused. A cgroup's limit is the process's own, while a
// machine's memory is wanted by other programs too.
func usableBytes(available int64, source string) int64 {
	if source == "cgroup" {
		return available - available/50
	}
	return available - available/8
}

// space is one memory, RAM or VRAM, and what must fit in it.
type space struct {
	total, fixed  int64
	kv            int64 // KV for the shortest context that is acceptable
	experts       experts.Sizes
	scratch, heap func(model.Capacity) int64 // what grows with the batches, off and on the Go heap
}

func (r *space) batchBytes(c model.Capacity) int64 { return r.scratch(c) + r.heap(c) }

func (r *space) leastExpertBytes() int64 { return max(r.experts.Floor, r.experts.Wanted) }

func (r *space) leastBytes(c model.Capacity) int64 {
	return r.fixed + r.batchBytes(c) + r.kv + r.leastExpertBytes()
}

// sharedBytes is what is left for KV and experts.
func (r *space) sharedBytes(c model.Capacity) int64 { return r.total - r.fixed - r.batchBytes(c) }

func (r *space) cacheBytes(c model.Capacity) int64 {
	return min(cmp.Or(r.experts.Wanted, r.experts.All), r.sharedBytes(c))
}

func (r *space) holdsAllExperts() bool {
	return r.experts.All <= cmp.Or(r.experts.Wanted, r.total-r.fixed)
}

// divide is Plan for the model as it stands.
func divide(m *model.Model, s Settings, card device.Card) (Budget, error) {
	if s.Context < 0 || s.Context > m.Context {
		return Budget{}, fmt.Errorf("--context is %d; it must be from 1 to this model's %d, or 0 for automatic",
			s.Context, m.Context)
	}
	b := Budget{WeightBytes: m.WeightBytes(), TableBytes: m.TableBytes()}
	var err error
	if b.TotalBytes, b.Source, err = Total(s.MemoryBytes); err != nil {
		return Budget{}, err
	}
	var process Process
	if !s.IsShare {
		requestBytes := memory.AllowanceBeside(b.TotalBytes, b.WeightBytes+m.ExpertShape.Sizes(s.Experts).All)
		process = PlanProcess(requestBytes, s.InputBytes, m.Vocab)
		b.RequestBytes, b.HeapBytes = requestBytes, process.HeapBytes
	}
	pageBytes := s.KV.UnitBytes()
	kvBytes := func(context int) int64 { return int64(kv.PagesFor(context)+s.KV.StatePages) * pageBytes }
	neededContext := cmp.Or(s.Context, min(m.Context, leastContext))
	ram := &space{
		total: b.TotalBytes, kv: kvBytes(neededContext), experts: m.ExpertShape.Sizes(s.Experts),
		scratch: func(c model.Capacity) int64 { return m.ScratchBytes(c) + cpu.ScratchBytes(m.Limits(c), s.Threads) },
		heap:    func(c model.Capacity) int64 { return m.HeapBytes(cmp.Or(s.loaded, c)) + hopBytes(m, c) },
	}
	b.HeapBytes += s.Encoders.HeapBytes
	ram.fixed = b.WeightBytes + s.Encoders.TotalBytes + s.PictureBytes + process.TotalBytes + ram.experts.Overhead
	compute := ram
	if card != nil {
		compute, err = b.moveToGPU(m, s, card, ram)
	}
	if err != nil {
		return Budget{}, err
	}
	if b.GPU.IsIntegrated {
		b.setAsideVRAM(m, s, compute, ram, kvBytes(cmp.Or(s.Context, m.Context)))
	} else {
		b.fitBatches(s, s.leastChunk(m), compute, ram)
	}
	if card != nil && compute.leastBytes(b.Capacity) > compute.total {
		beside := compute.fixed - b.WeightBytes + compute.batchBytes(b.Capacity)
		return Budget{}, &TooLittleVRAMError{b.GPU, b.WeightBytes, beside, compute.kv, compute.leastExpertBytes(), neededContext}
	}
	if lackBytes := ram.leastBytes(b.Capacity) - ram.total; lackBytes > 0 {
		least := b.TotalBytes + lackBytes
		if !s.IsShare {
			least = withOwnAllowance(least, b.RequestBytes, b.WeightBytes+ram.experts.All)
		}
		return Budget{}, &TooLittleMemoryError{b.TotalBytes, least, b.Source, neededContext, leastWithAutoCache(m, s, card, least)}
	}
	b.SharedBytes = compute.sharedBytes(b.Capacity)
	pages := (b.SharedBytes - compute.experts.Floor) / pageBytes
	b.KVLimitBytes = pages * pageBytes
	b.Context = int(min(int64(cmp.Or(s.Context, m.Context)), (pages-int64(s.KV.StatePages))*kv.PagePositions))
	b.ExpertBytes, b.CacheBytes = ram.experts.All, ram.cacheBytes(b.Capacity)
	if card != nil {
		b.shareWithGPU(ram, compute, kvBytes(b.Context))
	}
	b.HeapBytes += ram.heap(b.Capacity)
	b.fitPrefixCache(s, compute.total, pageBytes)
	if s.MeasuresHeadroom {
		b.measureHeadroom(m, s, card, compute, ram)
	}
	if card == nil { // Beside a GPU, the cache in RAM is pinned, and could not give the memory back.
		b.LoanBytes, ram.total = s.PictureBytes, ram.total+s.PictureBytes
		b.CacheBytes = ram.cacheBytes(b.Capacity)
	}
	return b, nil
}

// withOwnAllowance raises totalBytes, which included only requestBytes for requests, until it covers its own larger allowance.
func withOwnAllowance(totalBytes, requestBytes, modelBytes int64) int64 {
	for own := memory.AllowanceBeside(totalBytes, modelBytes); own > requestBytes; own = memory.AllowanceBeside(totalBytes, modelBytes) {
		totalBytes += memory.HeapForAllowance(own) - memory.HeapForAllowance(requestBytes)
		requestBytes = own
	}
	return totalBytes
}

// SharedCacheBytes is the full size of the expert cache's tier that shares its memory with KV: VRAM on a GPU, or else RAM.
func (b *Budget) SharedCacheBytes() int64 {
	if b.GPU.TotalBytes > 0 {
		return b.GPU.CacheBytes
	}
	return b.CacheBytes
}

func (b *Budget) fitPrefixCache(s Settings, totalBytes, pageBytes int64) {
	// Lossy KV depends on more than its tokens, and a trace must see every token's routing.
	if s.IsPrefixOff || len(s.Experts.Lossy()) > 0 || s.Experts.Trace != "" {
		return
	}
	bounded := func(bytes int64) int64 { return min(max(bytes, pageBytes), b.KVLimitBytes, MaxIdlePages*pageBytes) }
	if s.PrefixBytes > 0 {
		b.PrefixBytes = bounded(s.PrefixBytes)
		b.PrefixRoomBytes, b.PrefixFloorBytes = b.KVLimitBytes, b.PrefixBytes
		return
	}
	stateBytes := int64(s.KV.StatePages) * pageBytes // Without a saved state, no page would be of use.
	b.PrefixRoomBytes, b.PrefixFloorBytes = b.SharedBytes-b.SharedCacheBytes(), bounded(b.SharedBytes/prefixFloorDivisor+stateBytes)
	b.PrefixBytes = bounded(max(b.PrefixFloorBytes, min(totalBytes/prefixDivisor, b.PrefixRoomBytes)))
}

// leastChunk is the smallest chunk that holds a picture, if the model computes one at once. Any part of a split model must allow for
// pictures, since only the first knows whether there will be any.
func (s Settings) leastChunk(m *model.Model) int {
	switch {
	case !m.IsBidirectional:
		return 0
	case m.IsSplit(): // a long ring shortens its chunks
		return round.Pieces(max(s.PictureRows, model.UsualBidirectionalRows)*max(s.Parts, WaitingChunks), WaitingChunks)
	}
	return s.PictureRows
}

// fitBatches halves the batch sizes that the user did not set until the activations fit. On a CPU, compute is ram.
func (b *Budget) fitBatches(s Settings, leastRows int, compute, ram *space) {
	chunk := residentChunk
	if !compute.holdsAllExperts() || compute.experts.All == 0 && !ram.holdsAllExperts() {
		chunk = offloadChunk
	}
	fits := func(r *space) bool {
		return r.batchBytes(b.Capacity) <= r.total/scratchDivisor && r.leastBytes(b.Capacity) <= r.total
	}
	for ; ; chunk /= 2 {
		b.PrefillRows = cmp.Or(s.PrefillChunk, max(chunk, leastRows))
		b.DecodeRows = cmp.Or(s.MaxBatch, min(defaultMaxBatch, chunk/4))
		b.Capacity = b.Within(cmp.Or(s.loaded, b.Capacity))
		if fits(compute) && fits(ram) || chunk == leastChunk {
			return
		}
	}
}

// hopBytes is the scratch, on the Go heap, for the hidden states between the parts of a split model.
func hopBytes(m *model.Model, c model.Capacity) int64 {
	if !m.IsSplit() {
		return 0
	}
	return 2 * WaitingChunks * int64(c.PrefillRows+c.DecodeRows) * 4 * int64(m.StreamCols())
}

func (b Budget) LogAttrs() []any {
	attrs := []any{
		"memory", memory.FormatSize(b.TotalBytes), "memory_from", b.Source, "weights", memory.FormatSize(b.WeightBytes),
		"context", b.Context, "max_batch", b.DecodeRows, "prefill_chunk", b.PrefillRows,
		"prefix_cache", memory.FormatSize(b.PrefixBytes), "requests", memory.FormatSize(b.RequestBytes),
	}
	ofExperts := func(bytes int64) string {
		return fmt.Sprintf("%s, %d%% of the experts", memory.FormatSize(bytes), 100*bytes/b.ExpertBytes)
	}
	if b.ExpertBytes > 0 {
		attrs = append(attrs, "expert_cache", ofExperts(b.CacheBytes))
	}
	if b.TableBytes > 0 {
		attrs = append(attrs, "table_on_disk", memory.FormatSize(b.TableBytes))
	}
	if b.HasHead {
		attrs = append(attrs, "prediction_head", true)
	}
	if b.GPU.TotalBytes > 0 {
		attrs = append(attrs, "gpu", b.GPU.Name, "vram", memory.FormatSize(b.GPU.TotalBytes))
	}
	if b.GPU.IsIntegrated {
		attrs = append(attrs, "vram_from", "memory")
	}
	if b.GPU.Backend != "" {
		attrs = append(attrs, "moe_backend", b.GPU.Backend, "vram_experts", ofExperts(b.GPU.CacheBytes))
	}
	return attrs
}
