package metrics

import "cmp"

// Experts is the use of the expert cache by a job, or by all jobs of a worker.
type Experts struct {
	Hits      int64   `json:"hits"`
	Misses    int64   `json:"misses"`
	BytesRead int64   `json:"bytes_read"`
	WaitMS    float64 `json:"wait_ms"` // compute stood idle for an expert
	// Skipped counts experts that were left out because they were not in the cache.
	Skipped      int64       `json:"skipped,omitempty"`
	Prefetched   int64       `json:"prefetched,omitempty"`    // read ahead of demand
	PrefetchUsed int64       `json:"prefetch_used,omitempty"` // of those, needed before their eviction
	Prediction   *Prediction `json:"prediction,omitempty"`
	// GPU is absent on a CPU. With it, a hit is an expert in VRAM or in RAM, and a miss is one on disk.
	GPU *GPUExperts `json:"gpu,omitempty"`
}

// GPUExperts is the use of the tier of experts in VRAM. Its look-ups are those of decode.
type GPUExperts struct {
	// Backend is offload, cpu or hybrid: in a sum, the last that was named.
	Backend string `json:"backend,omitempty"`

	VRAMHits   int64 `json:"vram_hits"`
	VRAMMisses int64 `json:"vram_misses"`
	// MissesCopied and MissesOnCPU divide VRAMMisses by where the expert was computed.
	MissesCopied int64 `json:"misses_copied"`
	MissesOnCPU  int64 `json:"misses_on_cpu"`
	// BytesCopied went from RAM to VRAM, for prefill and prefetch too, and kept the link busy for CopyMS.
	BytesCopied int64   `json:"bytes_copied"`
	CopyMS      float64 `json:"copy_ms"`
	// CopyWaitMS is the part of the wait for experts that was for the link, and not for the disk.
	CopyWaitMS float64 `json:"copy_wait_ms"`
	// CPUMS is the time in which the CPU computed experts.
	CPUMS float64 `json:"cpu_ms"`
}

func (g GPUExperts) plus(other GPUExperts) GPUExperts {
	g.Backend = cmp.Or(other.Backend, g.Backend)
	g.VRAMHits += other.VRAMHits
	g.VRAMMisses += other.VRAMMisses
	g.MissesCopied += other.MissesCopied
	g.MissesOnCPU += other.MissesOnCPU
	g.BytesCopied += other.BytesCopied
	g.CopyMS += other.CopyMS
	g.CopyWaitMS += other.CopyWaitMS
	g.CPUMS += other.CPUMS
	return g
}

// Prediction describes the experts that were predicted for a job.
type Prediction struct {
	Source     string  `json:"source"` // such as classifier, prefill or counts
	Size       int     `json:"size"`   // experts in the predicted set
	Used       int     `json:"used"`   // of those, the ones that the job needed
	Confidence float64 `json:"confidence,omitempty"`
	Fallback   bool    `json:"fallback"` // no source was confident enough
}

// Add adds other's counts and times, and takes its prediction if it has one. It writes through no
// pointer, so earlier copies of e stay as they were.
func (e *Experts) Add(other Experts) {
	e.Hits += other.Hits
	e.Misses += other.Misses
	e.BytesRead += other.BytesRead
	e.WaitMS += other.WaitMS
	e.Skipped += other.Skipped
	e.Prefetched += other.Prefetched
	e.PrefetchUsed += other.PrefetchUsed
	if other.Prediction != nil {
		e.Prediction = other.Prediction
	}
	if other.GPU != nil {
		e.GPU = new(cmp.Or(e.GPU, &GPUExperts{}).plus(*other.GPU))
	}
}

// HitRate is the share of look-ups that hit, and false if there were none.
func (e Experts) HitRate() (float64, bool) {
	if e.Hits+e.Misses == 0 {
		return 0, false
	}
	return float64(e.Hits) / float64(e.Hits+e.Misses), true
}
