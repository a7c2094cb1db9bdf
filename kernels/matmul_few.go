package kernels

import "time"

// multiplyFew multiplies quantized weights as they are packed, which is fastest for few tokens.
func (c *Core) multiplyFew(r *routines, out Rows[float32], w Matrix, in Rows[byte]) {
	tokens, all := len(in.Index), tiles(w.Rows)
	c.call.blocks, c.call.inBytes = w.Cols/w.Format.t.BlockCols, c.InputBytes(w.Format, w.Cols)
	if w.Format.t.Codebook != nil { // its lookups are slower than memory, however that is read
		c.multiplyAtCursors(r, out, w, in, 0, 1, all)
		return
	}
	tuner := &c.tuners[min(tokens, len(c.tuners))-1]
	cursors, isTrial := tuner.next()
	if isTrial {
		defer func(start time.Time) { tuner.record(tokens*all*w.tileBytes(), time.Since(start)) }(time.Now())
	}
	// The tiles that are left over go to half as many cursors.
	for first := 0; first < all; cursors /= 2 {
		if length := (all - first) / cursors; length > 0 {
			c.multiplyAtCursors(r, out, w, in, first, cursors, length)
			first += cursors * length
		}
	}
}

// multiplyAtCursors gives each cursor length tiles, from tile first on.
func (c *Core) multiplyAtCursors(r *routines, out Rows[float32], w Matrix, in Rows[byte], first, cursors, length int) {
	call, tileBytes, blockBytes := &c.call, w.tileBytes(), TileRows*w.Format.t.BlockBytes
	call.cursors, call.cursorBytes, call.cursorOutBytes = cursors, length*tileBytes, length*TileRows*4
	call.aimStreams(blockBytes, r.prefetchStride)

	// A block is not read in order, so the streams must be nearly one ahead. Any further, they hide the reads
	// from the processor's own prefetcher, which is the faster one.
	aheadBytes := max(1024, blockBytes*7/8)
	call.behindBytes = aheadBytes / 2
	for tile := first; tile < first+length; tile++ {
		call.weights, call.ahead = &w.Data[tile*tileBytes], address(w.Data, tile*tileBytes+aheadBytes)
		for token, count := range evenRuns(len(in.Index), len(r.few)) {
			call.pointAt(out, in, token, tile, 0)
			r.few[count-1](call)
			call.behindBytes = 0
		}
	}
}

// aimStreams divides the four streams of prefetches among the cursors. A cursor's streams lag by as much as its
// turn does, and several streams of one cursor take every other line.
func (c *call) aimStreams(blockBytes, stride int) {
	switch c.cursors {
	case 1:
		c.aheadStep, c.streamGaps = 4*stride, [2]int{stride, 2 * stride}
	case 2:
		c.aheadStep, c.streamGaps = 2*stride, [2]int{c.cursorBytes - blockBytes/2, stride}
	default:
		gap := c.cursorBytes - blockBytes/4
		c.aheadStep, c.streamGaps = stride, [2]int{gap, 2 * gap}
	}
}
