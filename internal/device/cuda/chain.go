//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
)

// chain is operations on single rows that wait for one launch. All else that touches a buffer must flush it first.
type chain struct {
	args       *chainArgs // apart, since cgo takes no memory that has Go pointers
	rows, cols int        // cols are the most of an operation
	// summed is what the first operation reads other rows of than its own, or nil. One row may be an operation ahead of
	// another, so that must not change in the same chain.
	summed *buffer
}

// addToChain queues an operation, whose arguments are those of its kind.
func addToChain[Args any](d *Device, kind operationKind, rows, cols int, args *Args) {
	c := &d.chain
	if rows != c.rows || c.args.count == maxOperations {
		d.flush()
	}
	next := &c.args.operations[c.args.count]
	next.kind = kind
	copy(next.args[:], driver.BytesOf(args))
	c.args.count++
	c.rows, c.cols = rows, max(c.cols, cols)
}

// flush launches the chain.
func (d *Device) flush() {
	const twoWarps = 64
	c := &d.chain
	if c.args.count == 0 {
		return
	}
	threads := min(round.Up(round.Pieces(c.cols, 4), twoWarps), maxRowThreads)
	d.stream.Launch(d.kernels.runChain, driver.Shape{Grid: driver.Dim{X: c.rows}, Block: driver.Dim{X: threads}}, driver.BytesOf(c.args))
	c.args.count, c.cols, c.summed = 0, 0, nil
}
