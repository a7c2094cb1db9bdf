package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
)

// VerifyGGUF checks all of a model, and reports whether it had checksums for that.
func VerifyGGUF(ctx context.Context, path string, reporter progress.Reporter) (hasChecksums bool, err error) {
	file, err := gguf.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if file.Digest() == "" {
		return false, nil
	}
	task := reporter.Bytes("checking "+filepath.Base(path), file.Bytes())
	defer task.End()
	return true, file.Verify(ctx, task.Set)
}

// needsConversion reports whether a checkpoint's conversion is absent. To [Options.Verify], so is one that is
// damaged, and one without checksums that can be made again with no download.
func (r *resolver) needsConversion(ctx context.Context, l location) (bool, error) {
	if !exists(l.converted) {
		return true, nil
	}
	if isComplete(l.dir) && r.lacksProjector(ctx, l.converted) {
		return true, ctx.Err()
	}
	if !r.Verify {
		r.warnIfUnchecked(l.converted)
		return false, nil
	}
	hasChecksums, err := VerifyGGUF(ctx, l.converted, r.Progress)
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	if err != nil {
		r.Log.Warn("converting the model again, since its file is damaged or unreadable", "file", l.converted)
		return true, nil //nolint:nilerr // a new conversion is the remedy
	}
	return !hasChecksums && isComplete(l.dir), nil
}

// warnIfUnchecked warns of a conversion in which damage would go unnoticed.
func (r *resolver) warnIfUnchecked(path string) {
	file, err := checksum.Open(path, checksum.Reconvert)
	if err != nil {
		return // whoever opens the model reports it
	}
	defer file.Close()
	if !file.HasTable() {
		r.Log.Warn("the converted model has no checksums; 'sluice pull' adds them if the checkpoint is still here", "file", path)
	}
}

// verifySettings checks a checkpoint's small files, if they were downloaded.
func (r *resolver) verifySettings(ctx context.Context, dir string) error {
	return forPresent(ctx, dir, settingsFiles(), r.Hub.Verify)
}

// verifyCheckpoint ensures that a conversion reads nothing unchecked that was downloaded.
func (r *resolver) verifyCheckpoint(ctx context.Context, dir string) error {
	if err := r.verifySettings(ctx, dir); err != nil {
		return err
	}
	shards, err := shardNames(dir)
	if err != nil {
		return err
	}
	return forPresent(ctx, dir, shards, r.Hub.EnsureChecksums)
}

func forPresent(ctx context.Context, dir string, names []string, check func(ctx context.Context, path string) error) error {
	for _, name := range names {
		err := check(ctx, filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
