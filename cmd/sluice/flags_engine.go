package main

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels"
)

// engineFlags size the engine. Zero is automatic.
type engineFlags struct {
	engine    engine.Config
	speculate string
	experts   expertFlags
	gpu       gpuFlags
}

func (f *engineFlags) register(flags *pflag.FlagSet) {
	defer engineGroup.open(flags)()
	c := &f.engine
	flags.Var(byteSize(&c.MemoryBytes), "memory", "total RAM limit, such as 6GiB or 6G (default: most of the free RAM)")
	flags.Var(count(&c.Context, 1<<24), "context",
		"max tokens of one job, like llama.cpp's -c (default: the model's, or what fits in memory)")
	flags.Var(count(&c.Threads, engine.MaxThreads), "threads", "number of compute threads (default: the usable physical cores)")
	flags.Var(count(&c.MaxBatch, engine.MaxBatch), "max-batch",
		"max jobs decoded in parallel, like llama.cpp's -np (default: automatic, and more for a batch)")
	flags.Var(count(&c.PrefillChunk, engine.MaxPrefillChunk), "prefill-chunk",
		"max prompt tokens in one forward pass, like llama.cpp's -ub (default: automatic)")
	flags.Var(newValue("f16|q8_0", &c.KVType, kernels.KVF16, kernels.ParseKVType), "kv-type",
		"type of the KV cache; q8_0 is half the size and faster on long prompts, and changes answers slightly (default: f16)")
	flags.Var(newValue("size", &c.Prefix.IdleBytes, 0, parseSizeOrOff).or("off"), "prefix-cache",
		"max RAM for KV cache that later prompts can reuse, such as 2GiB, or off (default: a share of --memory)")
	flags.Var(newValue("size", &c.Prefix.DiskBytes, 0, parseSizeOrOff).or("off"), "prefix-cache-disk",
		"also save up to this much of the prefix cache in --cache-dir; prompts can be read from it (default: off)")
	flags.Var(choice(&f.speculate, "auto", "off"), "speculate",
		"decode several tokens in a step by guessing them, wherever that is faster; it never changes an answer")
	flags.StringVar(&c.ISA, "isa", "", "CPU instruction `set` to use, such as avx2 (default: the best available)")
	f.experts.register(flags)
	f.gpu.register(flags)
}

// registerLayers is for a command that can hold one part of a split model.
func (f *engineFlags) registerLayers(flags *pflag.FlagSet, usage string) {
	defer workerGroup.open(flags)()
	flags.Var(newValue("range", &f.engine.Layers, model.Selection{}, func(text string) (model.Selection, error) {
		if text == "" {
			return model.Selection{}, nil
		}
		return model.ParseSelection(text)
	}), "layers", usage)
}

func (f *engineFlags) hasLayers() bool { return f.engine.Layers != model.Selection{} }

func (f *engineFlags) config(a *app, model *modelFlags) engine.Config {
	config := f.engine
	config.Experts, config.GPU, config.Log = f.experts.options(model.cacheDir), f.gpu.options(), a.log
	config.Threads = cmp.Or(config.Threads, cores.Usable()) // before GOMAXPROCS is raised
	config.IsSpeculationOff = f.speculate == "off"
	prefix := &config.Prefix
	prefix.IsOff = prefix.IdleBytes == sizeOff
	prefix.IdleBytes, prefix.DiskBytes = max(0, prefix.IdleBytes), max(0, prefix.DiskBytes)
	if model.cacheDir != "" {
		prefix.Dir = filepath.Join(model.cacheDir, "prefixes")
	}
	return config
}

const sizeOff = -1

func parseSizeOrOff(text string) (int64, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "", "auto":
		return 0, nil
	case "off", "false", "0": // YAML makes false of off
		return sizeOff, nil
	}
	bytes, err := memory.ParseSize(text)
	if err != nil || bytes < 1<<10 {
		return 0, errors.New("use a size such as 2GiB, or off")
	}
	return bytes, nil
}

func transferFlag(flags *pflag.FlagSet, transfer *string) {
	defer workerGroup.open(flags)()
	flags.Var(choice(transfer, "auto", "shm", "nats"), "transfer",
		"force shared memory or NATS for the KV cache from prefill to decode, and for hidden states of a split model")
}
