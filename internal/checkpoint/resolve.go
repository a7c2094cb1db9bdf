// Package checkpoint turns the name of a model into a GGUF file, the only form that the engine
// reads. It downloads what is missing, and converts a safetensors checkpoint once, to a file that
// llama.cpp opens too.
//
// A new architecture is an entry in families.go, and a new quantization one in recipes.go.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/host/progress"
)

// Options say how a model is fetched and converted.
type Options struct {
	Quant    string // one of Quants; empty is the first
	CacheDir string // converted models go in its folder "models"
	Update   bool   // ask the hub for a newer revision even if one is present
	Verify   bool   // check all of a model that is present, and replace what is damaged
	Progress progress.Reporter
	Log      *slog.Logger // nil is silent
	Hub      *hub.Client  // nil is the environment's
	// Check sees a model's header before its weights are downloaded, and may refuse it. nil takes any.
	Check func(*gguf.File) error
}

// Resolve returns the path of a GGUF file for model, which is a GGUF file, a checkpoint folder,
// or org/repo[@COMMIT][:TAG]. A model that is present needs no network, and no second conversion.
func Resolve(ctx context.Context, model string, options Options) (path string, err error) {
	r := newResolver(options)
	found, err := r.locate(ctx, model)
	if err != nil {
		return "", err
	}
	return r.provide(ctx, found)
}

func (r *resolver) provide(ctx context.Context, found location) (path string, err error) {
	switch {
	case found.gguf == "":
		err = r.provideConversion(ctx, found)
	case found.revision != nil:
		err = r.fetch(ctx, found) // which checks what is present
	case r.Verify:
		_, err = VerifyGGUF(ctx, found.gguf, r.Progress)
	}
	if err != nil {
		return "", err
	}
	return cmp.Or(found.gguf, found.converted), nil
}

func (r *resolver) provideConversion(ctx context.Context, l location) error {
	if r.CacheDir == "" {
		return errors.New("there is no folder for converted models; set --cache-dir")
	}
	outdated, _ := os.Stat(l.converted) // nil if there is none
	isNeeded, err := r.needsConversion(ctx, l)
	if err != nil {
		return err
	}
	if !isNeeded { // The checkpoint may have been deleted to save space. What is left of it is only checked.
		l.weights = slices.DeleteFunc(l.weights, func(name string) bool { return !exists(filepath.Join(l.dir, name)) })
		return r.fetch(ctx, l)
	}
	if err := r.fetch(ctx, l); err != nil {
		return err
	}
	return r.convertOnce(ctx, l, outdated)
}

// Convert writes model, a checkpoint folder or org/repo, to a GGUF file at path.
func Convert(ctx context.Context, model, path string, options Options) error {
	r := newResolver(options)
	if path == "" {
		return errors.New("name the file to write")
	}
	r.output = path
	found, err := r.locate(ctx, model)
	if err != nil {
		return err
	}
	if found.gguf != "" {
		return fmt.Errorf("%s is GGUF already; name a safetensors checkpoint to convert", model)
	}
	if err := r.fetch(ctx, found); err != nil {
		return err
	}
	return r.convert(ctx, found.source, path)
}

type resolver struct {
	Options
	recipe recipe // set by locate
	commit string // set by locate; the digits after the @, or "" for the main branch
	output string // Convert's file, for which an earlier conversion will not do

	isPart bool // a pinned revision will do
	hasPin bool // set by locate
}

func newResolver(options Options) *resolver {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	if options.Hub == nil {
		options.Hub = hub.FromEnvironment()
		options.Hub.Progress, options.Hub.Log = options.Progress, options.Log
	}
	return &resolver{Options: options}
}

// location is a model's place on this machine: a GGUF file, or else a checkpoint and the place of its
// conversion in the cache.
type location struct {
	gguf      string
	isInexact bool // the hub may have a file that fits the tag better, or settings that are absent here
	source
	converted string

	revision *hub.Revision // if not nil, its files in weights may be yet to be fetched
	weights  []string
}

func (r *resolver) locate(ctx context.Context, model string) (_ location, err error) {
	r.recipe, err = recipeNamed(r.Quant)
	if err != nil {
		return location{}, err
	}
	info, err := os.Stat(model)
	switch {
	case err == nil && info.IsDir():
		return r.locateFolder(model)
	case err == nil && (filepath.Ext(model) == ".safetensors" || filepath.Base(model) == configFile):
		return r.locateFolder(filepath.Dir(model))
	case err == nil:
		if r.recipe.name != Quants()[0] && r.output == "" {
			r.Log.Warn("--quant does not apply to a GGUF file, which is used as it is", "model", model)
		}
		return location{gguf: model}, nil
	case errors.Is(err, fs.ErrPermission):
		return location{}, err
	}
	repo, tag, _ := strings.Cut(WithoutHost(model), ":")
	repo, commit, hasCommit := strings.Cut(repo, "@")
	if !hub.IsRepo(repo) || isGGUFName(repo) {
		return location{}, fmt.Errorf("there is no file or folder %q; "+
			"name a GGUF file, a checkpoint folder, org/repo or org/repo:TAG", model)
	}
	r.commit = strings.ToLower(commit)
	if hasCommit && !commitPattern.MatchString(r.commit) {
		return location{}, fmt.Errorf("%q is no commit of %s; write %d to 40 of a commit's hex digits after the @, "+
			"and not a branch or a tag, which could move", commit, repo, revisionDigits)
	}
	return r.locateRepo(ctx, repo, tag)
}

// WithoutHost turns the URL of a Hugging Face repository into org/repo, with its tag if it has one.
func WithoutHost(model string) string {
	name := strings.TrimPrefix(model, "https://")
	for _, host := range []string{"huggingface.co/", "hf.co/"} {
		name = strings.TrimPrefix(name, host)
	}
	return strings.TrimSuffix(name, "/")
}

func (r *resolver) locateFolder(dir string) (location, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return location{}, err
	}
	if !isComplete(dir) {
		names, _ := fs.Glob(os.DirFS(dir), "*")
		if models := ggufModels(names); len(models) == 1 {
			return location{gguf: filepath.Join(dir, models[0].shards[0])}, nil
		} else if len(models) > 1 {
			return location{}, fmt.Errorf("%s holds %d GGUF models; name a file of one of them", dir, len(models))
		}
	}
	// Conversion says what an incomplete checkpoint lacks.
	name := filepath.Base(dir)
	return location{source: source{dir, name}, converted: r.cachePath(name, folderRevision(dir))}, nil
}

// isComplete reports whether dir has the files without which there is no conversion.
func isComplete(dir string) bool {
	names, err := shardNames(dir)
	return err == nil && allExist(dir, append(names, configFile, tokenizerFile))
}
