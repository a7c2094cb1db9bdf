// Package gpu is a graphics card as the engine sees it: memory to plan with, a device for the forward
// pass, and the link that brings experts. Only a build with the tag "cuda" can open one.
package gpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/moe"
)

// Card is an open GPU.
type Card interface {
	// What moe.GPU asks of the device needs a call of Start.
	moe.GPU
	Name() string
	// Needs says what a device with those limits takes, beside what is loaded on it.
	Needs(limits device.Limits) Needs
	// Start makes the one device. It must be closed before the card.
	Start(limits device.Limits) (device.Device, error)

	// FreeBytes is the VRAM that no process holds. HeldBytes is what this card has taken, and PagesBytes the
	// part of that which is set aside for the device's pages. Any goroutine may ask.
	FreeBytes() (int64, error)
	HeldBytes() int64
	PagesBytes() int64
	Close() error
}

// Needs are amounts of memory in bytes.
type Needs struct {
	Scratch int64 // in VRAM
	Slab    int64 // the VRAM for pages of one size is taken in steps of up to this
	RAM     int64
}
