package experts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// WritePack makes a pack of the model's experts at path, or of those of a [Shape.Part]. It replaces no file but an earlier pack.
func WritePack(
	ctx context.Context, model *gguf.File, shape Shape, path string, clusters profile.Clusters, reporter progress.Reporter,
) error {
	if !store.MayReplace(path) {
		return fmt.Errorf("%s exists and is not a pack: name another file, or delete it", path)
	}
	fingerprint, err := model.Fingerprint()
	if err != nil {
		return err
	}
	unlock, err := wholefile.Lock(ctx, path+".lock", func() {})
	if err != nil {
		return err
	}
	defer unlock()
	wholefile.RemoveLeftovers(path)
	clusters = slices.Clone(clusters)
	for layer := range clusters {
		if !shape.own().Has(layer * shape.Experts) {
			clusters[layer] = nil
		}
	}
	bytes := shape.packBytes()
	if err := wholefile.CheckSpace(filepath.Dir(path), bytes); err != nil {
		return err
	}
	task := reporter.Bytes("packing experts", bytes)
	defer task.End()
	return wholefile.Write(path, func(out io.Writer) error {
		return store.ModelSource(model, shape.layout()).WritePack(ctx, out, fingerprint, clusters, task.Set)
	})
}

// findSources returns the named packs that suit the model, or the first such pack that it finds, or else the model file.
func (c *Cache) findSources() (packs []*store.Source, err error) {
	c.packTimeAtStart = c.packTime()
	model := store.ModelSource(c.model, c.shape.layout())
	paths := append([]string{c.files.Pack}, c.opts.PackCopies...)
	if c.opts.Pack == Auto {
		paths = append(append(paths, c.otherPacks()...), c.model.Path+".pack")
	}
	for _, path := range remove(paths, "") {
		pack, err := model.OpenPack(path, c.files.Model.Fingerprint)
		switch {
		case err == nil && !pack.Holds(c.own):
			if c.opts.Pack != Auto {
				c.log.Warn("ignoring the pack: it was made with other --layers", "path", path)
			}
		case err == nil && slices.ContainsFunc(packs, func(earlier *store.Source) bool { return isSameFile(earlier.Path, path) }):
			c.log.Warn("ignoring a copy of the pack: it is the same file as another", "path", path)
		case err == nil:
			if pack.IsUncheckedPack {
				c.log.Info("the pack has no checksums: run 'sluice experts pack' again to add them", "path", path)
			}
			packs = append(packs, pack)
			if c.opts.Pack == Auto {
				return packs, nil
			}
		case !errors.Is(err, fs.ErrNotExist):
			c.log.Warn("ignoring the pack: run 'sluice experts pack' again, and copy its file anew if this is a copy", "path", path, "reason", err)
		case c.opts.Pack != Auto:
			return nil, fmt.Errorf("the pack %s does not exist: make it with 'sluice experts pack', and give each copy a --pack of its own", path)
		}
	}
	if len(packs) == 0 {
		return []*store.Source{store.ModelSource(c.model, c.layout)}, nil
	}
	return packs, nil
}

// otherPacks lists the packs of other ranges of layers, which may include the part's.
func (c *Cache) otherPacks() (paths []string) {
	if c.files.Pack == "" || c.shape.before+c.shape.after == 0 {
		return nil
	}
	dir := filepath.Dir(c.files.Pack)
	names, _ := fs.Glob(os.DirFS(dir), "experts*.pack")
	for _, name := range remove(names, c.shape.packName()) {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// packTime returns when the file that 'sluice experts pack' writes was last changed, or the zero time if there is none.
func (c *Cache) packTime() time.Time {
	if info, err := os.Stat(c.files.Pack); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

func isSameFile(one, other string) bool {
	a, errA := os.Stat(one)
	b, errB := os.Stat(other)
	return errA == nil && errB == nil && os.SameFile(a, b)
}
