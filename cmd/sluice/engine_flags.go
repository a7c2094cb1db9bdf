package main

import (
	"cmp"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/cores"
)

// engineFlags size the engine. Zero is automatic.
type engineFlags struct {
	engine  engine.Config
	experts expertFlags
	prefix  prefixFlags
	gpu     gpuFlags
}

func (f *engineFlags) register(flags *pflag.FlagSet) {
	c := &f.engine
	flags.Var(count{&c.Threads, engine.MaxThreads}, "threads", "compute threads (default: the physical cores that this process may use)")
	flags.Var(count{&c.MaxBatch, engine.MaxBatch}, "max-batch", "most jobs in one decode step (default: automatic)")
	flags.Var(count{&c.Context, 1 << 24}, "context", "most tokens of prompt and answer (default: the model's, or what the memory allows)")
	flags.Var(count{&c.PrefillChunk, engine.MaxPrefillChunk}, "prefill-chunk", "most prompt tokens computed together (default: automatic)")
	flags.StringVar(&c.ISA, "isa", "", "instruction set of the kernels (default: the best that the CPU has)")
	flags.Var(byteSize{&c.MemoryBytes}, "memory", "the whole memory budget, such as 6GiB or 6G (default: a safe share of what is free)")
	f.prefix.register(flags)
	f.experts.register(flags)
	f.gpu.register(flags)
}

func (f *engineFlags) config(a *app, model *modelFlags) engine.Config {
	config := f.engine
	config.Experts, config.Log = f.experts.options(model.cacheDir), a.log
	config.Prefix, config.GPU = f.prefix.options(model.cacheDir), f.gpu.options()
	config.Threads = cmp.Or(config.Threads, cores.Usable()) // before GOMAXPROCS is raised
	return config
}
