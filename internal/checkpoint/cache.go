package checkpoint

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/host/wholefile"
)

const (
	modelsFolder   = "models"
	revisionDigits = 12
	// sourceSuffix names a file beside the conversion of a local folder, which holds that folder's path.
	sourceSuffix = ".source-v1.txt"
)

// cachePath names the conversion of one revision of a model.
func (r *resolver) cachePath(model, revision string) string {
	return filepath.Join(r.cacheFolder(model), revision[:revisionDigits]+r.cacheSuffix())
}

func (r *resolver) cacheFolder(model string) string {
	return filepath.Join(r.CacheDir, modelsFolder, strings.ReplaceAll(model, "/", "--"))
}

func (r *resolver) cacheSuffix() string {
	return fmt.Sprintf("-%s-v%d.gguf", r.recipe.name, conversionVersion)
}

// newestConversion returns the model's latest conversion of any revision that its name may stand for, or "".
func (r *resolver) newestConversion(model string) (path string) {
	entries, _ := os.ReadDir(r.cacheFolder(model))
	var newest time.Time
	for _, entry := range entries {
		info, err := entry.Info()
		commit, isConversion := strings.CutSuffix(entry.Name(), r.cacheSuffix())
		if err == nil && isConversion && len(commit) == revisionDigits && r.accepts(model, commit) && info.ModTime().After(newest) {
			newest, path = info.ModTime(), filepath.Join(r.cacheFolder(model), entry.Name())
		}
	}
	return path
}

// noteChoice keeps which of all the hub's files an inexact tag stood for, so that the next start need not ask.
func (r *resolver) noteChoice(repo, tag, name string) {
	if r.CacheDir != "" {
		_ = wholefile.WriteBytes(r.choicePath(repo, tag), []byte(name)) // without the note, the hub is asked again
	}
}

func (r *resolver) notedChoice(repo, tag string) string {
	name, _ := os.ReadFile(r.choicePath(repo, tag))
	return string(name)
}

func (r *resolver) choicePath(repo, tag string) string {
	if r.commit != "" {
		tag += "@" + r.commit[:revisionDigits]
	}
	return filepath.Join(r.cacheFolder(repo), "tag-"+url.QueryEscape(strings.ToLower(tag))+"-v1.txt")
}

// folderRevision changes whenever a file that conversion reads does.
func folderRevision(dir string) string {
	hash := xxh3.New()
	fmt.Fprintln(hash, dir)
	shards, _ := shardNames(dir)
	for _, name := range append(settingsFiles(), shards...) {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			fmt.Fprintln(hash, name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return fmt.Sprintf("%016x", hash.Sum64())
}

// convertOnce fills the checkpoint's place in the cache, unless another process has or is about to.
// outdated is the file to replace, or nil.
func (r *resolver) convertOnce(ctx context.Context, l location, outdated os.FileInfo) error {
	unlock, err := r.lockConversion(ctx, l)
	if err != nil {
		return err
	}
	defer unlock()
	present, err := os.Stat(l.converted)
	if err == nil && (outdated == nil || !present.ModTime().Equal(outdated.ModTime())) {
		return nil
	}
	wholefile.RemoveLeftovers(l.converted)
	if err := r.convert(ctx, l.source, l.converted); err != nil {
		return err
	}
	r.noteSource(l)
	checksum.RemovePartial(l.converted + checksum.PartialSuffix)
	return nil
}

func (r *resolver) lockConversion(ctx context.Context, l location) (unlock func(), err error) {
	unlock, err = wholefile.Lock(ctx, l.converted+".lock", func() {
		r.Log.Info("waiting for another process that converts the same model", "model", l.name)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot write to --cache-dir: %w", err)
	}
	return unlock, nil
}

func (r *resolver) noteSource(l location) {
	if !hub.IsRepo(l.name) {
		_ = wholefile.WriteBytes(l.converted+sourceSuffix, []byte(l.dir)) // without the note, the model is listed by a shorter name
	}
}
