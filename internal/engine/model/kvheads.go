package model

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/kernels"
)

// kvHeadsSpec is the heads that a mixer keeps in each page, one after the other, as package kernels lays them out.
type kvHeadsSpec struct {
	kvHeads int
	dims    kernels.HeadDims
}

// keepsKV is a mixer that embeds a kvHeadsSpec. The KV type applies to it, and its pages can be narrow.
type keepsKV interface{ kept() *kvHeadsSpec }

func (h *kvHeadsSpec) kept() *kvHeadsSpec { return h }

func (h *kvHeadsSpec) pageBytes() int { return h.kvHeads * h.dims.Bytes() }

func (h *kvHeadsSpec) clearPage(page []byte, first int) {
	for head := range slices.Chunk(page, h.dims.Bytes()) {
		kernels.ClearKV(head, first, h.dims)
	}
}

func (h *kvHeadsSpec) isFinite(piece []byte, offset int, _ bool) bool {
	size := h.dims.Bytes()
	for head := -(offset % size); head < len(piece); head += size {
		for start, end := range h.dims.Halves() {
			if !kv.IsFinite(within(piece, head+start, head+end)) {
				return false
			}
		}
	}
	return true
}
