package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
)

// Part says what a part of a split model needs at once.
type Part struct {
	HasProjector bool // the image encoder, if the model has one
	// Fetch, if set, brings the part's tensors. A newer revision replaces the pinned one only once it has succeeded.
	Fetch func(*gguf.File) error
}

// OpenPart opens a model for a part of a split model. Unless all of the model is present, the result has only its header and
// the whole file's fingerprint, and downloads and converts those tensors that [gguf.File.Fetch] asks for. They all come from
// one revision, which later calls keep to unless [Options.Update] is set.
func OpenPart(ctx context.Context, model string, part Part, options Options) (*gguf.File, error) {
	r := newResolver(options)
	r.isPart = true
	l, err := r.locate(ctx, model)
	if err != nil {
		return nil, err
	}
	if r.CacheDir == "" || r.isWhole(l) {
		path, err := r.provide(ctx, l)
		if err != nil {
			return nil, err
		}
		return gguf.Open(path)
	}
	isNew := l.revision != nil && l.revision.Pinned.IsZero()
	if isNew && !r.hasPin {
		if err := l.revision.Pin(); err != nil {
			return nil, err
		}
	}
	if l.revision != nil {
		r.Log.Info("a part fetches only its own layers", "model", l.revision.Repo, "revision", l.revision.Commit[:revisionDigits])
	}
	if r.Verify {
		if err := r.dropDamaged(ctx, l); err != nil {
			return nil, err
		}
	}
	file, err := gguf.OpenPart(ctx, cmp.Or(l.gguf, l.converted), func(path string) (*checksum.Supply, error) {
		if l.gguf == "" {
			return r.conversionSupply(l), nil
		}
		name, _ := filepath.Rel(r.Hub.Dir(l.revision), path) // a shard lies beside the first
		return r.Hub.Supply(ctx, l.revision, filepath.ToSlash(name))
	})
	if err != nil {
		return nil, err
	}
	err = r.completePart(ctx, l, file, part)
	if err == nil && isNew {
		err = l.revision.Pin()
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (r *resolver) isWhole(l location) bool {
	if l.gguf == "" {
		return exists(l.converted)
	}
	return l.revision == nil || r.Hub.MissingBytes(l.revision, l.weights...) == 0
}

func (r *resolver) completePart(ctx context.Context, l location, file *gguf.File, part Part) error {
	samples := file.Samples()
	if r.Check != nil && !file.Has(samples) {
		if err := r.Check(file); err != nil {
			return err
		}
	}
	if err := file.Fetch(ctx, samples); err != nil {
		return err
	}
	var err error
	switch {
	case part.HasProjector && l.gguf == "":
		err = r.convertProjector(ctx, l, file)
	case part.HasProjector:
		err = r.downloadProjector(ctx, l, file)
	}
	if err != nil || part.Fetch == nil {
		return err
	}
	return part.Fetch(file)
}

func (r *resolver) downloadProjector(ctx context.Context, l location, file *gguf.File) error {
	if present, _ := Projector(file); present != "" && !r.Verify {
		return nil
	}
	name, err := r.chooseProjector(ctx, l, file.Metadata)
	if name != "" {
		_, err = r.Hub.Download(ctx, l.revision, name)
	}
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if isFetchable := name != "" || errors.Is(err, hub.ErrFetch); isFetchable && l.revision.Pinned.IsZero() {
		return err
	}
	r.Log.Warn("no image encoder is downloaded with this model", "reason", err) // a part that is present starts without the hub
	return nil
}

// pinned finds a repository's model in the last pinned revision of which it has a partial file. It uses no network.
func (r *resolver) pinned(repo, tag string) (location, bool) {
	for _, revision := range hub.Pins(r.cacheFolder(repo)) {
		if !r.accepts(repo, revision.Commit) {
			continue
		}
		l, err := r.checkpointIn(revision), error(nil)
		if !hasCheckpoint(revision, tag) {
			l, err = r.locateGGUF(revision, tag)
		}
		if err == nil && revision.Repo == repo && slices.ContainsFunc(l.partialFiles(), exists) {
			return l, true
		}
	}
	return location{}, false
}

// partialFiles lists those that a location may have.
func (l location) partialFiles() (paths []string) {
	if l.gguf == "" {
		paths = []string{l.converted + checksum.PartialSuffix}
	}
	switch {
	case l.revision == nil:
		return paths
	case l.gguf == "":
		return append(paths, partialFilesOf(l.revision, safetensorsIn(l.revision))...)
	}
	return partialFilesOf(l.revision, l.weights)
}

// partialFilesOf returns those that exist.
func partialFilesOf(revision *hub.Revision, names []string) (paths []string) {
	for _, name := range names {
		if path := revision.PartPath(name); exists(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func safetensorsIn(revision *hub.Revision) (names []string) {
	for name := range revision.Files {
		if filepath.Ext(name) == ".safetensors" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// fetchedAt tells when a location that is present came to this machine.
func (l location) fetchedAt() time.Time {
	for _, path := range []string{l.gguf, l.converted, l.dir} {
		if info, err := os.Stat(path); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

// dropDamaged checks all that is present of a part's model, so that what is damaged is fetched or converted again.
func (r *resolver) dropDamaged(ctx context.Context, l location) error {
	if l.revision != nil {
		if err := r.Hub.DiscardDamaged(ctx, l.revision, l.weights...); err != nil {
			return err
		}
	}
	for _, path := range l.partialFiles() {
		if err := r.dropDamagedBlocks(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolver) dropDamagedBlocks(ctx context.Context, path string) error {
	file, err := checksum.OpenPartial(path)
	if errors.Is(err, checksum.ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		return nil // filling it starts it anew
	}
	if err != nil {
		return err
	}
	defer file.Close()
	held, err := file.Held()
	if err != nil {
		return err
	}
	filler, err := checksum.OpenFiller(ctx, path, file.ContentBytes(), func() {
		r.Log.Info("waiting for another process that writes the same file", "file", path)
	})
	if err != nil {
		return err
	}
	task := r.Progress.Bytes("checking what is present", checksum.TotalBytes(held))
	defer task.End()
	blocks, err := filler.DropDamaged(ctx, task.Set)
	if blocks > 0 {
		r.Log.Warn("dropped the damaged blocks of a part", "file", path, "blocks", blocks)
	}
	return cmp.Or(err, filler.Close())
}
