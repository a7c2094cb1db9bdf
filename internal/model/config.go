package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/kernels"
)

// Limits on what a file may claim, far above any published model's.
const (
	maxLayers  = 1 << 10
	maxExperts = 1 << 12
	maxWidth   = 1 << 18
	maxContext = 1 << 24
)

// Config is a model's hyperparameters.
type Config struct {
	Architecture            string
	Layers, Context, Vocab  int
	Hidden, FeedForward     int
	Heads, KVHeads, HeadDim int
	Experts, TopK           int // zero for a dense model
	SharedFeedForward       int // the size of an expert that every token uses, behind a gate

	NormEpsilon float32
	RopeBase    float64
	Yarn        *Yarn

	EmbeddingScale, AttentionScale, ResidualScale, LogitScale float32

	RotatesHalves   bool // value i of a head turns with value i + HeadDim/2, and not with its neighbour
	QKNorm          qkNorm
	HasQKVBias      bool
	HasOtherBiases  bool // on attention's output, the router and the experts
	HasSinks        bool
	EvenLayerWindow int     // positions that a query sees in layers 0, 2, ...; 0 is all
	SoftmaxOverAll  bool    // the chosen experts' weights do not add up to 1
	GateLimit       float32 // see device.Activation

	FeedForwardNormName string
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
	c := Config{
		Architecture: architecture,
		Layers:       s.count("block_count", required, maxLayers),
		Context:      s.count("context_length", required, maxContext),
		Hidden:       s.count("embedding_length", required, maxWidth),
		FeedForward:  s.count("feed_forward_length", required, maxWidth),
		Heads:        s.count("attention.head_count", required, maxWidth),
		NormEpsilon:  s.factor("attention.layer_norm_rms_epsilon", required),
		RopeBase:     float64(s.factor("rope.freq_base", 10000)),

		EmbeddingScale: 1, ResidualScale: 1, LogitScale: 1, FeedForwardNormName: "ffn_norm",
	}
	c.KVHeads = s.count("attention.head_count_kv", c.Heads, c.Heads)
	c.HeadDim = s.count("attention.key_length", c.Hidden/c.Heads, kernels.MaxHeadDim)
	c.AttentionScale = float32(1 / math.Sqrt(float64(c.HeadDim)))
	s.require("attention.value_length", c.HeadDim)
	s.require("rope.dimension_count", c.HeadDim)
	if c.HeadDim%kernels.TileRows != 0 || c.HeadDim > kernels.MaxHeadDim {
		s.fail("head size %d is not supported; it must be a multiple of %d, up to %d", c.HeadDim, kernels.TileRows, kernels.MaxHeadDim)
	}
	if c.Heads%c.KVHeads != 0 {
		s.fail("%d heads cannot share %d KV heads evenly", c.Heads, c.KVHeads)
	}
	family(&c, s)
	if window, _ := metadata.Int(s.prefix + "attention.sliding_window"); window < c.Context {
		s.require("attention.sliding_window", c.EvenLayerWindow)
	}
	if scaling := s.ropeScaling(); scaling != "none" && c.Yarn == nil {
		s.fail("rope scaling %q is not supported for this architecture", scaling)
	}
	for _, key := range []string{"attention.clamp_kqv", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_ext_factor"} {
		if s.has(key) {
			s.fail("setting %s is not supported", s.prefix+key)
		}
	}
	return c, s.err
}

// required, as a default, says that a setting has none.
const required = 0

// settings reads an architecture's metadata. It keeps the first error, and returns 1 for a bad value,
// so that reading can go on.
type settings struct {
	metadata gguf.Metadata
	prefix   string
	err      error
}

func (s *settings) fail(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

func (s *settings) has(key string) bool {
	_, ok := s.metadata[s.prefix+key]
	return ok
}

func (s *settings) ropeScaling() string {
	scaling, _ := s.metadata.Text(s.prefix + "rope.scaling.type")
	return cmp.Or(scaling, "none")
}

func (s *settings) count(key string, fallback, most int) int {
	if !s.has(key) && fallback != required {
		return fallback
	}
	value, _ := s.metadata.Int(s.prefix + key)
	if value < 1 || value > most {
		s.fail("setting %s must be one whole number from 1 to %d", s.prefix+key, most)
		return 1
	}
	return value
}

func (s *settings) factor(key string, fallback float32) float32 {
	if !s.has(key) && fallback != required {
		return fallback
	}
	value, _ := s.metadata.Float(s.prefix + key)
	if !(value > 0 && value <= math.MaxFloat32) {
		s.fail("setting %s must be a positive number", s.prefix+key)
		return 1
	}
	return float32(value)
}

// require refuses a setting whose other values would need arithmetic that the forward pass lacks.
func (s *settings) require(key string, want int) {
	if value, ok := s.metadata.Int(s.prefix + key); s.has(key) && (!ok || value != want) {
		s.fail("setting %s is not supported unless it is %d", s.prefix+key, want)
	}
}
