//go:build cuda

package cuda

import (
	"testing"

	"github.com/sluice/sluice/internal/device"
)

const (
	stateOffset = 256
	stateRows   = 24
)

// stateSegments has stateRows. One starts its sequence, and one goes on with a state that it saves on the way.
func (b *bench) stateSegments(stateBytes int) []device.Segment {
	state := func() device.Page { return b.page(stateOffset + stateBytes + 64) }
	return []device.Segment{
		{Rows: 13, Position: 30, State: state(), Saved: state(), SaveAfter: 9}, {State: state()},
		{Skip: 1, Rows: 10, State: state()},
	}
}

func TestConvolveMatchesItsTwin(t *testing.T) {
	const cols = 144
	for name, c := range map[string]struct {
		device.Convolution
		heads int
	}{
		"residual":     {device.Convolution{Taps: 4, Dilation: 1, Slots: 4, Skip: 1, Scale: 0.4}, 0},
		"head weights": {device.Convolution{Taps: 3, Dilation: 1, Slots: 18, Skip: 1, Scale: 0.3}, 3},
		"dilated":      {device.Convolution{Taps: 4, Dilation: 3, Slots: 11, Scale: 1, IsActivated: true}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			twins(t, func(b *bench) {
				convolution, x := c.Convolution, b.view(stateRows, cols)
				convolution.Weights, convolution.StateOffset = b.input(1, c.Taps*cols), stateOffset
				if c.heads > 0 {
					convolution.HeadWeights = b.view(stateRows, c.heads*c.Taps)
				}
				b.Convolve(b.buffer(stateRows, cols), x, b.stateSegments(4*c.Slots*cols), convolution)
				b.Convolve(x, x, b.stateSegments(4*c.Slots*cols), convolution)
			})
		})
	}
}

func TestPoolMatchesItsTwin(t *testing.T) {
	for name, c := range map[string]struct {
		device.Pooling
		hasGates, hasBias bool
	}{
		"means":    {device.Pooling{Dim: 32, Ratio: 4}, false, false},
		"gates":    {device.Pooling{Dim: 16, Ratio: 8}, true, false},
		"overlaps": {device.Pooling{Dim: 144, Ratio: 4, Overlaps: true}, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			twins(t, func(b *bench) {
				pooling, cols := c.Pooling, c.OpenEntries()*c.Dim
				pooling.StateOffset = stateOffset
				var gates device.Buffer
				if c.hasGates {
					gates = b.view(stateRows, cols)
				}
				if c.hasBias {
					pooling.Bias = b.view(c.Ratio, cols)
				}
				b.Pool(b.view(stateRows, c.Dim), b.view(stateRows, cols), gates, b.stateSegments(c.StateBytes()), pooling)
			})
		})
	}
}
