package kernels

import (
	"unsafe"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// call holds the arguments of a generated routine, which may change runs, tiles and ahead.
//
//nolint:unused // the first six fields are the assembly's own scratch
type call struct {
	// Sums that get no register: those of a row so far, and those of a block's groups.
	totals [layout.MaxTokens][layout.MaxCursors][TileRows]float32
	scaled [layout.MaxTokens][TileRows]int32
	staged [MaxInputCols / layout.PieceCols][layout.StagedBytes]byte // the fields of a block that has a codebook
	outs   [layout.MaxTokens]uintptr                                 // each token's place in the output
	tile   uintptr                                                   // ends up behind the weights, where the collector allows no pointer
	passed int                                                       // bytes of inRows and outRows

	runs            int // of tokens
	weights         *byte
	codebook        *byte
	tileBytes       int
	tiles, blocks   int
	ahead           uintptr // where prefetching starts; never read, so it may point anywhere
	aheadStep       int     // how far that moves with each prefetch
	behindBytes     int     // before ahead, which nothing has asked for yet
	streamGaps      [2]int  // from ahead to the second stream of prefetches and to the third; the fourth has both
	in              *byte
	out             unsafe.Pointer
	inRows, outRows *int32
	inBytes         int // of a prepared row
	inStride        int // in bytes
	outStride       int
	add             bool // start from the output, and not from zero

	// The number of cursors, and the distance between two in the weights and in the output.
	cursors, cursorBytes, cursorOutBytes int

	// The delta rule has its state in weights, and that state's rows in blocks.
	query, key, value *float32
	recallKey         *float32
	rowDecays         *float32
	decay, rate       float32
	recalls           bool
}

type routine func(*call)

// routines is the assembly for one weight type on one instruction set.
type routines struct {
	prepare  routine
	few      []routine // [n-1] multiplies packed tiles with n tokens
	twoTiles []routine // the same for an even number of tiles
	unpack   routine   // fills a panel
	many     []routine // [n-1] multiplies a panel with runs of n tokens, if that is at least half of the most

	leastPanelTokens int // that repay the unpacking
	prefetchStride   int // of few: the bytes of weights for each prefetch
	blockPrefetches  int // of many: the prefetches for each block
}

// pointAt points the call at the inputs and outputs from token on.
func (c *call) pointAt(out Rows[float32], in Rows[byte], token, tile, inOffset int) {
	c.in, c.inRows = &in.Data[inOffset], &in.Index[token]
	c.out, c.outRows = unsafe.Pointer(&out.Data[tile*TileRows]), &out.Index[token]
}

// address returns a place to prefetch from, which may lie past the end of data.
func address(data []byte, offset int) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(data))) + uintptr(offset)
}
