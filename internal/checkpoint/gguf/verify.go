package gguf

import (
	"context"
	"fmt"

	"github.com/zeebo/xxh3"
)

func (p Shard) hasChecksums() bool { return p.checked != nil && p.checked.HasTable() }

// Digest stands for every byte of the model, as its checksums have it. It is "" if a shard has none, or is partial.
func (f *File) Digest() string {
	hash := xxh3.New()
	for _, shard := range f.Shards {
		if !shard.hasChecksums() || shard.IsPartial() {
			return ""
		}
		fmt.Fprintln(hash, shard.checked.Digest())
	}
	return fmt.Sprintf("%016x", hash.Sum64())
}

// Verify reads and checks all shards that have checksums. It tells progress how much of [File.Bytes] is done.
func (f *File) Verify(ctx context.Context, progress func(bytes int64)) error {
	var done int64
	for _, shard := range f.Shards {
		if shard.hasChecksums() {
			if err := shard.checked.Verify(ctx, func(bytes int64) { progress(done + bytes) }); err != nil {
				return fmt.Errorf("%s: %w", shard.Path, err)
			}
		}
		done += shard.Bytes
		progress(done)
	}
	return nil
}
