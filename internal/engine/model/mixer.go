package model

import "github.com/sluice/sluice/internal/device"

// mixerSpec is a mixer's settings, as a family reads them.
type mixerSpec interface {
	// bind names the tensors and the scratch buffers that the mixer needs.
	bind(b *binder) mixer
}

// mixer is the half of a layer that looks at earlier positions.
type mixer interface {
	memory
	// forward computes a row of out from each row of in, and updates the pages and states of p.onDevice.
	// A row's bits must not depend on the other segments, nor on where its own is cut.
	forward(p *Pass, out, in device.Buffer, at offsets)
}
