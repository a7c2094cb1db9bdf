package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts"
)

// Limits on what a file may claim, at or above any published model's.
const (
	maxLayers  = 1 << 10
	maxHeads   = 1 << 12
	maxHeadDim = 512
	maxExperts = 1 << 12
	maxWidth   = 1 << 18
	maxContext = 1 << 24
	maxVocab   = 1 << 24
)

// Config is a model's hyperparameters.
type Config struct {
	Architecture                   string
	Layers, Context, Vocab, Hidden int
	Experts, TopK                  int // of each routed layer; zero if there is none
	Loop                           experts.Loop
	TokensBefore                   int // how many a Segment needs in Before
	TakesSpans                     bool
	IsBidirectional                bool // a row of a span sees all of it, so no segment may end inside one

	residual     residualSpec
	mixers       []mixerSpec // by layer
	feedForwards []feedForwardSpec
	draftLayers  int        // follow the others in the file: see PredictionHead
	draftSpec    *draftSpec // nil if there is none

	normEpsilon                               float32
	embeddingScale, residualScale, logitScale float32
	logitLimit                                float32 // see device.Device.Softcap; 0 is none
	hasOutputNorms                            bool    // on what each half of a layer adds
	isUngated                                 bool    // feed-forward networks have no gate, and square the ReLU of their up
	// The names of the norms before each half and before the head. An empty name is no norm.
	mixerNormName, feedForwardNormName, outputNormName string
}

// StreamCols is the size of a row of the residual stream, which travels between the parts of a split model.
func (c *Config) StreamCols() int { return c.residual.streams() * c.Hidden }

func readConfig(header gguf.Header, families map[string]family) (Config, error) {
	architecture, _ := header.Metadata.Text("general.architecture")
	readLayer, ok := families[architecture]
	if !ok {
		return Config{}, fmt.Errorf("architecture %q is not supported; choose one of %s",
			architecture, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
	}
	s := &settings{metadata: header.Metadata, tensors: header.Tensors, prefix: architecture + "."}
	refuseMissingFeatures(s)
	s.blocks = s.count("block_count", required, maxLayers)
	s.Config = Config{
		Architecture: architecture,
		draftLayers:  s.optional("nextn_predict_layers", s.blocks-1),
		Context:      s.count("context_length", required, maxContext),
		Hidden:       s.count("embedding_length", required, maxWidth),

		embeddingScale: 1, residualScale: 1, logitScale: 1, residual: singleStream{},
		mixerNormName: "attn_norm", feedForwardNormName: "ffn_norm", outputNormName: "output_norm",
	}
	s.Layers = s.blocks - s.draftLayers
	for ; s.layer < s.Layers; s.layer++ {
		mixer, feedForward := readLayer(s)
		s.mixers = append(s.mixers, mixer)
		s.feedForwards = append(s.feedForwards, feedForward)
	}
	s.normEpsilon = s.factor("attention.layer_norm_rms_epsilon", s.normEpsilon) // required, unless the family has a default
	refuseUnused(s)
	if s.draftLayers > 0 {
		s.draftSpec = readDraftLayer(*s, readLayer)
	}
	return s.Config, s.err
}

// refuseMissingFeatures names settings that no family implements. It comes first, since such models
// have other unusual settings, whose errors would mislead.
func refuseMissingFeatures(s *settings) {
	if s.prefix != "qwen4exp." { // where it is the size of a row of the n-gram table
		s.require("embedding_length_per_layer_input", 0)
	}
	s.require("attention.shared_kv_layers", 0)
	keys := []string{"attention.clamp_kqv", "rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor",
		"rope.scaling.yarn_ext_factor"}
	for _, key := range keys {
		if s.has(key) {
			s.fail("setting %s is not supported", s.prefix+key)
		}
	}
	// Such a file's matrices expect rotated inputs, and look like any others.
	if _, ok := s.metadata["prism.hadamard.version"]; ok {
		s.fail("setting prism.hadamard.version is not supported")
	}
	if !s.flag("attention.causal", true) {
		s.fail("setting %sattention.causal is not supported unless it is true", s.prefix)
	}
}

// refuseUnused names a sliding window or a rope scaling that the family has not taken up.
func refuseUnused(s *settings) {
	if window, _ := s.metadata.Int(s.prefix + "attention.sliding_window"); window < s.Context && !s.usesWindow {
		s.require("attention.sliding_window", 0)
	}
	if scaling := s.ropeScaling(); scaling != "none" && !s.usesYarn {
		s.fail("rope scaling %q is not supported for this architecture", scaling)
	}
}
