package layout

// What attention's routines and their twins agree on. Both of attention's products multiply a few rows of scratch
// memory with tiles of a page. A step takes four bytes of each row, and StepBytes of a tile: one float and 16 halves,
// or two 16-bit integers and 16 pairs of bytes.
const (
	StepBytes = 2 * TileRows
	// UnitSteps are unrolled, and a product has a whole number of such units.
	UnitSteps = 8
	// AheadPages are prefetched side by side, since a processor reads several places of memory faster than one.
	AheadPages = 4
	// KeyGroup numbers of an 8-bit key share a magnitude, and are two units.
	KeyGroup = 32
	// ScratchRowFloats is the stride of the rows. It has room for a span's scores or the largest key, and is an odd
	// number of cache lines, so that rows fall into different sets.
	ScratchRowFloats = 592
	// LargestWord is what the largest number of a query, or of a span's weights, becomes as an integer.
	LargestWord = 32767
	// LeastWordMagnitude stands in for a smaller largest number, so that no division overflows.
	LeastWordMagnitude = 1e-30
)
