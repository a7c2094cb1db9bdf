package transfer

import (
	"math/bits"
	"sync"

	"github.com/sluice/sluice/internal/wire/pace"
)

// The memory that all the transfers of an endpoint share. Beyond it, each may hold one piece of pace.MinPieceBytes.
const (
	// sendingBytes bounds the segments, and what was written for NATS and is not yet read.
	sendingBytes = 3 << 20
	// receivingBytes bounds what has arrived and is not yet read.
	receivingBytes = 3 << 20
)

// unreadLimit is how much a transfer may have written and not yet read, when other transfers have othersBytes and the
// receiver has roomBytes. As in the shared buffer of a switch, a transfer leaves free half as much as it takes, so one
// that is not read never takes all.
func unreadLimit(othersBytes, roomBytes int) int {
	return max(min((sendingBytes-othersBytes)*2/3, 2*roomBytes), pace.MinPieceBytes)
}

// floorPowerOfTwo needs n > 0.
func floorPowerOfTwo(n int) int { return 1 << (bits.Len(uint(n)) - 1) }

// buffers lends the messages in which pieces go by NATS, so that a transfer holds one only while it fills it.
type buffers [20]sync.Pool // by the log2 of the size

// get returns a buffer for a header and a piece of pieceBytes, a power of two up to pace.MaxPieceBytes.
func (b *buffers) get(pieceBytes int) *[]byte {
	if buffer, ok := b.pool(pieceBytes).Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, headerBytes+pieceBytes))
}

func (b *buffers) put(buffer *[]byte) { b.pool(len(*buffer) - headerBytes).Put(buffer) }

func (b *buffers) pool(pieceBytes int) *sync.Pool { return &b[bits.TrailingZeros(uint(pieceBytes))] }
