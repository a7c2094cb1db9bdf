package main

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/memory"
)

// prefixFlags size the prefix cache.
type prefixFlags struct{ memory, disk sizeOrOff }

func (f *prefixFlags) register(flags *pflag.FlagSet) {
	flags.Var(&f.memory, "prefix-cache", "most memory for the KV of finished jobs, such as 2GiB, or off (default: a share of the budget)")
	flags.Var(&f.disk, "prefix-cache-disk", "also keep that KV in --cache-dir, up to this size; it reveals the prompts (default: off)")
}

func (f *prefixFlags) options(cacheDir string) engine.PrefixOptions {
	options := engine.PrefixOptions{IsOff: f.memory.isOff, IdleBytes: f.memory.bytes, DiskBytes: f.disk.bytes}
	if cacheDir != "" {
		options.Dir = filepath.Join(cacheDir, "prefixes")
	}
	return options
}

// sizeOrOff is a flag that takes a size, off, or auto for its default.
type sizeOrOff struct {
	text  string
	bytes int64
	isOff bool
}

func (s *sizeOrOff) String() string { return s.text }
func (s *sizeOrOff) Type() string   { return "size" }

func (s *sizeOrOff) Set(text string) (err error) {
	*s = sizeOrOff{text: text}
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "", "auto":
	case "off", "false", "0": // YAML makes false of off
		s.isOff = true
	default:
		if s.bytes, err = memory.ParseSize(text); err != nil || s.bytes < 1<<10 {
			return errors.New("use a size such as 2GiB, or off")
		}
	}
	return nil
}
