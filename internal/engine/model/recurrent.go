package model

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/kernels"
)

// stateOnly is the methods of a memory that has no pages, and a state of float32s.
type stateOnly struct{}

func (stateOnly) pageBytes() int                            { return 0 }
func (stateOnly) canForget() bool                           { return false }
func (stateOnly) clearPage([]byte, int)                     {}
func (stateOnly) isFinite(piece []byte, _ int, _ bool) bool { return kv.IsFinite32(piece) }

// convolution returns the weights of a recurrent mixer's convolution, with a row for each run of channels.
func (b *binder) convolution(channels, run int) *vector {
	return b.convolutionOf(b.takeFloats("ssm_conv1d.weight", kernels.ConvolutionTaps, channels), run)
}

// convolutionOf has each run's weights tap by tap. A file has them channel by channel.
func (b *binder) convolutionOf(weights floats, run int) *vector {
	v := b.addVector(weights, kernels.ConvolutionTaps*run)
	v.arrange = transposed(kernels.ConvolutionTaps)
	return v
}

// transposed returns what transposes a matrix of so many columns in place.
func transposed(cols int) func([]float32) {
	return func(values []float32) {
		for i, value := range slices.Clone(values) {
			values[i%cols*(len(values)/cols)+i/cols] = value
		}
	}
}
