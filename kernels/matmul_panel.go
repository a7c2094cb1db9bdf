package kernels

import (
	"unsafe"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

const cacheLineBytes = 64

// multiplyPanels unpacks some columns of a tile once, into a panel, and multiplies all tokens with that.
func (c *Core) multiplyPanels(r *routines, out Rows[float32], w Matrix, in Rows[byte]) {
	t, call := &w.Format.t, &c.call
	// The last runs of tokens have one more than the first.
	runs := round.Pieces(len(in.Index), len(r.many))
	short, longRuns := len(in.Index)/runs, len(in.Index)%runs
	// They share the prefetching of the next panel's weights.
	call.aheadStep = min(cacheLineBytes, round.Pieces(TileRows*t.BlockBytes, runs*r.blockPrefetches))

	blocks, panelBlocks := w.Cols/t.BlockCols, layout.PanelCols/t.BlockCols
	for tile := range tiles(w.Rows) {
		for block := 0; block < blocks; block += panelBlocks {
			packed := w.tile(tile)[block*TileRows*t.BlockBytes:]
			call.weights, call.out, call.blocks = &packed[0], unsafe.Pointer(&c.panel), min(panelBlocks, blocks-block)
			r.unpack(call)

			call.weights, call.add = &c.panel[0], block > 0
			call.ahead = address(packed, call.blocks*TileRows*t.BlockBytes)
			multiply := func(firstToken, runs, tokens int) {
				call.pointAt(out, in, firstToken, tile, block*c.input(w.Format).Bytes)
				call.runs = runs
				r.many[tokens-1](call)
			}
			multiply(0, runs-longRuns, short)
			if longRuns > 0 {
				multiply((runs-longRuns)*short, longRuns, short+1)
			}
		}
	}
}
