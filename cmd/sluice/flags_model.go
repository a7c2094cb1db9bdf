package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/cmd/sluice/internal/inspect"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/metrics"
)

const defaultModel = "ibm-granite/granite-3.1-1b-a400m-instruct"

const modelUsage = "GGUF file, safetensors folder, or Hugging Face repository as org/repo or org/repo:Q4_K_M"

// modelFlags say which model to use, and where to keep what is made from it.
type modelFlags struct {
	model, quant, cacheDir string
	template               string              // a file that replaces the chat template, if set
	headerOnly             bool                // no weights are needed, so none are downloaded or converted
	part                   *checkpoint.Part    // if set, only the layers that get loaded are downloaded and converted
	watch                  func(status string) // told of a download or a conversion; may be nil
}

func (f *modelFlags) register(flags *pflag.FlagSet) {
	defer modelGroup.open(flags)()
	isGiven := false
	parse := func(text string) (string, error) {
		if isGiven {
			return "", errors.New("this command takes one model; 'sluice serve' and 'sluice worker' take several")
		}
		isGiven = true
		m, err := parseNamedModel(text) // a config file that is shared with a server may give a name
		return m.model, err
	}
	flags.VarP(newValue("model", &f.model, defaultModel, parse), "model", "m", modelUsage)
	f.registerConversion(flags)
}

func (f *modelFlags) registerConversion(flags *pflag.FlagSet) {
	defer modelGroup.open(flags)()
	flags.Var(choice(&f.quant, checkpoint.Quants()...), "quant", "type to quantize safetensors to; a GGUF file is used as it is")
	cacheDirFlag(flags, &f.cacheDir)
}

func cacheDirFlag(flags *pflag.FlagSet, dir *string) {
	flags.Var(folderPath(dir, defaultCacheDir()), "cache-dir", "folder for converted models and caches")
}

// registerChat is for a command that runs chats.
func (f *modelFlags) registerChat(flags *pflag.FlagSet) {
	defer modelGroup.open(flags)()
	flags.Var(filePath(&f.template, ""), "chat-template", "Jinja file to use instead of the model's chat template")
}

func (f *modelFlags) options(a *app) checkpoint.Options {
	reporter := progress.To(os.Stderr, a.log)
	reporter.Watch = f.watch
	return checkpoint.Options{Quant: f.quant, CacheDir: f.cacheDir, Progress: reporter, Log: a.log, Check: inspect.Supported}
}

// open downloads and converts the model if it has to. It reads --chat-template first, since a download may take hours.
func (f *modelFlags) open(ctx context.Context, a *app) (*gguf.File, error) {
	if f.template == "" {
		return f.openFile(ctx, a)
	}
	source, err := chat.ReadFile(f.template)
	if err != nil {
		return nil, fmt.Errorf("--chat-template: %w", err)
	}
	file, err := f.openFile(ctx, a)
	if err != nil {
		return nil, err
	}
	chat.Override(file.Metadata, source)
	return file, nil
}

func (f *modelFlags) openFile(ctx context.Context, a *app) (*gguf.File, error) {
	if f.headerOnly {
		file, _, err := checkpoint.Peek(ctx, f.model, f.options(a))
		return file, err
	}
	if f.part != nil {
		return checkpoint.OpenPart(ctx, f.model, *f.part, f.options(a))
	}
	path, err := checkpoint.Resolve(ctx, f.model, f.options(a))
	if err != nil {
		return nil, err
	}
	return gguf.Open(path)
}

// openWithTokenizer is open for a command that turns text into tokens itself.
func (f *modelFlags) openWithTokenizer(ctx context.Context, a *app) (*gguf.File, *tokenizer.Tokenizer, error) {
	file, err := f.open(ctx, a)
	if err != nil {
		return nil, nil, err
	}
	tok, err := tokenizer.New(file.Metadata)
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, tok, nil
}

// private returns the flags as advice may print them to the one who gave them.
func (f *modelFlags) private() metrics.ModelFlags {
	flags := metrics.ModelFlags{Model: f.model, ChatTemplate: f.template}
	if f.quant != checkpoint.Quants()[0] {
		flags.Quant = f.quant
	}
	if f.cacheDir != defaultCacheDir() {
		flags.CacheDir = f.cacheDir
	}
	return flags
}

// public returns the flags as advice may print them to anyone: without folders.
func (f *modelFlags) public(vision *visionFlags) metrics.ModelFlags {
	flags := f.private()
	flags.ImageMaxTokens = vision.options.MostRows
	if _, err := os.Stat(f.model); err == nil {
		path, _ := filepath.Abs(f.model) // so that "." has a name
		flags.Model, flags.IsFile = filepath.Base(path), true
	}
	if flags.CacheDir != "" {
		flags.CacheDir = metrics.HiddenDir
	}
	if f.template != "" {
		flags.ChatTemplate = filepath.Base(f.template)
	}
	return flags
}

// named returns the model that a command's argument names, or else --model.
func (f *modelFlags) named(args []string) string {
	if len(args) > 0 {
		return args[0]
	}
	return f.model
}

func defaultCacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir() // a service may have no home
	}
	return filepath.Join(dir, "sluice")
}
