package model

import (
	"iter"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/kernels"
)

// kvHeadsSpec is the heads that a mixer keeps in each page, one after the other, as package kernels lays them out.
type kvHeadsSpec struct {
	kvHeads int
	dims    kernels.HeadDims
	window  int  // the positions that a query sees; 0 is all
	hasRing bool // it keeps little more than its window, in a ring buffer in the state, and has no pages
}

// readHeads reads the number of KV heads, and returns that of the query heads.
func (h *kvHeadsSpec) readHeads(s *settings) (queries int) {
	queries = s.layerCount("attention.head_count", required, maxHeads)
	h.kvHeads = s.layerCount("attention.head_count_kv", queries, queries)
	if queries%h.kvHeads != 0 {
		s.fail("%d heads cannot share %d KV heads evenly", queries, h.kvHeads)
	}
	return queries
}

// readDims reads a head's size from the settings whose names end in suffix, and returns the usual scale of its scores.
func (h *kvHeadsSpec) readDims(s *settings, suffix string, usualDim int) (scale float32) {
	dim := s.count("attention.key_length"+suffix, usualDim, maxHeadDim)
	s.require("attention.value_length"+suffix, dim)
	if dim%kernels.TileRows != 0 || dim > maxHeadDim {
		s.fail("head size %d is not supported; it must be a multiple of %d, up to %d", dim, kernels.TileRows, maxHeadDim)
	}
	h.dims = kernels.HeadDims{Key: dim, Value: dim}
	return float32(1 / math.Sqrt(float64(dim)))
}

func (h *kvHeadsSpec) describe(queries int, scale float32, at offsets) device.Heads {
	heads := device.Heads{Queries: queries, KVs: h.kvHeads, Dims: h.dims, Scale: scale, Offset: at.page, Window: h.window}
	if h.hasRing {
		heads.Offset, heads.Ring = at.state, h.ringSlots()
	}
	return heads
}

// keepsKV is a mixer that embeds a kvHeadsSpec. Its pages can be narrow.
type keepsKV interface{ kept() *kvHeadsSpec }

func (h *kvHeadsSpec) kept() *kvHeadsSpec { return h }

func (h *kvHeadsSpec) useKVType(t kernels.KVType) { h.dims.Type = t }

// headsBytes is the size of kernels.PagePositions positions, wherever they lie.
func (h *kvHeadsSpec) headsBytes() int { return h.kvHeads * h.dims.Bytes() }

func (h *kvHeadsSpec) pageBytes() int {
	if h.hasRing {
		return 0
	}
	return h.headsBytes()
}

func (h *kvHeadsSpec) stateBytes() int { return h.ringSlots() * h.headsBytes() }
func (h *kvHeadsSpec) canForget() bool { return true }

func (h *kvHeadsSpec) clearPage(page []byte, first int) {
	for head := range slices.Chunk(page, h.dims.Bytes()) {
		kernels.ClearKV(head, first, h.dims)
	}
}

func (h *kvHeadsSpec) isFinite(piece []byte, offset int, _ bool) bool {
	size := h.dims.Bytes()
	for head := -(offset % size); head < len(piece); head += size {
		if !areFinite(piece, head, h.dims.Halves()) {
			return false
		}
	}
	return true
}

// areFinite checks what a piece has of some ranges of half-precision numbers, which are counted from an offset in it.
func areFinite(piece []byte, offset int, ranges iter.Seq2[int, int]) bool {
	for start, end := range ranges {
		if !kv.IsFinite(within(piece, offset+start, offset+end)) {
			return false
		}
	}
	return true
}
