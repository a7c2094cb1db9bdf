package model

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/kernels"
)

// stateOnly is the methods of a mixer that has no pages, and a state of float32s.
type stateOnly struct{}

func (stateOnly) pageBytes() int                            { return 0 }
func (stateOnly) clearPage([]byte, int)                     {}
func (stateOnly) isFinite(piece []byte, _ int, _ bool) bool { return kv.IsFinite32(piece) }

// convolution returns the weights of a recurrent mixer's convolution, with a row for each run of channels.
func (b *binder) convolution(channels, run int) *vector {
	v := b.vector("ssm_conv1d.weight", kernels.ConvolutionTaps, channels)
	v.cols, v.arrange = kernels.ConvolutionTaps*run, tapByTap
	return v
}

// tapByTap reorders a run's convolution weights, which a file has channel by channel.
func tapByTap(weights []float32) {
	const taps = kernels.ConvolutionTaps
	for i, weight := range slices.Clone(weights) {
		weights[i%taps*(len(weights)/taps)+i/taps] = weight
	}
}
