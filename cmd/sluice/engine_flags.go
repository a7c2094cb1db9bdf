package main

import "github.com/spf13/pflag"

// engineFlags size the engine. Zero is automatic.
type engineFlags struct {
	threads, maxBatch, context, prefillChunk int

	isa    string
	memory string
}

func (f *engineFlags) register(flags *pflag.FlagSet) {
	flags.Var(count{&f.threads, 1 << 10}, "threads", "compute threads (default: the physical cores that this process may use)")
	flags.Var(count{&f.maxBatch, 1 << 10}, "max-batch", "most jobs in one decode step (default: automatic)")
	flags.Var(count{&f.context, 1 << 24}, "context", "most tokens of prompt and answer (default: the model's, or what the memory allows)")
	flags.Var(count{&f.prefillChunk, 1 << 16}, "prefill-chunk", "most prompt tokens computed together (default: automatic)")
	flags.StringVar(&f.isa, "isa", "", "instruction set of the kernels (default: the best that the CPU has)")
	flags.StringVar(&f.memory, "memory", "", "the whole memory budget, as a `size` such as 6GiB or 6G (default: a safe share of what is free)")
}
