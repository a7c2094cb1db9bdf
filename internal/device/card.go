package device

import (
	"time"

	"github.com/sluice/sluice/kernels"
)

// Card is an open GPU: memory to plan with, a Device for the forward pass, and the link that brings experts.
type Card interface {
	Name() string
	// IsIntegrated tells that the card has no memory of its own: its VRAM is the host's RAM.
	IsIntegrated() bool
	// Needs says what a device with those limits takes, beside what is loaded on it.
	Needs(limits Limits) Needs
	// FreeBytes is the VRAM that no process holds, and HeldBytes is what this card has taken. Any goroutine may ask.
	FreeBytes() (int64, error)
	HeldBytes() int64
	Allocate(bytes int) (Block, error)
	// Pin locks RAM in place, so that copies from it run at the link's speed.
	Pin(ram []byte) error
	Unpin(ram []byte) error
	Close() error

	// Start makes the card's one device, which the methods below need. Close it last but for the card.
	Start(limits Limits) (Device, error)
	// PagesBytes is how much of HeldBytes is set aside for the device's pages. Any goroutine may ask.
	PagesBytes() int64
	// Finish returns once the device has done all the computing that it was given.
	Finish() error
	// MatrixAt lends the device a packed matrix in VRAM for the next FeedForward. offset is a multiple of 16.
	MatrixAt(format *kernels.Format, rows, cols int, in Block, offset int) Matrix
	// StartCopies returns before they have run. Copies run in the order in which they were started.
	StartCopies(copies []Copy) (Copies, error)
	// ReadAhead has the first rows of src sent to the host with the work before them, so that a Read after the next wait costs none.
	ReadAhead(src Buffer, rows int)
	// WriteRows puts row i of values in row rows[i] of dst. It keeps neither slice.
	WriteRows(dst Buffer, rows []int32, values []float32)
}

// Block is a piece of VRAM. Its copies run beside the device's computing, may be asked for by several
// goroutines at once, and have ended when they return.
type Block interface {
	Write(offset int, src []byte) error
	CopyFrom(offset int, src Block, srcOffset, bytes int) error
	Free() error
}

// Copy is from RAM to a place in a block.
type Copy struct {
	To     Block
	Offset int
	From   []byte
}

// Copies are under way.
type Copies interface {
	// HoldDevice makes the work that the device is given from now on wait for them. The caller does not wait.
	HoldDevice()
	// Await must be the last call, and come before their sources change. It returns how long the link took for them.
	Await() time.Duration
}

// Needs are amounts of memory in bytes.
type Needs struct {
	Scratch int64 // in VRAM
	Slab    int64 // the VRAM for pages of one size is taken in steps of up to this
	RAM     int64
}
