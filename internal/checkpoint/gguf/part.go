package gguf

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// OpenPart opens a model whose tensors come when [File.Fetch] asks for them. path is where the whole model would be. For each
// shard, supplyOf gives the partial file that stands in for it, or nil if the shard is there whole.
func OpenPart(ctx context.Context, path string, supplyOf func(path string) (*checksum.Supply, error)) (*File, error) {
	f, err := OpenWith(func(path string) (io.ReaderAt, int64, error) {
		supply, err := supplyOf(path)
		if err != nil {
			return nil, 0, err
		}
		if supply == nil {
			return openLocal(path)
		}
		file, err := supply.Open(ctx)
		if err != nil {
			return nil, 0, err
		}
		content := partialFile{localFile{file, wholefile.Use(supply.Path)}, supply, supply.OnDemand(ctx, file)}
		return content, file.ContentBytes(), nil
	}, path)
	if err != nil {
		return nil, err
	}
	for i, shard := range f.Shards {
		if shard.IsPartial() {
			f.Shards[i].Path = shard.supply.Path
		}
	}
	return f, nil
}

// partialFile is content of which only some is on this machine.
type partialFile struct {
	localFile
	supply *checksum.Supply
	header io.ReaderAt
}

// IsPartial reports whether Path names a partial file, to which blocks may be added at any time.
func (p Shard) IsPartial() bool { return p.supply != nil }

// OpenChecksums opens the shard's file once more, for a caller that reads it by itself.
func (p Shard) OpenChecksums(remedy checksum.Remedy) (*checksum.File, error) {
	if p.IsPartial() {
		return checksum.OpenPartial(p.Path)
	}
	return checksum.Open(p.Path, remedy)
}

// Fetch brings tensors to this machine, unless they are here. Until then, a read of them fails with [checksum.ErrAbsent].
// Only their Offset and Bytes count. Other tensors can be read meanwhile.
func (f *File) Fetch(ctx context.Context, tensors []Tensor) error {
	missing, err := f.missing(tensors)
	if err != nil {
		return err
	}
	var room wholefile.Need
	for i, spans := range missing {
		room = wholefile.Need{Dir: filepath.Dir(f.Shards[i].Path), Bytes: room.Bytes + checksum.TotalBytes(spans)}
	}
	if err := wholefile.CheckNeeds(room); err != nil {
		return fmt.Errorf("fetch a part of %s: %w with --cache-dir", f.ModelName(), err)
	}
	for _, i := range slices.Sorted(maps.Keys(missing)) {
		shard := f.Shards[i]
		if err := shard.supply.Provide(ctx, missing[i]...); err != nil {
			return err
		}
		if still, _ := shard.checked.Missing(missing[i]...); len(still) > 0 {
			return fmt.Errorf("%s was deleted or replaced after it was opened; restart to use the new one", shard.Path)
		}
	}
	return nil
}

// Has reports whether [File.Fetch] would have nothing to do.
func (f *File) Has(tensors []Tensor) bool {
	missing, err := f.missing(tensors)
	return err == nil && len(missing) == 0
}

// missing returns the absent blocks of tensors, by the index of each shard that lacks some.
func (f *File) missing(tensors []Tensor) (map[int][]checksum.Span, error) {
	missing := map[int][]checksum.Span{}
	for i, spans := range f.partialSpans(tensors) {
		absent, err := f.Shards[i].checked.Missing(spans...)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Shards[i].Path, err)
		}
		if len(absent) > 0 {
			missing[i] = absent
		}
	}
	return missing, nil
}

// partialSpans returns where tensors lie, by the index of each partial shard that has some.
func (f *File) partialSpans(tensors []Tensor) map[int][]checksum.Span {
	spans := map[int][]checksum.Span{}
	for _, t := range tensors {
		if i := ShardAt(f.Shards, t.Offset); f.Shards[i].IsPartial() {
			start := t.Offset - f.Shards[i].Start
			spans[i] = append(spans[i], checksum.Span{Start: start, End: start + t.Bytes})
		}
	}
	return spans
}
