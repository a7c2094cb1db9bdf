package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/pflag"
)

const defaultModel = "ibm-granite/granite-3.1-1b-a400m-instruct"

// modelFlags say which model to use, and where to keep what is made from it.
type modelFlags struct {
	model    string
	quant    string
	cacheDir string
}

func (f *modelFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.model, "model", "m", defaultModel, "a GGUF file, a checkpoint folder, org/repo or org/repo:Q4_K_M")
	flags.StringVar(&f.quant, "quant", "q8_0", "what safetensors are converted to: q8_0, q4_0, q4_k_m or bf16")
	flags.StringVar(&f.cacheDir, "cache-dir", defaultCacheDir(), "`folder` for converted models, packs and profiles")
}

func defaultCacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir() // a service may have no home
	}
	return filepath.Join(dir, "sluice")
}
