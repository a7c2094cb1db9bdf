package model

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/device"
)

const (
	// MaxTakenBack is how many of its last positions a sequence can take back, unless the model IsRecurrent.
	MaxTakenBack = 15
	// maxTaps is four times what published models have.
	maxTaps = 16
)

// shortConvolution is a causal convolution of each channel by itself, which keeps its last inputs in a ring buffer.
type shortConvolution struct {
	stateOnly
	device.Convolution
	channels int
	weights  *vector
	at       place
}

func (b *binder) shortConvolution(name string, channels int, c device.Convolution) *shortConvolution {
	c.Slots = (c.Taps-1)*c.Dilation + 1 + MaxTakenBack
	s := &shortConvolution{Convolution: c, channels: channels, weights: b.vector(name+".weight", c.Taps, channels)}
	s.weights.cols, s.weights.arrange, s.at = c.Taps*channels, transposed(c.Taps), b.remember(s)
	return s
}

// residualConvolution adds the taps to its input, and keeps the size of independent values. With hasHeadWeights there are twice as many.
func (b *binder) residualConvolution(name string, channels, taps int, hasHeadWeights bool) *shortConvolution {
	terms := 1 + taps
	if hasHeadWeights {
		terms += taps
	}
	return b.shortConvolution(name, channels, device.Convolution{Taps: taps, Dilation: 1, Skip: 1, Scale: float32(1 / math.Sqrt(float64(terms)))})
}

func (s *shortConvolution) stateBytes() int { return 4 * s.Slots * s.channels }
func (s *shortConvolution) canForget() bool { return true }

// apply works in place. headWeights may be nil.
func (s *shortConvolution) apply(p *Pass, x, headWeights device.Buffer) {
	c := s.Convolution
	c.Weights, c.HeadWeights, c.StateOffset = s.weights.loaded, headWeights, s.at.in(p).state
	p.model.device.Convolve(x, x, p.onDevice, c)
}

// convolvedSpec is a feed-forward half whose output goes through a residual convolution.
type convolvedSpec struct {
	feedForwardSpec
	taps int
}

type convolved struct {
	feedForward
	convolution *shortConvolution
}

func (s convolvedSpec) bind(b *binder) feedForward {
	return &convolved{s.feedForwardSpec.bind(b), b.residualConvolution("ffn_post_conv", b.Hidden, s.taps, false)}
}

func (c *convolved) forward(p *Pass, out, in device.Buffer) (time.Duration, error) {
	waited, err := c.feedForward.forward(p, out, in)
	if err == nil {
		c.convolution.apply(p, out, nil)
	}
	return waited, err
}
