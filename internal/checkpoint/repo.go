package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/hub"
)

// largeCheckpointBytes is the download above which a GGUF file is worth suggesting.
const largeCheckpointBytes = 10e9

// locateRepo finds a repository's model in the caches, or else downloads it.
func (r *resolver) locateRepo(ctx context.Context, repo, tag string) (location, error) {
	cached, isCached := r.cachedRepo(repo, tag)
	if isCached && (!r.Update || r.Hub.Offline) {
		return cached, nil
	}
	revision, err := r.Hub.List(ctx, repo)
	if err != nil {
		return location{}, err
	}
	_, isSingle := revision.Files[weightsFile]
	_, isSharded := revision.Files[indexFile]
	if tag == "" && (isSingle || isSharded) {
		return r.downloadCheckpoint(ctx, revision)
	}
	names := ggufModels(slices.Sorted(maps.Keys(revision.Files)))
	if len(names) == 0 && tag != "" {
		return location{}, fmt.Errorf("%s has no GGUF files; leave out :%s, and choose a quantization with --quant", repo, tag)
	}
	if len(names) == 0 {
		return location{}, fmt.Errorf("%s has neither safetensors nor GGUF weights; use a repository that has", repo)
	}
	name, err := chooseByTag(names, cmp.Or(tag, r.recipe.name))
	if err != nil {
		return location{}, fmt.Errorf("%s: %w", repo, err)
	}
	dir, err := r.Hub.Download(ctx, revision, name)
	if err != nil {
		return location{}, err
	}
	return location{gguf: filepath.Join(dir, name)}, nil
}

func (r *resolver) cachedRepo(repo, tag string) (location, bool) {
	commit, dir, hasSnapshot := r.Hub.Cached(repo)
	if tag == "" && hasSnapshot && isWhole(dir) {
		return location{source: source{dir, repo}, converted: r.cachePath(repo, commit)}, true
	}
	// The checkpoint may have been deleted to save space.
	if converted := r.newestConversion(repo); tag == "" && converted != "" && !r.needsCheckpoint {
		return location{gguf: converted}, true
	}
	if !hasSnapshot {
		return location{}, false
	}
	var names []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		if exists(filepath.Join(dir, name)) { // a link may have lost its file
			names = append(names, name)
		}
		return nil
	})
	name, err := chooseByTag(ggufModels(names), cmp.Or(tag, r.recipe.name))
	return location{gguf: filepath.Join(dir, name)}, err == nil
}

// downloadCheckpoint fetches the small files first, so that an unsupported model is refused before
// its weights are fetched, and a snapshot that has its weights has everything.
func (r *resolver) downloadCheckpoint(ctx context.Context, revision *hub.Revision) (location, error) {
	present := slices.DeleteFunc(settingsFiles(), func(name string) bool { return revision.Files[name] == hub.File{} })
	dir, err := r.Hub.Download(ctx, revision, present...)
	if err != nil {
		return location{}, err
	}
	found := location{source: source{dir, revision.Repo}, converted: r.cachePath(revision.Repo, revision.Commit)}
	if exists(found.converted) && !r.needsCheckpoint {
		return found, nil
	}
	if _, _, err := describe(dir); err != nil {
		return location{}, fmt.Errorf("%s: %w", revision.Repo, err)
	}
	shards, err := shardNames(dir)
	if err != nil {
		return location{}, fmt.Errorf("%s: %w", revision.Repo, err)
	}
	if bytes := r.Hub.MissingBytes(revision, shards...); bytes > largeCheckpointBytes {
		r.Log.Warn("this checkpoint is large, and its conversion takes more space; a GGUF file of the model is smaller and needs none: name it as org/repo:Q4_K_M",
			"model", revision.Repo, "download", humanize.Bytes(uint64(bytes)))
	}
	_, err = r.Hub.Download(ctx, revision, shards...)
	return found, err
}

func isGGUFName(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// ggufModels keeps the GGUF files that are language models, and not their image encoders.
func ggufModels(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !isGGUFName(name) || strings.Contains(name, "mmproj") })
}

// chooseByTag picks the one file whose name ends in tag, as model-Q4_K_M.gguf does in q4_k_m.
func chooseByTag(names []string, tag string) (string, error) {
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(strings.TrimSuffix(tag, ".gguf"), "?"))
	pattern := regexp.MustCompile(`(?i)(?:^|[-._/])` + quoted + `(-\d{5}-of-\d{5})?\.gguf$`)
	var whole []string
	isSplit := false
	for _, name := range names {
		if match := pattern.FindStringSubmatch(name); match != nil && match[1] == "" {
			whole = append(whole, name)
		} else if match != nil {
			isSplit = true
		}
	}
	switch {
	case len(whole) == 1:
		return whole[0], nil
	case len(whole) > 1:
		return "", fmt.Errorf("the tag %q fits %q; put one of these names after the colon", tag, whole)
	case isSplit:
		return "", fmt.Errorf("%q is split over several files, which is not supported; join them with llama-gguf-split --merge", tag)
	}
	return "", fmt.Errorf("no GGUF file has the tag %q; put the end of one of these names after the colon: %q", tag, names[:min(len(names), 30)])
}
