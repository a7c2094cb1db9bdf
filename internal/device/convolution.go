package device

// Convolution describes a short causal convolution, in which each channel has weights of its own.
//
// Its state is a ring buffer of Slots rows of float32s, in which the input of position p lies in row p % Slots. So a sequence can take
// back its last Slots - (Taps-1)*Dilation positions.
type Convolution struct {
	Taps, Dilation int    // tap t sees the input t*Dilation positions back, and nothing before the sequence's start
	Weights        Buffer // one row, with a run for each tap, oldest first
	// HeadWeights, if not nil, has for each row of the batch Taps further weights for each of some equal runs of channels, newest first.
	HeadWeights Buffer
	Skip, Scale float32 // the result is Scale * (Skip * input + the taps)
	IsActivated bool    // by silu, last of all

	StateOffset, Slots int // the offset is in bytes, and there are more slots than (Taps-1)*Dilation
}
