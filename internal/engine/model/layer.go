package model

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/engine/experts"
)

// layer is one layer's resident tensors. Those that a family lacks are nil.
type layer struct {
	mixerNorm, mixerOutputNorm *vector
	attention
	deltaNet
	mixerOutput *matrix

	feedForwardNorm, feedForwardOutputNorm *vector
	dense                                  *feedForward // the only one, or the shared expert
	mixture
	outputScale *numbers
}

type feedForward struct{ gate, up, down *matrix }

// mixture is what a layer of experts keeps resident.
type mixture struct {
	router       *matrix
	routerNorm   *vector    // is feedForwardNorm, unless each branch has its own
	denseGate    *matrix    // of the shared expert
	expertBiases [3]*vector // of gate, up and down, with a row for each expert

	routedNorm, routedOutputNorm, denseOutputNorm *vector
	expertScales                                  *numbers
}

// bindLayer names a layer's tensors as llama.cpp does. It also returns where its routed experts lie.
func (b *binder) bindLayer(c *Config, index int) (l layer, routed []experts.Matrix) {
	mixer := c.Mixers[index]
	if !mixer.IsRecurrent {
		l.rotation = b.rotation(mixer)
	}
	b.layer, b.prefix = index, fmt.Sprintf("blk.%d.", index)
	defer func() { b.layer, b.prefix = 0, "" }()
	l.mixerNorm = b.vector("attn_norm.weight", c.Hidden)
	if mixer.IsRecurrent {
		b.bindDeltaNet(c, &l)
	} else {
		b.bindAttention(c, mixer, &l)
	}
	l.feedForwardNorm = b.vector(c.FeedForwardNormName+".weight", c.Hidden)
	if c.HasOutputNorms {
		l.mixerOutputNorm = b.vector("post_attention_norm.weight", c.Hidden)
		l.feedForwardOutputNorm = b.vector("post_ffw_norm.weight", c.Hidden)
		if name := "layer_output_scale.weight"; b.has(name) {
			l.outputScale = b.numbers(name, 1)
		}
	}
	if c.Experts == 0 {
		l.dense = b.feedForward("", c.FeedForward, c.Hidden)
		return l, nil
	}
	b.bindMixture(c, &l)
	return l, b.routedExperts(c)
}

func (b *binder) bindMixture(c *Config, l *layer) {
	l.routerNorm = l.feedForwardNorm
	switch {
	case c.NormsEachBranch:
		l.dense = b.feedForward("", c.SharedFeedForward, c.Hidden)
		l.denseOutputNorm = b.vector("post_ffw_norm_1.weight", c.Hidden)
		l.routedNorm = b.vector("pre_ffw_norm_2.weight", c.Hidden)
		l.routedOutputNorm = b.vector("post_ffw_norm_2.weight", c.Hidden)
		l.routerNorm = b.vector("ffn_gate_inp.scale", c.Hidden)
		l.routerNorm.scale = float32(1 / math.Sqrt(float64(c.Hidden)))
		l.expertScales = b.numbers("ffn_down_exps.scale", c.Experts)
	case c.SharedFeedForward > 0:
		l.dense = b.feedForward("_shexp", c.SharedFeedForward, c.Hidden)
		l.denseGate = b.matrix("ffn_gate_inp_shexp", 1, c.Hidden, false)
	}
	l.router = b.matrix("ffn_gate_inp", c.Experts, c.Hidden, c.HasOtherBiases)
	if c.HasOtherBiases {
		l.expertBiases = [3]*vector{
			b.vector("ffn_gate_exps.bias", c.FeedForward, c.Experts), b.vector("ffn_up_exps.bias", c.FeedForward, c.Experts),
			b.vector("ffn_down_exps.bias", c.Hidden, c.Experts),
		}
	}
}

// routedExperts returns gate, up and down. A file may have each expert's gate and up in one tensor.
func (b *binder) routedExperts(c *Config) []experts.Matrix {
	var gate, up experts.Matrix
	if b.has("ffn_gate_up_exps.weight") {
		gate = b.experts("ffn_gate_up_exps", c.Experts, 2*c.FeedForward, c.Hidden)
		gate.Stride, gate.Bytes, gate.Rows = int64(gate.Bytes), gate.Bytes/2, c.FeedForward
		up = gate
		up.Offset += int64(gate.Bytes)
	} else {
		gate, up = b.experts("ffn_gate_exps", c.Experts, c.FeedForward, c.Hidden), b.experts("ffn_up_exps", c.Experts, c.FeedForward, c.Hidden)
	}
	return []experts.Matrix{gate, up, b.experts("ffn_down_exps", c.Experts, c.Hidden, c.FeedForward)}
}

func (b *binder) feedForward(suffix string, size, hidden int) *feedForward {
	return &feedForward{
		b.matrix("ffn_gate"+suffix, size, hidden, false), b.matrix("ffn_up"+suffix, size, hidden, false),
		b.matrix("ffn_down"+suffix, hidden, size, false),
	}
}
