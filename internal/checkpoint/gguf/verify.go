package gguf

import (
	"context"
	"fmt"

	"github.com/zeebo/xxh3"
)

func (p Part) hasChecksums() bool { return p.checked != nil && p.checked.HasTable() }

// Digest stands for every byte of the model, as its checksums have it. It is "" if a part has none.
func (f *File) Digest() string {
	hash := xxh3.New()
	for _, part := range f.Parts {
		if !part.hasChecksums() {
			return ""
		}
		fmt.Fprintln(hash, part.checked.Digest())
	}
	return fmt.Sprintf("%016x", hash.Sum64())
}

// Verify reads and checks all parts that have checksums. It tells progress how much of [File.Bytes] is done.
func (f *File) Verify(ctx context.Context, progress func(bytes int64)) error {
	var done int64
	for _, part := range f.Parts {
		if part.hasChecksums() {
			if err := part.checked.Verify(ctx, func(bytes int64) { progress(done + bytes) }); err != nil {
				return fmt.Errorf("%s: %w", part.Path, err)
			}
		}
		done += part.Bytes
		progress(done)
	}
	return nil
}
