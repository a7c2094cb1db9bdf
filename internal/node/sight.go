package node

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/stages/encode"
	"github.com/sluice/sluice/stages/prefill"
)

// The values of --vision.
const (
	VisionAuto = "auto"
	VisionOn   = "on"
	VisionOff  = "off"
)

// With VisionAuto, pictures may take a third of the budget.
const visionDivisor = 3

// OpenSight returns the image encoder with which the named stages run a model, or nil if they do not see.
func OpenSight(file *gguf.File, mode string, names []string, config engine.Config) (*vision.Model, error) {
	encodes, prefills := slices.Contains(names, encode.Name), slices.Contains(names, prefill.Name)
	isPart := config.Layers != model.Selection{}
	if mode == VisionOff || !encodes && !prefills || isPart && mode != VisionOn {
		return nil, nil
	}
	totalBytes, _, err := planner.Total(config.MemoryBytes)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(config.Log, slog.New(slog.DiscardHandler)).With("model", file.ModelName())
	sight, err := vision.Open(file, totalBytes)
	switch {
	case err != nil && mode == VisionOn:
		return nil, fmt.Errorf("--vision on: %w", err)
	case err != nil:
		log.Warn("the model takes no images: its mmproj file cannot be used", "error", err)
		return nil, nil
	case sight == nil:
		return nil, nil
	}
	bytes := sight.Memory(encodes, prefills).TotalBytes
	if isOptional := mode != VisionOn && len(names) > 1; isOptional && bytes > totalBytes/visionDivisor {
		log.Warn("the model takes no images, since they would take over a third of the memory: raise --memory, or set --vision on",
			"images_need", memory.FormatSize(bytes))
		return nil, sight.Close()
	}
	log.Info("the model takes images; --vision off would free their memory", "memory", memory.FormatSize(bytes))
	return sight, nil
}

// newPool returns the threads of an encoder beside the engines that config is for.
func newPool(config engine.Config) (*encoder.Pool, error) {
	return encoder.NewPool(config.ISA, cmp.Or(config.Threads, cores.Usable()), config.Turns)
}

// addSight gives an image encoder its threads, and its part of the engine's budget. It returns the stages that a model which
// generates can run of the named ones. sight may be nil.
func addSight(sight *vision.Model, names []string, config *engine.Config) (_ []string, err error) {
	if sight == nil {
		left := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == encode.Name })
		if len(left) == 0 && len(names) > 0 {
			return nil, fmt.Errorf("the stage %s needs a model that embeds or reranks, or one with an mmproj file", encode.Name)
		}
		return left, nil
	}
	if sight.Pool, err = newPool(*config); err != nil {
		return nil, err
	}
	own := sight.Memory(slices.Contains(names, encode.Name), slices.Contains(names, prefill.Name))
	config.Encoders.HeapBytes += own.HeapBytes
	config.Encoders.TotalBytes += own.TotalBytes + sight.Pool.Bytes()
	config.LeastChunk = sight.LeastChunk()
	return names, nil
}
