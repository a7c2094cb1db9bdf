package device

// PoolLanes is the number of an entry's values whose running softmax lies together in a state.
const PoolLanes = 16

// Pooling describes how each block of Ratio positions becomes one entry. Blocks start at multiples of Ratio.
//
// Its state is float32s. For each PoolLanes values of an entry it has a running softmax, and with Overlaps a second one for the next
// entry. A running softmax is PoolLanes peaks, as many sums, and as many totals. It is empty if all are zero.
type Pooling struct {
	Dim   int // of an entry; a multiple of PoolLanes
	Ratio int
	// Overlaps says that a position is part of two entries. Its row then has Dim values for the next block's, and Dim for its own.
	Overlaps    bool
	StateOffset int    // where its state starts in a segment's, in bytes
	Bias        Buffer // if not nil, a row for each position of a block, which is added to its gates
}

// OpenEntries is the number of entries that a position is part of.
func (p Pooling) OpenEntries() int {
	if p.Overlaps {
		return 2
	}
	return 1
}

// StateBytes is the size of the state.
func (p Pooling) StateBytes() int { return 4 * 3 * p.OpenEntries() * p.Dim }
