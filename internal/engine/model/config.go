package model

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// Limits on what a file may claim, far above any published model's.
const (
	maxLayers  = 1 << 10
	maxHeads   = 1 << 12
	maxExperts = 1 << 12
	maxWidth   = 1 << 18
	maxContext = 1 << 24
)

// Config is a model's hyperparameters.
type Config struct {
	Architecture           string
	Layers, Context, Vocab int
	DraftLayers            int // follow the others in the file, to guess further tokens; they are not read
	Hidden, FeedForward    int
	Heads                  int // of queries
	Experts, TopK          int // zero for a dense model
	SharedFeedForward      int // the size of an expert that every token uses

	Mixers []Mixer           // by layer
	Delta  device.DeltaHeads // of the recurrent ones

	NormEpsilon                                               float32
	EmbeddingScale, AttentionScale, ResidualScale, LogitScale float32
	LogitLimit                                                float32 // see device.Device.Softcap; 0 is none

	RotatesHalves    bool // value i of a head turns with value i + Rope.Dims/2, and not with its neighbour
	QKNorm           qkNorm
	HasValueNorm     bool // of each head, without weights
	HasAttentionGate bool // each head of the query matrix is followed by the gates of its output
	HasQKVBias       bool
	HasOtherBiases   bool // on attention's output, the router and the experts
	HasSinks         bool
	HasOutputNorms   bool // on what each half of a layer adds; the layer's result may be scaled too
	// NormsEachBranch gives the router, the routed experts and the shared one norms of their own, and each
	// routed expert a scale. Otherwise they have one input, and the shared expert is behind a gate.
	NormsEachBranch bool
	SoftmaxOverAll  bool    // the chosen experts' weights do not add up to 1
	GateLimit       float32 // see device.Activation
	IsGELU          bool

	FeedForwardNormName string
}

// Mixer is the half of a layer that looks at earlier positions: a gated delta net, or else attention.
type Mixer struct {
	IsRecurrent bool // then the other fields are zero

	KVHeads, HeadDim int
	Window           int  // positions that a query sees; 0 is all
	HasRing          bool // it keeps little more than its window, in the sequence's state and not in its pages
	Rope             Rope
	MayReuseKeys     bool // as values, if the file has no matrix for those
}

// qkNorm says over which values queries and keys are normalized before they are rotated.
type qkNorm int

const (
	normEachHead qkNorm = iota + 1
	normAllHeads
)

func readConfig(metadata gguf.Metadata) (Config, error) {
	architecture, _ := metadata.Text("general.architecture")
	family, ok := families()[architecture]
	if !ok {
		return Config{}, fmt.Errorf("architecture %q is not supported; choose one of %s",
			architecture, strings.Join(slices.Sorted(maps.Keys(families())), ", "))
	}
	s := &settings{metadata: metadata, prefix: architecture + "."}
	refuseMissingFeatures(s)
	s.blocks = s.count("block_count", required, maxLayers)
	c := Config{
		Architecture: architecture,
		DraftLayers:  s.optional("nextn_predict_layers", s.blocks-1),
		Context:      s.count("context_length", required, maxContext),
		Hidden:       s.count("embedding_length", required, maxWidth),
		FeedForward:  s.optional("feed_forward_length", maxWidth),
		Heads:        s.count("attention.head_count", required, maxHeads),
		NormEpsilon:  s.factor("attention.layer_norm_rms_epsilon", required),

		EmbeddingScale: 1, ResidualScale: 1, LogitScale: 1, FeedForwardNormName: "ffn_norm",
	}
	c.Layers = s.blocks - c.DraftLayers
	dim, rope := readHead(s, "", c.Hidden/c.Heads)
	rope.Divisors = mayBePresent
	c.AttentionScale = float32(1 / math.Sqrt(float64(dim)))
	c.Mixers = slices.Repeat([]Mixer{{HeadDim: dim, Rope: rope}}, c.Layers)
	family(&c, s)
	c.completeMixers(s)
	if c.FeedForward == 0 {
		s.count("feed_forward_length", required, maxWidth)
	}
	return c, s.err
}

// refuseMissingFeatures names settings that no family implements. It comes first, since such models
// have other unusual settings, whose errors would mislead.
func refuseMissingFeatures(s *settings) {
	s.require("embedding_length_per_layer_input", 0)
	s.require("attention.shared_kv_layers", 0)
	for _, key := range []string{"attention.clamp_kqv", "rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_ext_factor"} {
		if s.has(key) {
			s.fail("setting %s is not supported", s.prefix+key)
		}
	}
	if isCausal, ok := s.metadata.Bool(s.prefix + "attention.causal"); ok && !isCausal {
		s.fail("setting %sattention.causal is not supported unless it is true", s.prefix)
	}
}

// readHead reads a head's size and rotation from the settings whose names end in suffix.
func readHead(s *settings, suffix string, usualDim int) (dim int, rope Rope) {
	dim = s.count("attention.key_length"+suffix, usualDim, kernels.MaxHeadDim)
	s.require("attention.value_length"+suffix, dim)
	if dim%kernels.TileRows != 0 || dim > kernels.MaxHeadDim {
		s.fail("head size %d is not supported; it must be a multiple of %d, up to %d", dim, kernels.TileRows, kernels.MaxHeadDim)
	}
	rope = Rope{Dims: s.count("rope.dimension_count"+suffix, dim, dim), Base: float64(s.factor("rope.freq_base"+suffix, 10000))}
	if rope.Dims%2 != 0 {
		s.fail("setting %srope.dimension_count%s must be even", s.prefix, suffix)
	}
	return dim, rope
}

// completeMixers reads the attention layers' KV heads, and refuses a window or a rope scaling that the
// family has not taken up.
func (c *Config) completeMixers(s *settings) {
	var hasWindow, hasYarn bool
	for i := range c.Mixers {
		mixer := &c.Mixers[i]
		if mixer.IsRecurrent {
			continue
		}
		if mixer.KVHeads = s.layerCount("attention.head_count_kv", i, c.Heads, c.Heads); c.Heads%mixer.KVHeads != 0 {
			s.fail("%d heads cannot share %d KV heads evenly", c.Heads, mixer.KVHeads)
		}
		hasWindow, hasYarn = hasWindow || mixer.Window > 0, hasYarn || mixer.Rope.Yarn != Yarn{}
	}
	if window, _ := s.metadata.Int(s.prefix + "attention.sliding_window"); window < c.Context && !hasWindow {
		s.require("attention.sliding_window", 0)
	}
	if scaling := s.ropeScaling(); scaling != "none" && !hasYarn {
		s.fail("rope scaling %q is not supported for this architecture", scaling)
	}
}
