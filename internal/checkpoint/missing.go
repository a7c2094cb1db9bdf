package checkpoint

import "github.com/sluice/sluice/internal/checkpoint/gguf"

// Missing is what a model has yet to download.
type Missing struct {
	Bytes int64 // for all of it

	projectorBytes int64 // a part of Bytes
	weightBytes    int64 // of the files with the weights, whether they are present or not
	isCheckpoint   bool
}

// missing counts the files in names, which include weights.
func (r *resolver) missing(l location, weights, names []string) Missing {
	count := func(names []string) int64 {
		return r.Hub.MissingBytes(l.revision, names...) - r.Hub.ReusableBytes(l.revision, names...)
	}
	m := Missing{Bytes: count(names), isCheckpoint: l.gguf == ""}
	m.projectorBytes = m.Bytes - count(weights)
	for _, name := range weights {
		m.weightBytes += l.revision.Files[name].Bytes
	}
	return m
}

// OfPart estimates the bytes that a part with some tensors of file, which is from [Peek], would download.
func (m Missing) OfPart(file *gguf.File, tensors []gguf.Tensor, hasProjector bool) int64 {
	size := func(t gguf.Tensor) float64 {
		if m.isCheckpoint { // whose values all have one size, unlike those of its conversion
			return float64(t.Values())
		}
		return float64(t.Bytes)
	}
	var all, absent float64
	for _, t := range file.Tensors {
		all += size(t)
	}
	for _, t := range tensors {
		if !file.IsLocal() || !file.Has([]gguf.Tensor{t}) {
			absent += size(t)
		}
	}
	bytes := min(int64(float64(m.weightBytes)*absent/max(1, all)), m.Bytes-m.projectorBytes)
	if hasProjector {
		bytes += m.projectorBytes
	}
	return bytes
}
