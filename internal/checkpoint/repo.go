package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// largeCheckpointBytes is the download above which a GGUF file is suggested.
const largeCheckpointBytes = 10e9

// inexactTimeout bounds the wait for the hub when a file that is present will do.
const inexactTimeout = 30 * time.Second

// locateRepo finds a repository's model in the caches, or else on the hub. It fetches no weights.
func (r *resolver) locateRepo(ctx context.Context, repo, tag string) (location, error) {
	cached, isCached := r.cachedRepo(repo, tag)
	if r.isPart {
		var pinned location
		pinned, r.hasPin = r.pinned(repo, tag)
		if r.hasPin && (!isCached || pinned.revision.Pinned.After(cached.fetchedAt())) {
			cached, isCached = pinned, true
		}
	}
	if isCached && (r.Hub.Offline || !r.Update && !cached.isInexact) {
		return cached, nil
	}
	listCtx := ctx
	if isCached && !r.Update {
		var cancel context.CancelFunc
		listCtx, cancel = context.WithTimeout(ctx, inexactTimeout)
		defer cancel()
	}
	revision, err := r.Hub.List(listCtx, repo, r.commit)
	if err != nil && isCached && !r.Update && ctx.Err() == nil {
		r.Log.Warn("using the file that is present, since the hub cannot say whether another fits better",
			"file", cmp.Or(cached.gguf, cached.dir), "reason", err)
		return cached, nil
	}
	if err != nil {
		return location{}, err
	}
	if r.CacheDir != "" {
		revision.PartsDir = r.cacheFolder(repo)
		if err := r.noteRevision(revision); err != nil {
			return location{}, err
		}
	}
	if hasCheckpoint(revision, tag) {
		return r.locateCheckpoint(ctx, revision)
	}
	return r.locateGGUF(revision, tag)
}

func hasCheckpoint(revision *hub.Revision, tag string) bool {
	_, isSingle := revision.Files[weightsFile]
	_, isSharded := revision.Files[indexFile]
	return tag == "" && (isSingle || isSharded)
}

func (r *resolver) locateGGUF(revision *hub.Revision, tag string) (location, error) {
	repo := revision.Repo
	models := ggufModels(slices.Sorted(maps.Keys(revision.Files)))
	found, bytesOf := r.choose(models, tag), func(file string) int64 { return revision.Files[file].Bytes }
	switch {
	case len(models) == 0 && tag != "":
		return location{}, fmt.Errorf("%s has no GGUF files; leave out :%s, and choose a quantization with --quant", repo, tag)
	case len(models) == 0:
		return location{}, fmt.Errorf("%s has neither safetensors nor GGUF weights; use a repository that has", repo)
	case len(found) == 0:
		return location{}, fmt.Errorf("%s has no GGUF file with the tag %q; name it as %s:TAG with one of %s",
			repo, cmp.Or(tag, r.recipe.name), repo, listChoices(models, bytesOf))
	case len(found) > 1:
		return location{}, fmt.Errorf("the tag %q fits several files; name it as %s:TAG with one of %s",
			cmp.Or(tag, r.recipe.name), repo, listChoices(found, bytesOf))
	}
	shards := found[0].shards
	for _, shard := range shards {
		if _, ok := revision.Files[shard]; !ok {
			return location{}, fmt.Errorf("%s lacks %s, which is a shard of the model; use another quantization or repository",
				repo, shard)
		}
	}
	if !found[0].is(cmp.Or(tag, r.recipe.name)) && revision.Pinned.IsZero() {
		r.noteChoice(repo, tag, found[0].name)
	}
	return location{gguf: filepath.Join(r.Hub.Dir(revision), shards[0]), revision: revision, weights: shards}, nil
}

// choose returns the models that tag fits. With no tag and no --quant, a repository's only model will do.
func (r *resolver) choose(models []ggufModel, tag string) []ggufModel {
	if tag == "" && len(models) == 1 && r.recipe.name == Quants()[0] {
		return models
	}
	return fitting(models, cmp.Or(tag, r.recipe.name))
}

// cachedRepo finds a repository's model in the latest snapshot that has all of it.
func (r *resolver) cachedRepo(repo, tag string) (found location, ok bool) {
	snapshots := r.snapshots(repo)
	if tag == "" {
		found, ok = r.cachedCheckpoint(repo, snapshots)
		if ok {
			return found, true
		}
	}
	for _, snapshot := range snapshots {
		candidate, fits := r.cachedGGUF(repo, tag, snapshot.Dir)
		if fits && !candidate.isInexact {
			return candidate, true
		}
		if fits && !ok {
			found, ok = candidate, true
		}
	}
	return found, ok
}

// cachedCheckpoint prefers the head of main, then the latest conversion, then an earlier checkpoint.
func (r *resolver) cachedCheckpoint(repo string, snapshots []hub.Snapshot) (location, bool) {
	newest := ""
	if r.output == "" {
		newest = r.newestConversion(repo)
	}
	for _, snapshot := range snapshots {
		converted := r.cachePath(repo, snapshot.Commit)
		if (snapshot.IsMain || newest == "" || converted == newest) && isComplete(snapshot.Dir) {
			isInexact := !exists(converted) && mayLackSettings(snapshot.Dir)
			return location{source: source{snapshot.Dir, repo}, converted: converted, isInexact: isInexact}, true
		}
	}
	return location{gguf: newest}, newest != "" // The checkpoint may have been deleted to save space.
}

// mayLackSettings reports whether a snapshot is as transformers leaves one: without the files on pooling or on pictures.
func mayLackSettings(dir string) bool {
	modelType, _ := readModelType(dir)
	family := families()[modelType]
	return family.architecture == bertArchitecture && !exists(filepath.Join(dir, modulesFile)) ||
		family.hasVision && !exists(filepath.Join(dir, preprocessorFile))
}

func (r *resolver) cachedGGUF(repo, tag, dir string) (location, bool) {
	var names []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		names = append(names, name)
		return nil
	})
	// A download may have ended between two shards, and a link may have lost its file.
	complete := slices.DeleteFunc(ggufModels(names), func(m ggufModel) bool { return !allExist(dir, m.shards) })
	found := r.choose(complete, tag)
	if len(found) != 1 {
		return location{}, false
	}
	isSure := found[0].is(cmp.Or(tag, r.recipe.name)) || r.notedChoice(repo, tag) == found[0].name
	return location{gguf: filepath.Join(dir, found[0].shards[0]), isInexact: !isSure}, true
}

// locateCheckpoint fetches the small files, so that an unsupported model is refused before its
// weights are fetched, and a snapshot that has its weights has everything.
func (r *resolver) locateCheckpoint(ctx context.Context, revision *hub.Revision) (location, error) {
	present := slices.DeleteFunc(settingsFiles(), func(name string) bool { return revision.Files[name] == hub.File{} })
	if err := r.Hub.DiscardDamaged(ctx, revision, present...); err != nil {
		return location{}, err
	}
	first := slices.DeleteFunc(slices.Clone(present), func(name string) bool { return name != configFile && name != modulesFile })
	dir, err := r.Hub.Download(ctx, revision, first...) // and not yet a large tokenizer
	if err != nil {
		return location{}, err
	}
	if _, err := readConfig(dir); err != nil {
		return location{}, Refusal{fmt.Errorf("%s: %w", revision.Repo, err)}
	}
	if _, err := r.Hub.Download(ctx, revision, present...); err != nil {
		return location{}, err
	}
	l := r.checkpointIn(revision)
	l.weights, err = shardNames(dir)
	if err != nil {
		return location{}, fmt.Errorf("%s: %w", revision.Repo, err)
	}
	return l, nil
}

// checkpointIn returns a location without its weights, which the settings name.
func (r *resolver) checkpointIn(revision *hub.Revision) location {
	converted := r.cachePath(revision.Repo, revision.Commit)
	return location{source: source{r.Hub.Dir(revision), revision.Repo}, converted: converted, revision: revision}
}

// fetch downloads the weights that a location lacks or holds damaged, unless their header shows that they would
// be of no use, or that there is no room to convert them.
func (r *resolver) fetch(ctx context.Context, l location) error {
	if l.revision == nil {
		return nil
	}
	if err := r.Hub.DiscardDamaged(ctx, l.revision, l.weights...); err != nil {
		return err
	}
	names, err := r.withProjector(ctx, l)
	if err != nil {
		return err
	}
	bytes := r.Hub.MissingBytes(l.revision, names...)
	if l.gguf == "" && bytes > largeCheckpointBytes {
		r.Log.Warn("this checkpoint is large, and its conversion takes more space; "+
			"a GGUF file of the model is smaller and needs none: name it as org/repo:Q4_K_M",
			"model", l.name, "download", humanize.IBytes(uint64(bytes)))
	}
	if bytes > 0 {
		if err := r.checkBeforeDownload(ctx, l, bytes); err != nil {
			return err
		}
	}
	_, err = r.Hub.Download(ctx, l.revision, names...)
	return err
}

func (r *resolver) checkBeforeDownload(ctx context.Context, l location, downloadBytes int64) error {
	converts := l.gguf == ""
	if r.Check == nil && !converts {
		return nil
	}
	unconverted := l
	unconverted.converted = "" // one that is present is about to be replaced
	file, err := r.peek(ctx, unconverted)
	if err != nil {
		return err
	}
	defer file.Close()
	if r.Check != nil {
		if err := r.Check(file); err != nil || !converts {
			return err
		}
	}
	if err := wholefile.CheckNeeds(
		wholefile.Need{Dir: filepath.Dir(cmp.Or(r.output, l.converted)), Bytes: file.Bytes()},
		wholefile.Need{Dir: l.dir, Bytes: downloadBytes},
	); err != nil {
		return fmt.Errorf("download and convert %s: %w (HF_HOME moves the download)", l.name, err)
	}
	return nil
}
