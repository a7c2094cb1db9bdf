package main

import (
	"context"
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
)

const defaultModel = "ibm-granite/granite-3.1-1b-a400m-instruct"

// modelFlags say which model to use, and where to keep what is made from it.
type modelFlags struct {
	model    string
	quant    *choice
	cacheDir string
	template string              // a file that replaces the chat template, if set
	watch    func(status string) // of a download or a conversion; may be nil
}

func (f *modelFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.model, "model", "m", defaultModel, "a GGUF file, a checkpoint folder, org/repo or org/repo:Q4_K_M")
	f.quant = newChoice(checkpoint.Quants()...)
	flags.Var(f.quant, "quant", "what safetensors are converted to")
	flags.StringVar(&f.cacheDir, "cache-dir", defaultCacheDir(), "`folder` for converted models, packs and profiles")
}

// registerChat is for a command that runs chats.
func (f *modelFlags) registerChat(flags *pflag.FlagSet) {
	flags.StringVar(&f.template, "chat-template", "", "a Jinja `file` to use in place of the model's chat template")
}

func (f *modelFlags) options(a *app) checkpoint.Options {
	reporter := progress.To(os.Stderr, a.log)
	reporter.Watch = f.watch
	return checkpoint.Options{Quant: f.quant.value, CacheDir: f.cacheDir, Progress: reporter, Log: a.log, Check: inspect.Supported}
}

// open downloads and converts the model if it has to.
func (f *modelFlags) open(ctx context.Context, a *app) (*gguf.File, error) {
	return f.withTemplate(func() (*gguf.File, error) {
		path, err := checkpoint.Resolve(ctx, f.model, f.options(a))
		if err != nil {
			return nil, err
		}
		return gguf.Open(path)
	})
}

// withTemplate gives a model the template of --chat-template. It reads that first, since a download may take hours.
func (f *modelFlags) withTemplate(open func() (*gguf.File, error)) (*gguf.File, error) {
	if f.template == "" {
		return open()
	}
	source, err := chat.ReadFile(f.template)
	if err != nil {
		return nil, fmt.Errorf("--chat-template: %w", err)
	}
	file, err := open()
	if err != nil {
		return nil, err
	}
	chat.Override(file.Metadata, source)
	return file, nil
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

// openHeader is enough for the tokenizer. It downloads and converts no weights.
func (f *modelFlags) openHeader(ctx context.Context, a *app) (*gguf.File, error) {
	return f.withTemplate(func() (*gguf.File, error) {
		file, _, err := checkpoint.Peek(ctx, f.model, f.options(a))
		return file, err
	})
}

// tokenizer is for a command that does not run the model.
func (f *modelFlags) tokenizer(ctx context.Context, a *app) (*tokenizer.Tokenizer, error) {
	file, err := f.openHeader(ctx, a)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return tokenizer.New(file.Metadata)
}

func defaultCacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir() // a service may have no home
	}
	return filepath.Join(dir, "sluice")
}
