package device

import "github.com/sluice/sluice/kernels"

// LengthEpsilon is added to the squared length of a delta-net's queries and keys.
const LengthEpsilon = 1e-6

// DeltaInputs are the projections that a delta-net layer works on.
type DeltaInputs struct {
	Mixed         Buffer // the query heads, the key heads, and then the value heads
	Gates         Buffer // as wide as the value heads
	Decays, Rates Buffer // one for each value head
}

// DeltaHeads is the shape of a delta-net layer. There are as many query heads as key heads.
//
// Its state is float32s: the convolution's history for each mixed head, and then the delta rule's matrix
// for each value head, both as package kernels lays them out.
type DeltaHeads struct {
	KeyHeads, ValueHeads, Dim int
	IsGrouped                 bool // neighbouring value heads share a key head; otherwise they take the key heads in turn
	HasSigmoidGate            bool // on its output, and not silu
	// LeastLogDecay, if not 0, gives each number of a key its own decay, as in Kimi Delta Attention. Decays and DecayBias then have Dim for
	// each value head, and a decay's logarithm is LeastLogDecay * sigmoid(-DecayScale * (Decays + DecayBias)).
	LeastLogDecay float32
}

// KeyHead returns the query and key head that a value head reads.
func (h DeltaHeads) KeyHead(valueHead int) int {
	if h.IsGrouped {
		return valueHead / (h.ValueHeads / h.KeyHeads)
	}
	return valueHead % h.KeyHeads
}

// MixedHeads counts the heads of queries, keys and values.
func (h DeltaHeads) MixedHeads() int { return 2*h.KeyHeads + h.ValueHeads }

// HistoryFloats is the size of one head's history.
func (h DeltaHeads) HistoryFloats() int { return (kernels.ConvolutionTaps - 1) * h.Dim }

// StateBytes is the size of the layer's state.
func (h DeltaHeads) StateBytes() int {
	return 4 * (h.MixedHeads()*h.HistoryFloats() + h.ValueHeads*h.Dim*h.Dim)
}

// DeltaLayer describes one delta-net layer.
type DeltaLayer struct {
	DeltaHeads
	StateOffset           int    // where its state starts in a segment's, in bytes
	Convolution           Buffer // a row of weights for each mixed head
	DecayBias, DecayScale Buffer // one for each value head
	Norm                  Buffer // the weights for one head
	NormEpsilon           float32
}
