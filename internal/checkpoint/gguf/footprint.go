package gguf

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
)

// Footprint is what some tensors take in partial files. It outlives its [File], and holds none of the header.
type Footprint struct {
	own     []checksum.Portion
	sources []checksum.Portion // the downloads from which own is converted, if it is
}

// Footprints has one for each list of tensors. If some must be converted, it takes as much memory as a conversion.
func (f *File) Footprints(ctx context.Context, lists [][]Tensor) ([]Footprint, error) {
	footprints := make([]Footprint, len(lists))
	missing := make([][]checksum.Span, len(lists))
	var conversion *checksum.Supply // which is the only shard
	for i, tensors := range lists {
		for shard, spans := range f.partialSpans(tensors) {
			own := checksum.Portion{Supply: f.Shards[shard].supply, Spans: checksum.Merge(spans, 0)}
			footprints[i].own = append(footprints[i].own, own)
			if own.Sources == nil {
				continue
			}
			var err error
			if missing[i], err = f.Shards[shard].checked.Missing(spans...); err != nil {
				return nil, err
			}
			if len(missing[i]) > 0 {
				conversion = own.Supply
			}
		}
	}
	if conversion == nil {
		return footprints, nil
	}
	sources, err := conversion.Sources(ctx, missing)
	for i := range sources {
		footprints[i].sources = sources[i]
	}
	return footprints, err
}

// Bytes is the most that [Footprint.MissingBytes] can be.
func (f Footprint) Bytes() (bytes int64) {
	for _, portion := range slices.Concat(f.own, f.sources) {
		bytes += portion.Bytes()
	}
	return bytes
}

// MissingBytes is the disk space that [File.Fetch] would need now.
func (f Footprint) MissingBytes() (bytes int64) {
	for _, portion := range f.own {
		bytes += portion.MissingBytes()
	}
	if bytes == 0 {
		return 0
	}
	for _, portion := range f.sources {
		bytes += portion.MissingBytes()
	}
	return bytes
}

// Download does the part of [File.Fetch] that needs little memory: it converts nothing.
func (f Footprint) Download(ctx context.Context) error {
	if f.MissingBytes() == 0 {
		return nil
	}
	for _, portion := range slices.Concat(f.own, f.sources) {
		if portion.Sources != nil {
			continue
		}
		if err := portion.Provide(ctx, portion.Spans...); err != nil {
			return err
		}
	}
	return nil
}
