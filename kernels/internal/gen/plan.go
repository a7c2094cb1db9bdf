package main

import (
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// plan says which routines a quantized type has on amd64, and when each is used. The numbers for AVX2 come
// from timings on Zen 3.
type plan struct {
	fewTokens, manyTokens int // the most in a run, without and with a panel
	leastPanelTokens      int // that repay the unpacking
	piecePrefetches       int // in a panel's routine
}

func (f *file) planFor(t *layout.Type) plan {
	p := plan{fewTokens: f.fewTokens, manyTokens: f.manyTokens, leastPanelTokens: 9}
	if f.registers == 16 && (t.Levels != nil || joinsGroups(t)) {
		p.fewTokens = 4 // levels need registers, and a large block is much code for each token
	}
	dot := t.Input(f.dot).Dot
	switch {
	case t.Codebook != nil:
		// Beside the lookups, a panel costs little. So it starts where its routines do.
		p.leastPanelTokens = max(3, p.manyTokens/2)
		p.fewTokens = p.leastPanelTokens - 1
	case dot != layout.Quads && joinsGroups(t):
		p.leastPanelTokens = p.fewTokens + 1 // so much code outgrows the cache of decoded instructions
	case dot == layout.Words:
		p.leastPanelTokens = 4*p.fewTokens + 1 // the panel is twice as large, and saves less
	}
	if dot == layout.Pairs && joinsGroups(t) {
		p.manyTokens = 3 // which keep their scaled sums in registers
	}
	// From so many tokens on, their runs together ask for every cache line of the next panel.
	tokens := max(9, p.leastPanelTokens)
	pieceBytes := t.BlockBytes * layout.TileRows * layout.PieceCols / t.BlockCols
	p.piecePrefetches = round.Pieces(pieceBytes, round.Pieces(tokens, p.manyTokens)*cacheLineBytes)
	return p
}
