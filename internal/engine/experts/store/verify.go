package store

import (
	"context"
	"io"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
)

// VerifyPack checks all of a pack, with no need of its model. It tells progress the bytes done so far.
func VerifyPack(ctx context.Context, path string, progress func(bytes int64)) (hasChecksums bool, err error) {
	f, err := checksum.Open(path, checksum.Repack)
	if err != nil {
		return false, err
	}
	defer f.Close()
	if f.HasTable() {
		tableBytes := f.Info.Size() - f.ContentBytes()
		return true, f.Verify(ctx, func(bytes int64) { progress(tableBytes + bytes) })
	}
	m, _, err := parseManifest(io.NewSectionReader(f, 0, f.ContentBytes()))
	switch {
	case err != nil:
		return false, checksum.Repack.Damaged(err.Error())
	case m.Version > 1:
		return false, checksum.Repack.Damaged("its end, with the checksums, is missing")
	}
	return false, nil
}
