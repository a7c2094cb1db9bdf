package device

import "github.com/sluice/sluice/kernels"

// MambaInputs are the projections that a Mamba-2 layer works on.
type MambaInputs struct {
	Mixed Buffer // x of each head, B of each group, and then C of each group
	Gates Buffer // z, as wide as x
	Steps Buffer // Δ before its bias and softplus, one for each head
}

// MambaHeads is the shape of a Mamba-2 layer. A group is neighbouring heads that share B and C, of StateDim numbers each.
//
// Its state is float32s: the convolution's history for each run of StateDim mixed channels, and then the scan's
// matrix for each head, both as package kernels lays them out.
type MambaHeads struct{ Heads, Groups, HeadDim, StateDim int }

// Inner is the size of x in all heads.
func (h MambaHeads) Inner() int { return h.Heads * h.HeadDim }

// Channels is the size of x, B and C together.
func (h MambaHeads) Channels() int { return h.Inner() + 2*h.Groups*h.StateDim }

// HistoryBytes is the size of the convolution's part of the state.
func (h MambaHeads) HistoryBytes() int { return 4 * (kernels.ConvolutionTaps - 1) * h.Channels() }

// StateBytes is the size of the layer's state.
func (h MambaHeads) StateBytes() int { return h.HistoryBytes() + 4*h.Inner()*h.StateDim }

// MambaLayer describes one Mamba-2 layer.
type MambaLayer struct {
	MambaHeads
	StateOffset                int    // where its state starts in a segment's, in bytes
	Convolution                Buffer // a row of weights for each run of StateDim channels
	ConvolutionBias            Buffer // one for each channel
	StepBias, DecayScale, Skip Buffer // one for each head; the paper calls the last two A and D
	Norm                       Buffer // a row of weights for each group
	NormEpsilon                float32
}
