package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
)

// required, as a default, says that a setting has none.
const required = 0

// settings reads an architecture's metadata into a Config. It returns 1 for a bad value.
type settings struct {
	Config
	metadata gguf.Metadata
	tensors  []gguf.Tensor
	prefix   string
	blocks   int // the length of a list with an entry for each layer
	layer    int // that is being read
	firstError

	usesWindow, usesYarn bool
	knowsDraftLayer      bool // the family reads a prediction head as it does a layer

	glu, expertGLU device.GLU // of the layer's networks that every token uses, and of its routed experts
}

// firstError lets reading go on after a fault, so that each step needs no check.
type firstError struct{ err error }

func (s *firstError) fail(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

func (s *settings) has(key string) bool {
	_, ok := s.metadata[s.prefix+key]
	return ok
}

// hasTensor is for a feature that no setting names.
func (s *settings) hasTensor(name string) bool {
	return slices.ContainsFunc(s.tensors, func(t gguf.Tensor) bool { return t.Name == name })
}

// ropeScaling takes a factor that has no type as llama.cpp does.
func (s *settings) ropeScaling() string {
	scaling, _ := s.metadata.Text(s.prefix + "rope.scaling.type")
	for _, key := range []string{"rope.scaling.factor", "rope.scale_linear"} {
		if factor, _ := s.metadata.Float(s.prefix + key); factor != 0 && factor != 1 {
			scaling = cmp.Or(scaling, "linear")
		}
	}
	return cmp.Or(scaling, "none")
}

func (s *settings) slidingWindow() int {
	s.usesWindow = true
	return s.count("attention.sliding_window", required, maxContext)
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

// optional is count for a setting that may be absent or 0.
func (s *settings) optional(key string, most int) int {
	value, ok := s.metadata.Int(s.prefix + key)
	if s.has(key) && (!ok || value < 0 || value > most) {
		s.fail("setting %s must be one whole number from 0 to %d", s.prefix+key, most)
		return 0
	}
	return value
}

// layerCount is count for a setting that may also be a list by layer.
func (s *settings) layerCount(key string, fallback, most int) int {
	values, isList := s.metadata.Ints(s.prefix + key)
	if !isList {
		return s.count(key, fallback, most)
	}
	if len(values) != s.blocks || values[s.layer] < 1 || values[s.layer] > most {
		s.fail("setting %s must list %d whole numbers from 1 to %d", s.prefix+key, s.blocks, most)
		return 1
	}
	return values[s.layer]
}

// layerOptional is optional for a setting that may also be a list by layer.
func (s *settings) layerOptional(key string, most int) int {
	values, isList := s.metadata.Ints(s.prefix + key)
	if !isList {
		return s.optional(key, most)
	}
	if len(values) != s.blocks || values[s.layer] < 0 || values[s.layer] > most {
		s.fail("setting %s must list %d whole numbers from 0 to %d", s.prefix+key, s.blocks, most)
		return 0
	}
	return values[s.layer]
}

func (s *settings) flag(key string, fallback bool) bool {
	if !s.has(key) {
		return fallback
	}
	value, ok := s.metadata.Bool(s.prefix + key)
	if !ok {
		s.fail("setting %s must be true or false", s.prefix+key)
	}
	return value
}

// list returns the first count numbers of a list.
func (s *settings) list(key string, count, least, most int) []int {
	values, _ := s.metadata.Ints(s.prefix + key)
	if len(values) < count || slices.ContainsFunc(values[:count], func(value int) bool { return value < least || value > most }) {
		s.fail("setting %s must list %d whole numbers from %d to %d", s.prefix+key, count, least, most)
		return slices.Repeat([]int{1}, count)
	}
	return values[:count]
}

// compressRatio returns how many positions make one of the layer's blocks, or 0. The list may be longer than the file has layers.
func (s *settings) compressRatio() int {
	return s.list("attention.compress_ratios", s.blocks, 0, maxContext)[s.layer]
}

// layerFlag returns the layer's entry in a list of booleans, which may leave out the prediction head's.
func (s *settings) layerFlag(key string) bool {
	flags, _ := s.metadata[s.prefix+key].([]bool)
	if len(flags) != s.blocks && (len(flags) != s.Layers || s.layer == s.Layers) {
		s.fail("setting %s must list %d booleans", s.prefix+key, s.blocks)
		return false
	}
	return flags[s.layer]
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

// optionalFactor is factor for a setting that may be absent or 0, or a list by layer.
func (s *settings) optionalFactor(key string) float32 {
	value, isNumber := s.metadata.Float(s.prefix + key)
	if values, _ := s.metadata.Floats(s.prefix + key); len(values) >= s.blocks {
		value, isNumber = values[s.layer], true
	}
	if s.has(key) && !(isNumber && value >= 0 && value <= math.MaxFloat32) {
		s.fail("setting %s must be a number from 0 on, or list one for each layer", s.prefix+key)
		return 0
	}
	return float32(value)
}

// require refuses a setting whose other values would need arithmetic that the forward pass lacks.
func (s *settings) require(key string, want int) {
	if value, ok := s.metadata.Int(s.prefix + key); s.has(key) && (!ok || value != want) {
		s.fail("setting %s is not supported unless it is %d", s.prefix+key, want)
	}
}
